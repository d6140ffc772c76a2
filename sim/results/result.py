"""The result of one design."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sim.errors import InputError
from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import coverage, measure, sampled
from sim.results.alerts import watch
from sim.results.charts import charts, series_unit
from sim.results.diagnosis import diagnose
from sim.results.document import (
    Alert,
    Diagnosis,
    Document,
    Judgement,
    LongerRun,
    Mark,
    Resource,
    RunWarning,
    Variant,
)
from sim.results.drift import Judged
from sim.results.estimates import Estimate, Verdict
from sim.results.outlook import Outlook, RunLonger, look_ahead
from sim.results.overload import Load, loads_of
from sim.results.statistics import ERROR, estimate
from sim.results.verdicts import judge, worst
from sim.results.warnings import overload_of, warnings_of
from sim.results.wording import describe_worst_window, html_table, plural, with_interval
from sim.scenario import Slo, canonical_metric, parse_alert, parse_slo
from sim.scenario.design import Design
from sim.scenario.metrics import Metric, Unit
from sim.units import format_duration
from sim.version import __version__

if TYPE_CHECKING:
    import pandas

HEADLINE = ("availability", "goodput", "p50", "p99", "served_p99", "cost")
"""The metrics that a summary shows whatever the SLOs are."""


@dataclass(frozen=True)
class Candidate:
    """A design to evaluate, and what to call it."""

    label: str
    design: Design
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """How it differs from the file, in plain data."""
    command: str | None = None
    """The `sim run` that replays it."""


class TimeSeries(NamedTuple):
    """A metric in each window: `nan` where there is no data, `inf` for too many unserved."""

    times: Floats
    """The windows' starts."""
    values: Floats
    unit: Unit


