"""Queues that grow without end, told from those that only wander or follow a passing load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Cause, Recording
from sim.results import measure, steady
from sim.results.capacity import least_strain, strain_of
from sim.results.causes import capped_deliveries
from sim.results.reach import holds_messages, upstream
from sim.scenario import Slo
from sim.scenario.components.queue import QueueSettings
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_value

_LEAST_GAIN = 10


@dataclass(frozen=True)
class Growth:
    """A queue that a steady or repeating load fills faster than it empties."""

    queue: str
    """The component or the client."""
    since: float
    clear: bool
    """Otherwise a load just short of the capacity could still explain the runs."""
    behind: frozenset[str]
    """The clients and components that wait in it. Nobody waits for a message queue's backlog."""
    evidence: str

    @property
    def overloads(self) -> bool:
        return self.clear and bool(self.behind)

    def doubt(self) -> str:
        return f"It may be overloaded: {self.evidence}. Raise duration to tell."

    def spoils(self, slo: Slo, design: Design) -> bool:
        """Whether it is met only because the run is no longer."""
        metric, owner = slo.metric, slo.scope.partition(".")[0]
        waits = owner in (self.queue, *self.behind) or (not owner and bool(self.behind))
        worsens = metric.unit == "seconds" or metric.per == "offered"
        worsens |= metric.series in ("waiting", "backlog", "max_backlog")
        return waits and worsens and slo.wants_better and slo.span(design)[1] > self.since


def growing_queues(design: Design, recordings: Sequence[Recording]) -> list[Growth]:
    """The clear ones first. Runs that were stopped need no such test."""
    if any(run.overload for run in recordings):
        return []
    names = (*design.components, *design.clients)
    strains = {name: each for name in names if (each := strain_of(design, recordings, name))}
    for name in design.components:
        if name not in strains and (least := least_strain(design, recordings, name)):
            strains[name] = least
    found = [g for name in design.components if (g := _rising(design, recordings, name, True))]
    # From empty, many queues at a load that they can bear take a while to reach their length.
    settling = [g for g in found if g.behind and g.queue in strains and strains[g.queue].bearable]
    # Calls also wait for connections, locks and links, which shows only in how many are open.
    callees_first = sorted(design.components, key=lambda name: -len(_behind(design, name)))
    for name in (*callees_first, *design.clients):
        explained = any(name in each.behind for each in found)
        if not explained and (growth := _rising(design, recordings, name, False)):
            found.append(growth)
    found = [each for each in found if each not in settling]
    # A queue that is not seen to rise may still be one whose resource is not seen to keep up.
    for name, strain in sorted(strains.items(), key=lambda pair: -pair[1].demand):
        # What is overloaded holds requests up, so that the work of the rest seems more than it is.
        held_up = {each for g in found if g.clear for each in (g.queue, *g.behind)}
        if not strain.bearable and not held_up & {name, *steady.clients_of(design, name)}:
            behind = _waiting_for(design, name)
            found.append(Growth(name, strain.since, strain.clear, behind, strain.describe()))
    return sorted(found, key=lambda each: (not each.overloads, not each.clear))


def _behind(design: Design, name: str) -> frozenset[str]:
    return upstream((r for r in design.routes if not holds_messages(design, r.caller)), name)


def _waiting_for(design: Design, name: str) -> frozenset[str]:
    return frozenset() if holds_messages(design, name) else _behind(design, name)


def level_of(design: Design, run: Recording, name: str, queued: bool) -> Floats:
    """In each window, how many wait for the component's own nodes, or else how many are open."""
    if not queued:
        return np.cumsum(run.values(name, "offered") - steady.ended(run, name))
    if holds_messages(design, name):
        return run.values(name, "backlog") / np.diff(run.edges)
    return (run.values(name, "waiting") - run.values(name, "halted")) / np.diff(run.edges)


