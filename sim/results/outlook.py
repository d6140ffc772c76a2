"""A pass must hold: where something drifts at the end of the runs, a longer run tells where to."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sim.errors import InputError
from sim.recording.recording import Drift, Recording
from sim.results.coverage import idle_settings
from sim.results.drift import Judged, stretched, stretches, unsettled
from sim.results.estimates import Verdict
from sim.results.overload import Load, loads_of
from sim.results.reach import connected
from sim.results.trends import trends
from sim.results.verdicts import judge
from sim.results.wording import bare_value
from sim.scenario import Slo, parse_slo, timing
from sim.scenario.design import Design
from sim.scenario.lengthening import lengthened
from sim.scenario.limits import MOST_STEPS_ASIDE, MOST_STEPS_TENFOLD, MOST_WINDOWS
from sim.scenario.safeguards import sheds_work
from sim.scenario.workload import work_of
from sim.units import dump_duration, format_duration

TENFOLD = 10
"""A pass holds for this many times the duration."""
_FURTHER = 3
"""Each later run is at least this many times as long as the one before."""
_MOST_CAUSES = 3
_SMALL = 50_000
"""Calls."""
_LIKELY = 0.1
"""The error in taking a figure to rise, where a cause for that is known."""

RunLonger = Callable[[Design], Recording]
"""Makes the first run of a design."""


@dataclass(frozen=True)
class Outlook:
    """The last runs that were made of a design, and what they say of its SLOs and resources."""

    design: Design
    recordings: Sequence[Recording]
    loads: Sequence[Load]
    drift: str = ""
    """What called for a longer run."""
    misses: Mapping[str, str] = field(default_factory=dict)
    """For each SLO that the longer run misses, its figure there."""
    doubt: str = ""
    """Why it is not known where the drift leads."""

    @property
    def keeps_up(self) -> Verdict:
        if any(run.overload for run in self.recordings):
            return "fail"
        return next((each.keeps_up for each in self.loads), "pass")

    @property
    def fails(self) -> bool:
        return self.keeps_up == "fail" or bool(self.misses)

    @property
    def holds(self) -> bool:
        return self.keeps_up == "pass" and not self.misses and not self.doubt

    def on(self, slo: Slo) -> tuple[Verdict, str]:
        """The best verdict that an SLO can have, whatever its own figures are."""
        slo = parse_slo(slo.text, self.design)
        behind = (e for e in self.loads if e.keeps_up != "pass" and e.spoils(slo, self.design))
        load = next(behind, None)
        if slo.text in self.misses:
            return "fail", self._taken_back(f"it is {self.misses[slo.text]}")
        if load:
            return load.keeps_up, self.describe_overload(load)
        return ("inconclusive", self.doubt) if self.doubt else ("pass", "")

    def describe_overload(self, load: Load | None = None) -> str:
        """Of the worst resource, unless given."""
        stops = [run.overload for run in self.recordings if run.overload]
        if self.drift and stops:
            return self._taken_back(f"it is overloaded at {stops[0].queue}")
        load = load or self.loads[0]
        if self.drift and load.keeps_up == "fail":
            return self._taken_back(f"it is overloaded: {load.reason}")
        longer = dump_duration(_rounded_up(TENFOLD * self.design.duration))
        seen_in = f"In a run of {format_duration(self.design.duration)}: " * bool(self.drift)
        return seen_in + load.describe(longer)

    def _taken_back(self, outcome: str) -> str:
        length = format_duration(self.design.duration)
        return f"It does not last, as {self.drift}. In a run of {length} {outcome}."


def look_ahead(own: Outlook, slos: Judged, run_longer: RunLonger) -> Outlook:
    """`slos` are those that pass on the figures of `own`."""
    design = own.design
    slos = [(slo, judged) for slo, judged in slos if stretches(slo, design)]
    drifts = _doubts(own)
    if own.keeps_up != "fail":
        drifts = unsettled(design, own.recordings, slos) + drifts
        drifts = drifts or list(trends(design, own.recordings, slos))[:1]
    # Which of several does the harm is for the diagnosis to tell.
    causes = " and ".join(list(dict.fromkeys(each.what for each in drifts))[:_MOST_CAUSES])
    longer = _LongerRuns(own, causes, [slo for slo, _ in slos], run_longer)
    outlook = own
    while drifts:
        last = max((each for each in drifts if each.due), key=lambda e: e.until, default=drifts[0])
        shortest = max(TENFOLD * design.duration, _FURTHER * outlook.design.duration)
        needed = _rounded_up(
            max(shortest, last.until / (1 - timing.LAST_STRETCH) if last.due else 0)
        )
        worst_cases = [each.at_worst for each in drifts if each.due and each.until > shortest]
        if worst_cases and all(worst_cases):
            at_worst = longer.run(shortest, [event for each in worst_cases for event in each])
            if at_worst and at_worst[0].holds:
                return at_worst[0]
        if not (found := longer.run(needed)):
            return _out_of_reach(outlook, last, needed, longer)
        outlook, judged = found
        drifts = [] if outlook.fails else _further(outlook, judged, TENFOLD**2 * design.duration)
    return outlook


def _further(longer: Outlook, slos: Judged, horizon: float) -> list[Drift]:
    """What is still due, and what may do harm before the horizon.

    A run of ten times the duration would look that far itself, and must not fail either.
    """
    known = unsettled(longer.design, longer.recordings, slos)
    sure = [each._replace(due=True) for each in trends(longer.design, longer.recordings, slos)]
    likely = trends(longer.design, longer.recordings, slos, _LIKELY) if known else ()
    # A small run is too noisy to show a slow trend, and cheap to lengthen.
    is_small = longer.recordings[0].simulated_calls < _SMALL and longer.design.duration < horizon
    settled_by = (1 - timing.LAST_STRETCH) * longer.design.duration
    due = (e for e in known if is_small or (e.due and max(e.until, horizon) > settled_by))
    return [*due, *(e for e in (*sure, *likely) if e.until < horizon)]


def _out_of_reach(outlook: Outlook, drift: Drift, needed: float, longer: "_LongerRuns") -> Outlook:
    if outlook is not longer.own and not drift.due:
        return outlook
    # It must not hide a failure that is within reach.
    if outlook is longer.own and (near := longer.run(TENFOLD * outlook.design.duration)):
        outlook = near[0]
    doubt = (
        f"It may not last, as {drift.what}, and it would take too long to find out."
        f" A duration of {dump_duration(needed)} would tell."
    )
    return outlook if outlook.fails else replace(outlook, doubt=doubt)


def _doubts(own: Outlook) -> list[Drift]:
    """A backlog that may have no end, or that may end at a safeguard which it has yet to reach."""
    if own.keeps_up == "pass" or any(run.overload for run in own.recordings):
        return []
    info = own.loads[0].info
    near = connected(own.design, info.component)
    idle = idle_settings(own.design, own.recordings)
    reliefs = (path for path in idle if sheds_work(path) and path.partition(".")[0] in near)
    if own.keeps_up == "fail" and not any(reliefs):
        return []
    return [Drift(f"work piles up for the {info.name}", math.inf)]


def _rounded_up(seconds: float) -> float:
    """To three digits, of the unit that it will be told in."""
    unit = next(each for each in (3600, 60, 1) if seconds >= 10 * each or each == 1)
    step = 10.0 ** (math.floor(math.log10(seconds / unit)) - 2)
    return float(f"{math.ceil(seconds / unit / step - 1e-6) * step * unit:.12g}")


@dataclass(frozen=True)
class _LongerRuns:
    own: Outlook
    drift: str
    slos: Sequence[Slo]
    run_longer: RunLonger

    def run(
        self, duration: float, events: Sequence[Mapping[str, object]] = ()
    ) -> tuple[Outlook, Judged] | None:
        """None if it would cost too much."""
        short, first = self.own.design, self.own.recordings[0]
        tiles = [0.9 * MOST_WINDOWS * slo.every for slo in self.slos if slo.every]
        if duration <= _rounded_up(TENFOLD * short.duration):
            duration = max(2 * short.duration, min([duration, *tiles]))
        try:
            design = lengthened(short, duration, [slo.text for slo in self.slos], events)
        except InputError:
            return None
        # The pace of closed loops and retries shows only in a run.
        is_quiet = first.speeds is not None and first.speeds[-1] > 1
        calls = first.simulated_calls * (1 if is_quiet else duration / short.duration)
        promised = duration <= _rounded_up(TENFOLD * short.duration)
        if max(calls, work_of(design)) > (MOST_STEPS_TENFOLD if promised else MOST_STEPS_ASIDE):
            return None
        run = self.run_longer(design)
        judged = []
        for slo in self.slos:
            longer = parse_slo(slo.text, design)
            (start, end), (_, later) = slo.span(short), longer.span(design)
            longer = stretched(longer, (later - start) / (end - start))
            judged.append((longer, judge(longer, design, [run])))
        misses = {
            slo.text: f"overloaded at {run.overload.queue}" if run.overload else bare_value(each)
            for slo, each in judged
            if each.verdict == "fail" and (each.state != "no_data" or run.overload)
        }
        return Outlook(design, [run], loads_of(design, [run]), self.drift, misses), judged