class Result:
    """The runs of one design. Everything is worked out when it is first asked for."""

    def __init__(
        self,
        candidate: Candidate,
        recordings: Sequence[Recording],
        run_longer: RunLonger | None = None,
    ) -> None:
        """Without `run_longer`, its verdicts go by these runs alone."""
        self.run_longer = run_longer
        self.candidate = candidate
        self.label = candidate.label
        self.design = candidate.design
        self.recordings = recordings

    @property
    def runs(self) -> int:
        return len(self.recordings)

    @property
    def simulated_share(self) -> float:
        """Of the duration: 1 unless the runs were so large that quiet stretches were sampled."""
        return sampled.simulated_share(self.recordings)

    @property
    def stopped(self) -> bool:
        """Whether any run was stopped for having more than `max_in_flight` under way."""
        return any(run.overload for run in self.recordings)

    @property
    def overloaded_at(self) -> str | None:
        """The queue that stopped a run, or the component whose backlog grows without end."""
        if overload := overload_of(self.recordings) or overload_of(self.outlook.recordings):
            return overload.queue
        return self.loads[0].info.component if self.keeps_up == "fail" else None

    @property
    def overloaded(self) -> bool:
        return self.keeps_up == "fail"

    @property
    def keeps_up(self) -> Verdict:
        """Whether every backlog has a steady state, whatever the SLOs ask."""
        return self.outlook.keeps_up

    @property
    def loads(self) -> Sequence[Load]:
        """The worst first. They are the longer run's where that changes the verdict on them."""
        return (self._own if self._own.keeps_up == self.keeps_up else self.outlook).loads

    @cached_property
    def _own(self) -> Outlook:
        return Outlook(self.design, self.recordings, loads_of(self.design, self.recordings))

    @cached_property
    def _figures(self) -> Judged:
        return [(slo, judge(slo, self.design, self.recordings)) for slo in self._slos]

    @cached_property
    def outlook(self) -> Outlook:
        """Where the design is heading. Asking may take a longer run."""
        return self._look_ahead(self._figures)

    def _look_ahead(self, figures: Judged) -> Outlook:
        passing = [(slo, each) for slo, each in figures if each.verdict == "pass"]
        # A design that fails an SLO as it is needs no longer run to clear it of overload.
        is_lost = self._own.keeps_up != "pass" and any(e.verdict == "fail" for _, e in figures)
        if not self.run_longer or self.untested or is_lost or (figures and not passing):
            return self._own
        return look_ahead(self._own, passing, self.run_longer)

    @cached_property
    def decisive(self) -> Result:
        """The longer run if that takes a pass back, since the cause shows there. Otherwise this."""
        ahead = self.outlook
        fails_later = ahead.misses or (ahead.keeps_up == "fail" != self._own.keeps_up)
        if not fails_later or any(each.verdict == "fail" for _, each in self._figures):
            return self
        design = ahead.design.model_copy(update={"slos": list(ahead.misses)})
        return Result(replace(self.candidate, design=design), ahead.recordings)

    @cached_property
    def untested(self) -> list[str]:
        """The faults and peaks of the file that the runs never came to."""
        return [] if self.stopped else list(coverage.untested(self.design, self.recordings))

    @property
    def idle_settings(self) -> list[str]:
        """The paths of those that never acted in any run."""
        return coverage.idle_settings(self.design, [*self.recordings, *self.outlook.recordings])

    def _held(self, slo: Slo, figures: Judgement, outlook: Outlook) -> Judgement:
        verdict, reason = outlook.on(slo)
        if verdict == "pass" and self.untested:
            verdict, reason = "inconclusive", self.untested[0]
        if figures.verdict == "fail" or verdict == "pass":
            return figures
        return figures.model_copy(update={"verdict": verdict, "reason": reason})

    @property
    def resources(self) -> list[Resource]:
        """Everything with a capacity that was used, and its load, the worst first."""
        return [each.to_document() for each in self.loads]

    def __getitem__(self, name: str) -> Estimate:
        """Any metric, such as `p99.95` or `db.utilization`, from the warm-up's end on."""
        return self._estimate(*self.find(name))

    @cached_property
    def slos(self) -> list[Judgement]:
        """The verdicts on the scenario's own SLOs."""
        return [self._held(slo, each, self.outlook) for slo, each in self._figures]

    @property
    def verdict(self) -> Verdict | None:
        """The worst of its SLOs' verdicts and `keeps_up`; None without SLOs."""
        return self._verdict_on(self.slos)

    def _verdict_on(self, judgements: Sequence[Judgement]) -> Verdict | None:
        return (
            worst([self.keeps_up, *(each.verdict for each in judgements)]) if judgements else None
        )

    @property
    def passed(self) -> bool:
        """Whether its verdict is `pass`, or it has no SLOs."""
        return self.verdict in ("pass", None)

    def check(self, slo: str) -> Judgement:
        """Judge another SLO on the runs already made, and on a longer one if something drifts."""
        parsed = parse_slo(slo, self.design)
        figures = judge(parsed, self.design, self.recordings)
        return self._held(parsed, figures, self._look_ahead([(parsed, figures)]))

    def assert_slos(self, *slos: str) -> None:
        """Raise `AssertionError` unless these SLOs pass or, with none given, the scenario's own."""
        __tracebackhide__ = True
        judgements = [self.check(slo) for slo in slos] or self.slos
        if not judgements:
            raise InputError('there are no SLOs to assert: name one, such as "p99 < 200ms"')
        if self._verdict_on(judgements) != "pass":
            raise AssertionError(self.explain(judgements))

    def explain(self, judgements: Sequence[Judgement] | None = None) -> str:
        """What a failing test prints: each SLO that does not pass, the cause, and the replay."""
        judgements = self.slos if judgements is None else judgements
        lines = [self._headline(judgements)]
        for each in judgements:
            if each.verdict != "pass":
                lines.append(f"{each.verdict.upper()} {each.slo}: {with_interval(each)}")
                lines += [f"  {s}" for s in (each.reason, describe_worst_window(each)) if s]
                lines += [f"  {s}" for s in self._evidence.get(each.metric.rpartition(".")[2], ())]
        lines += [self.diagnosis.summary, *(each.message for each in self.warnings)]
        if self.candidate.command:
            lines.append(f"Replay: {self.candidate.command}")
        return "\n".join(filter(None, lines))

    @cached_property
    def _evidence(self) -> dict[str, list[str]]:
        """For each metric, from the first run that has any."""
        return {k: v for run in reversed(self.recordings) for k, v in run.evidence.items()}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        if (longer := self.decisive) is not self:
            length = format_duration(longer.design.duration)
            told = f"{longer.diagnosis.summary} That is in a run of {length}."
            return longer.diagnosis.model_copy(update={"summary": told, "saturated_at": None})
        pairs = self._figures if self.untested else zip(self._slos, self.slos, strict=True)
        # A ratio of no reads has nothing to explain but its lack of data, which its reason does.
        judged = [(s, j) for s, j in pairs if (s.metric.per, j.state) != ("reads", "no_data")]
        missed = {
            slo: (tile.start, tile.end) if slo.every and (tile := j.worst_window) else slo.during
            for bad in ("fail", "inconclusive")
            for slo, j in judged
            if j.verdict == bad
        }
        return diagnose(self.design, self.recordings, missed, self._own.loads)

    @cached_property
    def warnings(self) -> list[RunWarning]:
        untold = [each for each in self.untested if all(each != slo.reason for slo in self.slos)]
        judged = list(zip(self._slos, self.slos, strict=True))
        return warnings_of(self.design, judged, self.recordings, self.outlook, untold)

    @cached_property
    def alerts(self) -> list[Alert]:
        return [watch(alert, self.design, self.recordings) for alert in self._alerts]

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        """Every metric of every scope, at the usual percentiles and those that SLOs name."""
        return {
            name: self._estimate(scope, metric)
            for scope in self.design.scopes
            for name, metric in measure.listed_metrics(
                self.design, scope, ("p50", "p90", "p99", "p99.9")
            ).items()
        } | {slo.name: self._estimate(slo.scope, slo.metric) for slo in self._slos}

    def series(self, name: str) -> TimeSeries:
        """A metric over time, warm-up included: percentiles pooled over runs, counts per second."""
        scope, metric = self.find(name)
        edges = measure.grid_edges(self.design)
        spans = measure.spans_of(self.recordings[0], edges)
        [values] = measure.over_time(self.recordings, scope, [metric], spans)
        return TimeSeries(np.array(edges[:-1]), values, series_unit(metric))

    def to_frame(self, *names: str) -> pandas.DataFrame:
        """Time series as columns: those named, or else all that a report draws."""
        import pandas

        columns = {name: self.series(name).values for name in names or self.variant.charts.series}
        times = pandas.Index(measure.grid_edges(self.design)[:-1], name="time")
        return pandas.DataFrame(columns, index=times)

    @cached_property
    def variant(self) -> Variant:
        """This design's part of result.json."""
        design, ahead = self.design, self.outlook
        longer = LongerRun(duration=ahead.design.duration, drift=ahead.drift, holds=ahead.holds)
        return Variant(
            verdict=self.verdict,
            runs=self.runs,
            seed=design.seed,
            duration=design.duration,
            warmup=design.warmup,
            overrides=dict(self.candidate.overrides),
            metrics=self.metrics,
            slos=self.slos,
            warnings=self.warnings,
            diagnosis=self.diagnosis,
            alerts=self.alerts,
            marks=[Mark(**mark._asdict()) for mark in self.recordings[0].marks],
            evidence=dict(sorted(self._evidence.items())),
            overload=overload_of(self.recordings),
            overloaded_at=self.overloaded_at,
            resources=self.resources,
            simulated_share=self.simulated_share,
            longer_run=longer if ahead.drift else None,
            idle_settings=self.idle_settings,
            clients=list(design.clients),
            components={name: each.kind for name, each in design.components.items()},
            scenario=design.to_data(),
            charts=charts(design, self._slos + self._alerts, self.recordings),
        )

    @cached_property
    def document(self) -> Document:
        """All of result.json."""
        return Document(
            kind="run",
            command=self.candidate.command,
            version=__version__,
            name=self.design.name,
            description=self.design.description,
            summary=self.summary,
            passed=self.passed,
            ranking=[self.label],
            differences=[],
            variants={self.label: self.variant},
        )

    @property
    def summary(self) -> str:
        return self._headline(self.slos)

    def __repr__(self) -> str:
        return f"<Result: {self.summary}>"

    def _repr_html_(self) -> str:
        slos = [(s.slo, s.verdict, with_interval(s), s.reason) for s in self.slos]
        notes = [self.diagnosis.summary, *(each.message for each in self.warnings)]
        return (
            f"<p><b>{html.escape(self.summary)}</b></p>"
            + (html_table(("SLO", "Verdict", "Value", ""), slos) if slos else "")
            + html_table(("Metric", "Value"), ((m, with_interval(self[m])) for m in HEADLINE))
            + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        )

    @cached_property
    def _slos(self) -> list[Slo]:
        return [parse_slo(text, self.design) for text in self.design.slos]

    @cached_property
    def _alerts(self) -> list[Slo]:
        return [parse_alert(text, self.design) for text in self.design.alerts]

    def find(self, name: str) -> tuple[str, Metric]:
        """The scope and the definition of a metric. Raises `InputError` for an unknown one."""
        found = self.design.metric(canonical_metric(name, self.design))
        assert found
        return found

    def _estimate(self, scope: str, metric: Metric) -> Estimate:
        span = measure.after_warmup(self.recordings[0], self.design)
        runs = [float(measure.measure(run, scope, metric, [span])[0]) for run in self.recordings]
        if metric.unit == "per_hour" and len(runs) == 1 and self.design.price() is not None:
            # A fixed price owes nothing to chance, so one run gives its interval.
            return estimate(runs * 2, metric.unit, ERROR).model_copy(update={"runs": runs})
        return estimate(runs, metric.unit, None if metric.violations else ERROR)

    def _headline(self, judgements: Sequence[Judgement]) -> str:
        verdicts = [each.verdict for each in judgements]
        failed, open_ = verdicts.count("fail"), verdicts.count("inconclusive")
        some = f"{failed or open_} of {len(verdicts)} SLOs" if verdicts[1:] else "its SLO"
        if overload := overload_of(self.recordings):
            outcome = ", which fails every SLO" if verdicts else ""
            return f"{self.label} is overloaded at {overload.queue}{outcome}."
        subject = self.label
        if self.overloaded:
            subject += f" is overloaded at {self.overloaded_at}"
            if not verdicts:
                return f"{subject}."
            subject += ", and" if failed else ", so it fails, though it"
        if not verdicts:
            return f"{subject} has no SLOs to meet."
        if failed:
            rest = f", and is inconclusive on {open_}" if open_ else ""
            return f"{subject} fails {some}{rest}."
        if open_ and (self.untested or self.outlook.doubt):
            return f"{subject} is inconclusive on {some}."
        if open_:
            runs = plural(self.runs, "run")
            return f"{subject} is inconclusive on {some} after {runs}."
        if self.keeps_up == "inconclusive":
            place = self.loads[0].info.component
            subject += f" may be overloaded at {place}, so it is inconclusive, though it"
        return f"{subject} meets {'its SLO' if len(verdicts) == 1 else 'every SLO'}."
