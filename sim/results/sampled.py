"""What a run that was sampled can tell, and what it cannot."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import COUNTED_ONLY, Recording
from sim.results import measure
from sim.scenario.metrics import Metric
from sim.units import format_duration, format_value

_FEWEST = 10_000
"""Requests behind a figure of a sampled tile, unless the tile itself has fewer."""
_IN_TAIL = 100
_SAME_LOAD, _SURE = 0.05, 4
"""A load differs by more than this share, and than so many standard deviations."""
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
    weights = measure.sums(run, np.diff(run.edges) * run.speeds, spans)
    return np.nan_to_num(measure.ratio(counts * measure.seconds(run, spans), weights))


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
    if run.speeds is None or len(tiles) < 2 or metric.series in ("nodes", "cost", *COUNTED_ONLY):
        return find(tiles)
    pools = list(_pools(run, scope, tiles, max(_FEWEST, _IN_TAIL / (tail or 1))))
    spans = [range(pool[0].start, pool[-1].stop) for pool in pools]
    sizes = [len(pool) for pool in pools]
    values = find(spans)
    if metric.formula == "total":
        values = values / sizes
    return np.repeat(values, sizes, axis=-1)


def _is_all_sampled(run: Recording, tiles: Sequence[range]) -> list[bool]:
    speeds = np.ones(len(run.edges)) if run.speeds is None else run.speeds
    return [bool((speeds[tile.start : tile.stop] > 1).all()) for tile in tiles]


def _pools(
    run: Recording, scope: str, tiles: Sequence[range], enough: float
) -> Iterator[list[range]]:
    """One with any real time stands alone, as that is where trouble is. So does another load."""
    played, is_sampled = shares(run, tiles), _is_all_sampled(run, tiles)
    offered = measure.totals(run, scope, "offered", tiles)
    first = 0
    for end in range(1, len(tiles) + 1):
        if end < len(tiles) and is_sampled[first] and is_sampled[end]:
            load = offered[first:end].mean()
            noise = _SURE * math.sqrt(load / played[end] * (1 + 1 / (end - first)))
            if abs(offered[end] - load) <= max(_SAME_LOAD * load, noise):
                continue
        alike = slice(first, end)
        count = max(1, int((offered * played)[alike].sum() / enough), int(played[alike].sum()))
        for places in np.array_split(range(first, end), min(count, end - first)):
            yield [tiles[place] for place in places]
        first = end


def is_in_doubt(run: Recording, tiles: Sequence[range], misses: Floats, noise: Floats) -> bool:
    """Whether the worst tile of a full run might be on the other side of the limit.

    `misses` is how far each tile lies on the wrong side, and `noise` its least standard deviation.
    The worst of n is about √(2 ln n) of those out, or of what neighbours' differences show.
    """
    is_real = shares(run, tiles) == 1
    in_question = ~is_real & np.isfinite(misses)
    if len(tiles) < 2 or not in_question.any() or (misses[is_real] > 0).any():
        return False
    is_pooled = in_question & _is_all_sampled(run, tiles)
    steps = np.abs(np.diff(misses))[is_pooled[1:] & is_pooled[:-1]]
    scatter = steps[steps > 0].mean() * math.sqrt(math.pi) / 2 if steps.any() else 0.0
    reach = math.sqrt(2 * math.log(len(tiles)))
    margins = (reach * np.maximum(scatter, noise))[in_question]
    # If they miss on average, the worst does, however little each tells by itself.
    pools = 1 + np.count_nonzero(steps)
    on_average = misses[in_question].mean() - margins.mean() / math.sqrt(pools)
    lowest = max(on_average, (misses[in_question] - margins).max())
    # What a tile with real time has skipped is as quiet as its neighbours.
    highest = misses + reach * np.maximum(scatter, noise * is_pooled)
    return bool(lowest < 0 < highest[in_question].max())


def describe(recordings: Sequence[Recording]) -> str:
    """Empty unless the runs were large enough to be sampled."""
    share, told = simulated_share(recordings), []
    if share < 1:
        told.append(
            f"Sampled: {format_value(share, 'fraction')} of the time was simulated, with all that"
            " was not quiet in full. Lost writes and maxima cover only that; other figures are"
            " estimates for all of it."
        )
    reasons = [item for run in recordings for item in run.unsampled.items()]
    reason, seconds = max(reasons, key=lambda item: item[1], default=("", 0.0))
    if seconds > share * recordings[0].edges[-1] / 2:
        told.append(f"{format_duration(seconds)} could not be sampled, as {reason}.")
    return " ".join(told)
