"""What a run that was sampled can tell, and what it cannot."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.scenario.metrics import Metric
from sim.units import format_duration, format_value

_FEWEST = 10_000
"""Requests behind a figure of a sampled tile, unless the tile itself has fewer."""
_IN_TAIL = 100
IN_FULL = "sampling: none would tell"
"""In the reason of an SLO that only a full run can settle."""


def simulated_share(recordings: Sequence[Recording]) -> float:
    return sum(run.simulated_share for run in recordings) / len(recordings)


def shares(run: Recording, spans: Sequence[range]) -> Floats:
    """Of each span, the share that was simulated."""
    if run.speeds is None:
        return np.ones(len(spans))
    played = measure.sums(run, np.diff(run.edges) / run.speeds, spans)
    return np.nan_to_num(measure.ratio(played, measure.seconds(run, spans)), nan=1.0)


def effective(run: Recording, spans: Sequence[range], counts: Floats) -> Floats:
    """How many samples of equal weight the weighted counts are worth, by Kish's formula."""
    if run.speeds is None:
        return counts
    weights = measure.means(run, run.speeds[None], spans)[0]
    return np.nan_to_num(measure.ratio(counts, weights))


def by_tile(
    run: Recording,
    scope: str,
    metric: Metric,
    tiles: Sequence[range],
    find: Callable[[Sequence[range]], Floats],
    tail: float = 1.0,
) -> Floats:
    """What `find` gives for each tile, in its last axis.

    A sampled tile is taken together with its neighbours. Alone it would scatter more than the
    real one, and so the worst of many would be too bad.
    """
    if run.speeds is None or len(tiles) < 2 or metric.series in ("nodes", "cost"):
        return find(tiles)
    pools = list(_pools(run, scope, tiles, max(_FEWEST, _IN_TAIL / (tail or 1))))
    spans = [range(pool[0].start, pool[-1].stop) for pool in pools]
    sizes = [len(pool) for pool in pools]
    values = find(spans)
    if metric.formula == "total" and not metric.violations:
        values = values / sizes
    return np.repeat(values, sizes, axis=-1)


def _pools(
    run: Recording, scope: str, tiles: Sequence[range], enough: float
) -> Iterator[list[range]]:
    played = shares(run, tiles)
    offered = measure.totals(run, scope, "offered", tiles) * played
    for is_sampled, places in groupby(range(len(tiles)), lambda place: played[place] < 1):
        pools: list[list[range]] = [[]]
        count = share = 0.0
        for place in places:
            pools[-1].append(tiles[place])
            count, share = count + offered[place], share + played[place]
            if not is_sampled or count >= enough or share >= 1:
                pools.append([])
                count = share = 0.0
        rest = pools.pop()
        yield from [*pools[:-1], (pools[-1] if pools else []) + rest]


def is_in_doubt(run: Recording, tiles: Sequence[range], misses: Floats) -> bool:
    """Whether the worst tile of a full run might be on the other side of the limit.

    `misses` is how far each tile lies on the wrong side. The worst of n is about √(2 ln n)
    standard deviations out, and neighbours' differences give that deviation.
    """
    is_sampled = shares(run, tiles) < 1
    sampled = misses[is_sampled & np.isfinite(misses)]
    if len(sampled) < 2 or (misses[~is_sampled] > 0).any():
        return False
    steps = np.abs(np.diff(sampled))
    deviation = steps[steps > 0].mean() * math.sqrt(math.pi) / 2 if steps.any() else 0.0
    return bool(abs(sampled.max()) < deviation * math.sqrt(2 * math.log(len(sampled))))


def describe(recordings: Sequence[Recording]) -> str:
    """Empty unless the runs were large enough to be sampled."""
    share, told = simulated_share(recordings), []
    if share < 1:
        told.append(
            f"Sampled: {format_value(share, 'fraction')} of the time was simulated, with every"
            " fault and surge in full. Counts of wrong data cover only that; other figures are"
            " estimates for all of it."
        )
    reasons = [item for run in recordings for item in run.unsampled.items()]
    reason, seconds = max(reasons, key=lambda item: item[1], default=("", 0.0))
    if seconds > share * recordings[0].edges[-1] / 2:
        told.append(f"{format_duration(seconds)} could not be sampled, as {reason}.")
    return " ".join(told)
