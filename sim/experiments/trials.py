"""What is kept and told of a design that was tried."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sim.experiments.runner import is_complete
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.criterion import Bound
from sim.results.document import Judgement
from sim.results.estimates import Estimate, Outcome, Verdict
from sim.results.explored import Trial
from sim.results.reach import holds_messages
from sim.results.result import HEADLINE, Result
from sim.results.score import least_served, unserved
from sim.results.wording import plural, show, with_interval
from sim.scenario.metrics import CORRECTNESS
from sim.units import format_duration, format_value

_HARMS = {
    "stale_read_ratio": "of reads are stale",
    **{name: name.replace("_", " ") for name, metric in CORRECTNESS.items() if metric.violations},
}


def verdict_of(result: Result) -> Verdict | None:
    """A design does not pass until it has all its runs."""
    return (
        "inconclusive" if result.verdict == "pass" and not is_complete(result) else result.verdict
    )


def passes(result: Result) -> bool:
    return verdict_of(result) == "pass"


def runs_that_miss(result: Result) -> int:
    alone = (Result(result.candidate, [run]) for run in result.recordings)
    return sum(each.verdict == "fail" for each in alone)


def offered_rate(result: Result) -> float:
    """Requests per second after the warm-up, for as long as there were any to replay."""
    design = result.design
    if all(client.rate for client in design.clients.values()):
        counts = (
            design.expected_requests(c, design.warmup, design.duration) for c in design.clients
        )
        return sum(counts) / (design.duration - design.warmup)

    def rate(run: Recording) -> float:
        end = run.end_of_load or design.duration
        span = measure.lived(run, measure.windows_between(run, design.warmup, end + 1e-6))
        seconds = float(measure.seconds(run, [span])[0])
        return float(run.values("", "offered")[span].sum()) / seconds if seconds else 0.0

    return float(np.mean([rate(run) for run in result.recordings]))


def cost_of(result: Result) -> float:
    """Per hour. A run that was stopped in its warm-up has measured none."""
    cost = result["cost"]
    return cost.value if cost.state == "ok" else result.design.price() or 0.0


def trial_of(result: Result, settings: Mapping[str, Any]) -> Trial:
    """The little that is kept of a result, so that its recordings can go."""

    def brief(estimate: Estimate) -> dict[str, Any]:
        return {name: getattr(estimate, name) for name in Estimate.model_fields} | {"runs": []}

    loads = (f"{name}.max_utilization" for name in result.design.components)
    names = [*HEADLINE, *filter(result.design.metric, loads)]
    return Trial(
        label=result.label,
        settings=dict(settings),
        verdict=verdict_of(result),
        runs=result.runs,
        cut_short=not is_complete(result),
        cost=cost_of(result) if result.design.priced else np.nan,
        load=offered_rate(result),
        metrics={name: Estimate(**brief(result[name])) for name in names if name != "cost"},
        slos=[
            Outcome(**brief(each), slo=each.slo, verdict=each.verdict, limit=each.limit)
            for each in result.slos
        ],
        bottleneck=result.diagnosis.bottleneck,
        overloaded_at=result.overloaded_at,
    )


def describe_miss(result: Result) -> str:
    """Such as `fails p99 < 200ms, at 310ms (290ms to 330ms)`."""
    ahead = result.outlook
    later = f" in a run of {format_duration(ahead.design.duration)}, as {ahead.drift}"
    if result.overloaded:
        return f"is overloaded at {result.overloaded_at}{later * (result.decisive is not result)}"
    if result.decisive is not result:
        return "fails {}, at {}{}".format(*next(iter(ahead.misses.items())), later)
    if result.verdict != "fail" and (why := ahead.doubt or next(iter(result.untested), "")):
        return f"is inconclusive, which does not count as passing. {why.rstrip('.')}"
    if (
        result.keeps_up == "inconclusive"
        and result.verdict != "fail"
        and not runs_that_miss(result)
    ):
        return f"may be overloaded, which does not count as passing: {result.loads[0].reason}"
    if result.keeps_up == "inconclusive" and all(each.verdict == "pass" for each in result.slos):
        return f"is overloaded at {result.loads[0].info.component} in some runs"
    slo = next(each for each in result.slos if each.verdict == result.verdict)
    if slo.verdict == "fail":
        return f"fails {slo.slo}, {_grounds(slo)}"
    runs = plural(result.runs, "run")
    runs += f" ({missed} missed)" if (missed := runs_that_miss(result)) else ""
    return f"is inconclusive on {slo.slo} after {runs}, which does not count as passing"


def _grounds(slo: Judgement) -> str:
    """A figure that shows why an SLO fails, which an interval that spans its limit does not."""
    bound = Bound(slo.comparison, slo.limit)
    ends = (end for end in (slo.value, slo.low, slo.high) if end is not None)
    if slo.state != "infinite" and not any(map(bound.met_by, ends)):
        return f"at {with_interval(slo)}"
    missed = [each for each in slo.runs if not (np.isnan(each) or bound.met_by(each))]
    tally = f"in {len(missed)} of {plural(len(slo.runs), 'run')}, the worst"
    if not slo.within or slo.comparison[0] != "<":
        return f"{tally} at {show(max(missed, key=bound.miss, default=slo.value), slo.unit)}"
    if 0 < len(missed) < len(slo.runs):
        return f"{tally} with {show(np.nanmin(slo.within.runs), 'fraction')} served in time"
    return f"with {show(slo.within.value, 'fraction')} served in time"


def side_effects(result: Result, base: Result) -> Iterator[str]:
    """What was measured to be worse than before, or new, and what a pass leaves unserved."""

    def before(name: str) -> float:
        return base[name].value if base.design.metric(name) and base[name].state == "ok" else 0

    def shown(name: str) -> str:
        return format_value(result[name].value, result[name].unit)

    if result.candidate is base.candidate:
        return
    rejected = {
        name: format_value(count / result[f"{name}.offered"].value, "fraction")
        for name in result.design.clients
        if (count := result[f"{name}.rejected"].value) > 1.2 * before(f"{name}.rejected")
    }
    yield from (f"{v} of the requests of {k} are rejected" for k, v in rejected.items())
    share = format_value(1 - result[name := least_served(result)].value, "fraction")
    if result.passed and unserved(result) and share not in rejected.values():
        whose = name.removesuffix("availability").rstrip(".")
        requests = f"the requests of {whose}" if whose else "all requests"
        yield f"{share} of {requests} still go unserved over the whole run"
    for name, harm in _HARMS.items():
        if result[name].value > 1.2 * before(name):
            yield f"{shown(name)} {harm}"
    if result["served_p50"].value > 1.2 * (median := before("served_p50")) > 0:
        yield f"median latency rises from {format_duration(median)} to {shown('served_p50')}"
    for name in (each for each in result.design.components if holds_messages(result.design, each)):
        if result[f"{name}.max_backlog"].value > 1.2 * before(f"{name}.max_backlog"):
            yield (
                f"work is deferred to {name}: up to {shown(f'{name}.max_backlog')} messages, "
                f"the oldest {shown(f'{name}.max_age')} old"
            )
    for name in result.design.components:
        metric = f"{name}.attempts_per_request"
        if result.design.metric(metric) and result[metric].value > max(before(metric), 1) + 0.02:
            yield f"{name} gets {shown(metric)} attempts for each call"
    if result.keeps_up != "pass":
        unsure = result.keeps_up == "inconclusive"
        yield f"a queue {'may be' if unsure else 'is'} still growing at the end"
