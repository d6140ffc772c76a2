"""Queues that grow without end, told from those that only wander or follow a passing load.

Two tests look at each queue's steady time: whether it is seen to rise, which is here, and whether
its resource is asked for more than it can do, which is in `capacity`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sim.components.queue.settings import QueueSettings
from sim.recording.histogram import Floats
from sim.recording.recording import Cause, Recording
from sim.results import measure
from sim.results.capacity import strain_of
from sim.results.causes import capped_deliveries
from sim.results.reach import holds_messages, waiting_for
from sim.results.steady import Steady, steady_time
from sim.scenario import Slo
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

    def describe(self) -> str:
        if not self.clear:
            return f"It may be overloaded: {self.evidence}. Raise duration to tell."
        lead = "Overloaded" if self.behind else f"The backlog of {self.queue} grows without end"
        return f"{lead}: {self.evidence}, so a longer run would look worse."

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
    callees_first = sorted(design.components, key=lambda name: -len(waiting_for(design, name)))
    names = (*callees_first, *design.clients)
    times = {name: each for name in names if (each := steady_time(design, recordings, name))}
    strains = {name: strain for name, each in times.items() if (strain := strain_of(each))}
    queued = [g for n in design.components if n in times and (g := _rising(times[n], True))]
    found = list(queued)
    # Calls also wait for connections, locks and links, which shows only in how many are open.
    for name, steady in times.items():
        if not any(name in each.behind for each in found) and (growth := _rising(steady, False)):
            found.append(growth)

    def is_settling(growth: Growth) -> bool:
        """From empty, many queues at a load that they can bear take a while to fill."""
        name = growth.queue
        if not (growth.behind and name in strains and strains[name].bearable):
            return False
        waited, spent = (times[name].total(name, each) for each in ("waiting", "latency_sum"))
        return growth in queued or waited > spent / 3

    found = [each for each in found if not is_settling(each)]
    # A queue that is not seen to rise may still be one whose resource is not seen to keep up.
    for name, strain in sorted(strains.items(), key=lambda pair: -pair[1].demand):
        # What is overloaded holds requests up, so that the work of the rest seems more than it is.
        held_up = {each for g in found if g.clear for each in (g.queue, *g.behind)}
        if not strain.bearable and not held_up & {name, *times[name].clients}:
            found.append(_growth(times[name], strain.clear, strain.describe()))
    return sorted(found, key=lambda each: (not each.overloads, not each.clear))


def _growth(steady: Steady, clear: bool, evidence: str) -> Growth:
    design, name = steady.design, steady.name
    if clear and (cache := steady.cold_cache()):
        clear, evidence = False, f"{evidence}, while {cache} is still warming up"
    behind = frozenset() if holds_messages(design, name) else waiting_for(design, name)
    return Growth(name, steady.start, clear, behind, evidence)


def level_of(design: Design, run: Recording, name: str, queued: bool) -> Floats:
    """In each window, how many wait for the component's own nodes, or else how many are open."""
    if not queued:
        return np.cumsum(run.values(name, "offered") - measure.ended(run, name))
    if holds_messages(design, name):
        return run.values(name, "backlog") / np.diff(run.edges)
    return (run.values(name, "waiting") - run.values(name, "halted")) / np.diff(run.edges)


def _filled(steady: Steady, quarters: Sequence[range]) -> bool:
    """Whether its own queue reached its limit on the way, which ends the growth."""
    key = steady.name, Cause("full_queue", steady.name)
    runs = [run for run in steady.recordings if key in run.causes]
    refused = sum((measure.sums(run, run.causes[key], quarters) for run in runs), np.zeros(4))
    return bool(refused[3] and not refused[0])


def _only_held_back(steady: Steady, quarters: list[range], gain: float) -> bool:
    """Whether a backlog is of messages that await their redelivery or their batch, not a consumer.

    Those pile up for as long as the wait lasts, but hold up no others and are done with in the end.
    """
    design, recordings, name = steady.design, steady.recordings, steady.name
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


def _rising(steady: Steady, queued: bool) -> Growth | None:
    """Through the steady time or, if that is long enough to halve, through its later half."""
    design, length = steady.design, steady.end - steady.start
    growth = _rising_through(steady, queued)
    if not growth and length >= (design.duration - design.warmup) / 2:
        return _rising_through(replace(steady, start=steady.end - length / 2), queued)
    return growth


def _rising_through(steady: Steady, queued: bool) -> Growth | None:
    recordings, name, runs = steady.recordings, steady.name, len(steady.recordings)
    levels = np.array([level_of(steady.design, run, name, queued) for run in recordings])
    if (waiting := levels[:, -1].mean()) < _LEAST_GAIN or not (spans := steady.quarters()):
        return None
    seconds = measure.seconds(recordings[0], spans)
    quarters = measure.means(recordings[0], levels, spans)
    steps = np.diff(quarters.mean(axis=0))
    gain = float(steps.sum())
    calls = measure.pooled(recordings, [name], "offered", spans)
    noise = math.sqrt(calls.sum())
    if (
        gain < max(_LEAST_GAIN, noise * (0.4 + 1 / math.sqrt(runs)))
        or steps.min() < gain / 10
        or (not steady.periods and waiting < quarters[:, 3].mean())
        or (queued and _only_held_back(steady, spans, gain))
    ):
        return None
    if not queued:
        # Calls that are merely held for long pile up too, but take no longer for it.
        [means] = measure.over_time(recordings, name, [CALLS["mean"]], spans)
        chance = 3 * means[0] * math.sqrt(8 / (runs * calls.sum()))
        if not means[2] - means[0] > max(gain / 3 / (calls / seconds).mean(), chance):
            return None
    # At exactly its capacity, a queue with random arrivals and service gains 0.65 times the root
    # of its calls from the first quarter to the last, give or take 0.8 times in one run.
    clear = gain > noise * (0.65 + 2 / math.sqrt(runs))
    clear &= bool((quarters[:, 3] > quarters[:, 1]).mean() >= 0.8)
    # The queue may yet turn, or have just stopped.
    falling, filled = steady.ebbs(), _filled(steady, spans)
    load = "falling" if falling else "repeating" if steady.periods else "steady"
    pace = gain / (seconds.sum() - (seconds[0] + seconds[3]) / 2)
    evidence = (
        f"the queue at {name} grows by {format_value(pace, 'per_second')} under a "
        f"{load} load, to {waiting:,.0f} at the end{', when it is full' * filled}"
    )
    return _growth(steady, clear and not (falling or filled), evidence)
