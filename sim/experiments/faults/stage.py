"""Holds a design at a steady load, strikes it, and watches for as long as it takes to tell."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sim.errors import InputError
from sim.experiments.faults.catalog import Catalog, Fault
from sim.experiments.jobs import Job
from sim.experiments.study import Study
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.estimates import Verdict
from sim.results.recovery import KINDS, SLACK, Aftermath, slow_limits
from sim.results.result import Result
from sim.scenario.design import Design
from sim.scenario.limits import MOST_STEPS_ASIDE, MOST_WINDOWS
from sim.scenario.timing import LAST_STRETCH, first_rate
from sim.scenario.workload import work_of
from sim.units import dump_duration, dump_rate, dump_share, format_value

Blow = tuple[Fault, ...]
"""Faults that strike together, each a window after the last."""
_REQUESTS_A_WINDOW = 10
_LENGTH, _FIRST_WATCH, _LEAST_FOR_EVER = 5, 4, 20
"""In windows: of a fault, of the first look after it, and of the least to show no recovery."""
_CHEAP = 200_000
"""Steps. The first run without faults lasts for the file's duration if it takes no more."""


class Severity(NamedTuple):
    """What outcomes are ranked by, in order. Higher is worse."""

    has_lost_data: bool
    has_wrong_data: bool
    is_down: bool
    is_unwell: bool
    lasting_kind: int
    lasting_share: float
    violations: int
    unserved: int
    recovery_time: float
    degraded: int


@dataclass(frozen=True)
class Outcome:
    """What is kept of a run with faults."""

    blow: Blow
    run: int
    watched: int
    """Windows after the faults."""
    verdict: Verdict
    met_work: bool
    unserved: int
    degraded: int
    recovery_time: float | None
    lasting_harm: str
    wrong_data: dict[str, int]
    is_down: bool
    """For good."""
    severity: Severity
    slos: list[str]
    """Those that a design which rode it out would meet."""
    calls: float