def _filled(recordings: Sequence[Recording], name: str, quarters: Sequence[range]) -> bool:
    """Whether its own queue reached its limit on the way, which ends the growth."""
    refused = sum(
        (
            measure.sums(run, counts, quarters)
            for run in recordings
            if (counts := run.causes.get((name, Cause("full_queue", name)))) is not None
        ),
        np.zeros(4),
    )
    return bool(refused[3] and not refused[0])


def _only_held_back(
    design: Design, recordings: Sequence[Recording], name: str, quarters: list[range], gain: float
) -> bool:
    """Whether a backlog is of messages that await their redelivery or their batch, not a consumer.

    Those pile up for as long as the wait lasts, but hold up no others and are done with in the end.
    """
    settings = design.components[name]
    if not isinstance(settings, QueueSettings):
        return False
    quickest = replace(settings.metrics["age_pN"], share=0.05)
    [ages] = measure.over_time(recordings, name, [quickest], quarters)
    whole = range(quarters[0].start, quarters[-1].stop)
    start, end = recordings[0].edges[[whole.start, whole.stop]].tolist()
    done, accepted = next(measure.tallies(recordings, name, quickest, [whole]))
    rate = accepted / len(recordings) / (end - start)
    # Without dead letters, what a cap refuses or what always fails keeps coming back.
    stuck = (accepted - done.count) / len(recordings) > gain / 3
    stuck = stuck or capped_deliveries(design, recordings, name, (start, end)) is not None
    held_up = not ages[2] < ages[0] + gain / 3 / rate if rate else True
    return not held_up and (settings.dead_letter is not None or not stuck)


def _rising(
    design: Design, recordings: Sequence[Recording], name: str, queued: bool
) -> Growth | None:
    first, runs = recordings[0], len(recordings)
    levels = np.array([level_of(design, run, name, queued) for run in recordings])
    if (waiting := levels[:, -1].mean()) < _LEAST_GAIN:
        return None
    periods = steady.periods_of(design, name)
    for start, end in steady.steady_times(design, recordings, name):
        if not (spans := steady.quarters_of(design, first, start, end, periods)):
            continue
        seconds = measure.seconds(first, spans)
        quarters = measure.means(first, levels, spans)
        steps = np.diff(quarters.mean(axis=0))
        gain = float(steps.sum())
        calls = np.mean([measure.totals(run, name, "offered", spans) for run in recordings], axis=0)
        noise = math.sqrt(calls.sum())
        if (
            gain < max(_LEAST_GAIN, noise * (0.4 + 1 / math.sqrt(runs)))
            or steps.min() < gain / 10
            or (not periods and waiting < quarters[:, 3].mean())
            or (queued and _only_held_back(design, recordings, name, spans, gain))
        ):
            continue
        if not queued:
            # Calls that are merely held for long pile up too, but take no longer for it.
            [means] = measure.over_time(recordings, name, [CALLS["mean"]], spans)
            if not (means[2] - means[0]) * (calls / seconds).mean() > gain / 3:
                continue
        # At exactly its capacity, a queue with random arrivals and service gains 0.65 times the
        # root of its calls from the first quarter to the last, give or take 0.8 times in one run.
        clear = gain > noise * (0.65 + 2 / math.sqrt(runs))
        clear &= bool((quarters[:, 3] > quarters[:, 1]).mean() >= 0.8)
        # The queue may yet turn, or have just stopped.
        falling = steady.ebbs(design, recordings, name, spans)
        filled = _filled(recordings, name, spans)
        load = "falling" if falling else "repeating" if periods else "steady"
        pace = gain / (seconds.sum() - (seconds[0] + seconds[3]) / 2)
        evidence = (
            f"the queue at {name} grows by {format_value(pace, 'per_second')} under a "
            f"{load} load, to {waiting:,.0f} at the end{', when it is full' * filled}"
        )
        clear &= not (falling or filled)
        return Growth(name, start, clear, _waiting_for(design, name), evidence)
    return None