class Stage:
    def __init__(self, study: Study, variant: str, length: float | None = None) -> None:
        """Raises `InputError` if the design does not keep up without faults."""
        self.study, self.variant = study, variant
        written = study.candidate(variant).design
        self.runs = study.fixed_runs or 1
        self.left_out = len(written.events) - len(written.standing_events())
        self._standing = [each.to_data(defaults=False) for each in written.standing_events()]
        self.held = dict(_held_rates(written))
        self._fixed: dict[str, Any] = {"slos": [], "alerts": [], "runs": 1, **self.held}
        if "sampling" not in {*written.components, *written.clients}:
            self._fixed["sampling"] = "none"  # Runs are compared request for request.
        self.window, self.strike = 1.0, 0
        self._calm: list[Recording] = []
        self._settle(written)
        self._length = length or _LENGTH * self.window
        timers = (time for each in self.design.walk() for time in each.recovery_timers())
        self._timers = math.ceil(2 * max(timers, default=0) / self.window)

    def _settle(self, written: Design) -> None:
        """Finds from runs without faults how long a window is, what is slow, and when to strike."""
        least = _LENGTH + _LEAST_FOR_EVER + 2
        affordable = _CHEAP * written.duration / max(work_of(written), 1)
        seconds = max(written.warmup + least, min(written.duration, affordable))
        for _ in range(2):
            # Off the grid, the warm-up's end would split a window.
            start = math.ceil(written.warmup / self.window)
            self._fixed["resolution"] = dump_duration(self.window)
            self._fixed["warmup"] = dump_duration(start * self.window)
            windows = math.ceil(max(seconds, written.warmup + least * self.window) / self.window)
            candidate = self.study.candidate(self.variant, self.settings((), windows))
            [calm] = self.study.runner.record([Job(candidate.design, 0)])
            offered = calm.values("", "offered")
            if not offered.any():
                raise InputError("sim chaos needs load, and this design makes no requests.")
            last = int(np.flatnonzero(offered)[-1]) + 1
            wanted = math.ceil(_REQUESTS_A_WINDOW * calm.edges[last] / offered.sum())
            if wanted <= self.window or self.window > 1:
                break
            self.window = float(wanted)
        if (result := Result(candidate, [calm])).overloaded:
            raise InputError(
                f"It is overloaded at {result.overloaded_at} without any fault, so there is nothing"
                " to recover to. sim advise looks for a remedy."
            )
        self.design = candidate.design
        self._first_calm = calm
        late = range((min(start, last) + last) // 2, last)
        self.slow = slow_limits(written, calm, late)
        self.strike = max(start, _settled_from(calm, late)) + 1
        if last <= self.strike:
            ends = dump_duration(float(calm.edges[last]))
            raise InputError(
                f"sim chaos needs load that goes on, and this design's ends by {ends}."
            )
        self._fixed["drain"] = dump_duration(max(self.slow.values()))
        self._judged = written

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.design, self._first_calm, self._length)

    def events(self, blow: Blow) -> list[dict[str, Any]]:
        times = ((self.strike + turn) * self.window for turn in range(len(blow)))
        return [fault.event(self.design, at) for fault, at in zip(blow, times, strict=True)]

    def end_of(self, blow: Blow) -> int:
        ends = (turn + math.ceil(each.length / self.window) for turn, each in enumerate(blow))
        return self.strike + max(ends)

    def settings(self, blow: Blow, windows: int) -> dict[str, Any]:
        events = self._standing + self.events(blow)
        return {**self._fixed, "duration": dump_duration(windows * self.window), "events": events}

    def play(
        self, blows: Sequence[Blow], is_enough: Callable[[int, Outcome], bool] | None = None
    ) -> list[Outcome]:
        """The worst run of each. `is_enough` can end the watch on one, given its index."""
        first = max(_FIRST_WATCH, math.ceil(2 * max(self.slow.values()) / self.window))
        owed = [(index, run, first) for index in range(len(blows)) for run in range(self.runs)]
        found: list[list[Outcome]] = [[] for _ in blows]
        while owed:
            batch, owed = sorted(owed), []
            lengths = [self.end_of(blows[index]) + watched for index, _, watched in batch]
            self._lengthen_calm(max(lengths))
            jobs = [
                Job(self._design_of(blows[index], windows), run)
                for (index, run, _), windows in zip(batch, lengths, strict=True)
            ]
            for number, recording in self.study.runner.run(jobs):
                index, run, watched = batch[number]
                outcome, further = self._judge(blows[index], run, watched, recording)
                if further and not (is_enough and is_enough(index, outcome)):
                    owed.append((index, run, further))
                else:
                    found[index].append(outcome)
        return [max(each, key=lambda e: (e.severity, -e.run)) for each in found]

    def _design_of(self, blow: Blow, windows: int) -> Design:
        return self.study.candidate(self.variant, self.settings(blow, windows)).design.untraced()

    def _lengthen_calm(self, windows: int) -> None:
        if not self._calm or self._calm[0].edges[-1] < windows * self.window:
            design = self._design_of((), max(windows, len(self._first_calm.edges) - 1))
            self._calm = self.study.runner.record([Job(design, run) for run in range(self.runs)])

    def _judge(
        self, blow: Blow, run: int, watched: int, recording: Recording
    ) -> tuple[Outcome, int]:
        """Also gives for how long to watch next, or zero."""
        end, calm = self.end_of(blow), self._calm[run]
        after = Aftermath(self._judged, recording, calm, self.slow, end)
        calls = recording.simulated_calls
        further = max(_LEAST_FOR_EVER, 4 * watched)
        cost = calls * (end + further) / (end + watched)
        is_early = watched < max(_LEAST_FOR_EVER, self._timers)
        # Logs and batches run out.
        has_load = bool(calm.values("", "offered")[after.tail].any())
        is_down = False
        if after.has_recovered:
            goes_on = watched < self._timers and after.has_open_requests
        else:
            is_down = bool(recording.overload) or not (is_early or after.may_be_mending)
            goes_on = not is_down
        can_go_on = watched < _LEAST_FOR_EVER or (
            cost <= MOST_STEPS_ASIDE and end + further <= MOST_WINDOWS / 10
        )
        is_well, wrong = after.has_recovered and has_load, after.wrong_data
        recovery = after.recovery_time if is_well else None
        kind = KINDS.index(after.lasting[0].kind) if after.lasting else 0
        unserved, degraded = after.count("unserved"), after.count("slow") + after.count("fallback")
        outcome = Outcome(
            blow,
            run,
            watched,
            "fail" if wrong or is_down else "pass" if is_well else "inconclusive",
            met_work=any(f.kind == "surge" for f in blow)
            or any(index >= len(self._standing) for index in recording.touched),
            unserved=unserved,
            degraded=degraded,
            recovery_time=recovery,
            lasting_harm=after.describe_lasting() or "the load has run out" * (not has_load),
            wrong_data=wrong,
            is_down=is_down,
            severity=Severity(
                any(not name.startswith(("duplicate", "reordered")) for name in wrong),
                bool(wrong),
                is_down,
                not is_well,
                -kind,
                round(after.lasting_share, 1),
                sum(wrong.values()),
                unserved,
                recovery or 0,
                degraded,
            ),
            slos=list(self._slos(after, calm)),
            calls=calls,
        )
        return outcome, further * (goes_on and can_go_on and has_load)

    def _slos(self, after: Aftermath, calm: Recording) -> Iterator[str]:
        for name in after.wrong_data:
            usual = calm.values("", self.design.scopes[""][name].series).sum()
            yield f"{name} <= {2 * usual:.0f}" if usual else f"{name} == 0"
        tail = after.tail
        edges = after.run.edges[[tail.start, tail.stop]].tolist()
        during = "during {}..{}".format(*map(dump_duration, edges))
        [offered], [served] = (measure.totals(calm, "", e, [tail]) for e in ("offered", "served"))
        share = math.floor(100 * (served / max(offered, 1) - SLACK) + 1e-9) / 100
        yield f"availability >= {dump_share(max(share, 0.01))} {during}"
        for harm in after.lasting[:1]:
            usual = harm.expected[tail].sum() + SLACK * harm.among[tail].sum()
            among = harm.among[tail].sum()
            limit = {
                "slow": f"served_p90 < {dump_duration(self.slow.get(harm.scope, 0))}",
                "stuck": f"served >= {(1 - 2 * SLACK) * among:.0f}",
                "fallback": f"fallbacks <= {usual:.0f}",
                "unserved": f"availability >= {max(0.01, 1 - usual / among):.0%}",
            }.get(harm.kind)
            # A backlog shows as overload, and a wide outage in the availability of all.
            if limit and (harm.kind != "unserved" or after.lasting_share < 2 * SLACK):
                yield f"{harm.scope}.{limit} {during}"

    def describe_load(self) -> str:
        return ", ".join(
            f"{name} at {format_value(first_rate(self.design, name), 'per_second')}"
            for name in self.design.clients
            if f"{name}.rate" in self.held
        )


def _held_rates(design: Design) -> Iterator[tuple[str, str]]:
    """A rate that varies is held at the highest that it keeps for a quarter of the run."""
    edges = np.linspace(design.warmup, design.duration, 41).tolist()
    for name, client in design.clients.items():
        if client.rate and client.rate.kind != "constant":
            counts = np.diff([design.expected_requests(name, 0, each) for each in edges])
            count = np.quantile(counts, 1 - LAST_STRETCH) or counts.mean()
            rate = count / (edges[1] - edges[0]) / design.load_factor
            yield f"{name}.rate", dump_rate(float(f"{rate:.3g}"))


def _settled_from(calm: Recording, late: range) -> int:
    """For how many windows some edge begins with more calls than later, as behind a cold cache."""
    settled = 0
    for calls in calm.traffic.values():
        usual = calls[late]
        is_high = calls[: late.start] > 1.1 * usual.max() + 2 * usual.mean() ** 0.5 + 1
        settled = max(settled, int(is_high.cumprod().sum()))
    return settled
