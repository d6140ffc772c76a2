"""What a report draws, taken from the recordings."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sim.recording.recording import Recording, SampledRequest
from sim.results import measure, sampled
from sim.results.drawn import Call, Charts, NodeLoad, Request, Series, Span, TailCurve, Traffic
from sim.results.slow import sampled_requests, slowest
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS, Metric, Unit

_MOST_NODE_CELLS = 10_000
_MOST_NODE_COLUMNS = 120
_MOST_SPANS = _MOST_CALLS = 200


def series_unit(metric: Metric) -> Unit:
    return "per_second" if metric.formula == "total" else metric.unit


def charts(design: Design, slos: Sequence[Slo], recordings: Sequence[Recording]) -> Charts:
    edges = measure.grid_edges(design)
    measured = measure.after_warmup(recordings[0], design)
    spans = measure.spans_of(recordings[0], edges)
    simulated = np.mean([sampled.shares(run, spans) for run in recordings], axis=0)
    return Charts(
        edges=edges,
        simulated=simulated.tolist() if simulated.min() < 1 else None,
        series=_series(design, slos, recordings, spans),
        tail=_tail(recordings, measured),
        nodes=_nodes(recordings[0], edges),
        traffic=_traffic(design, recordings, measured),
        requests=_requests(sampled_requests(design, recordings)),
    )


def _series(
    design: Design, slos: Sequence[Slo], recordings: Sequence[Recording], spans: list[range]
) -> dict[str, Series]:
    found = {}
    for scope in design.scopes:
        listed = {} if "." in scope else measure.listed_metrics(design, scope, ("p50", "p99"))
        # A callee's own series mostly repeat those of the calls to it.
        listed = {n: m for n, m in listed.items() if ".calls." not in n or "pool" in m.series}
        asked = {slo.name: slo.metric for slo in slos if slo.scope == scope}
        listed |= asked
        lines = measure.over_time(recordings, scope, list(listed.values()), spans)
        for (name, metric), line in zip(listed.items(), lines, strict=True):
            if name in asked or (line > 0).any():
                found[name] = Series(
                    unit=series_unit(metric), about=metric.about, values=line.tolist()
                )
    return found


def _tail(recordings: Sequence[Recording], measured: range) -> TailCurve:
    """Ten points for each nine, as far as the samples reach."""
    durations, offered = next(measure.tallies(recordings, "", CALLS["pN"], [measured]))
    tails = [10 ** (-step / 10) for step in range(1, 51)]
    shares = [1 - tail for tail in tails if tail * offered >= 1]
    return TailCurve(
        shares=shares,
        offered=[durations.percentile(share, offered) for share in shares],
        served=[durations.percentile(share) for share in shares],
    )


def _nodes(run: Recording, edges: list[float]) -> dict[str, NodeLoad]:
    """Of one run, because an average would smear a hot spot that moves from run to run."""
    found = {}
    for name, nodes in sorted(run.node_names.items()):
        if not nodes or (name, "busy") not in run.node_series:
            continue
        columns = max(1, min(_MOST_NODE_COLUMNS, _MOST_NODE_CELLS // len(nodes)))
        coarse = [*edges[: -1 : -(-(len(edges) - 1) // columns)], edges[-1]]
        whole = "usable" if (name, "usable") in run.node_series else "cores"
        load = measure.node_ratios(run, name, "busy", whole, measure.spans_of(run, coarse))
        found[name] = NodeLoad(nodes=nodes, edges=coarse, utilization=load.T.round(3).tolist())
    return found


def _traffic(design: Design, recordings: Sequence[Recording], measured: range) -> list[Traffic]:
    seconds = sum(measure.seconds(run, [measured])[0] for run in recordings)
    attempts = {(route.caller, route.link.component): 0.0 for route in design.routes}
    for run in recordings:
        for edge, values in run.traffic.items():
            attempts[edge] = attempts.get(edge, 0) + measure.sums(run, values, [measured])[0]
    return [
        Traffic(caller=caller, callee=callee, rate=count / seconds if seconds else 0)
        for (caller, callee), count in sorted(attempts.items())
    ]


def _requests(traces: list[SampledRequest]) -> dict[Literal["typical", "slow"], Request]:
    if not traces:
        return {}
    return {"typical": _middle(traces), "slow": _middle(slowest(traces))}


def _middle(traces: list[SampledRequest]) -> Request:
    weights = np.cumsum([trace.weight for trace in traces])
    trace = traces[int(np.searchsorted(weights, weights[-1] / 2))]
    spans = [
        Span(
            component=span.component,
            activity=span.activity,
            start=round(span.start - trace.start, 9),
            end=round(span.end - trace.start, 9),
            attempt=span.attempt,
        )
        for span in trace.spans[:_MOST_SPANS]
    ]
    calls = _calls(trace)
    return Request(
        scope=trace.scope,
        start=trace.start,
        latency=round(trace.end - trace.start, 9),
        outcome=trace.outcome,
        spans=spans,
        calls=calls,
        calls_left_out=len(trace.attempts) - len(calls),
    )


def _calls(trace: SampledRequest) -> list[Call]:
    """The longest, with the calls that made them. One that never ended lasts as the request did."""
    calls = trace.calls
    ends = [max(call.start, trace.end) if call.end is None else call.end for call in calls]
    longest = [end - call.start for call, end in zip(calls, ends, strict=True)]
    for index in reversed(range(len(calls))):
        if (parent := calls[index].parent) is not None:
            longest[parent] = max(longest[parent], longest[index])
    kept = sorted(sorted(range(len(calls)), key=lambda index: -longest[index])[:_MOST_CALLS])
    places: dict[int | None, int] = {index: place for place, index in enumerate(kept)}
    return [
        Call(
            parent=places.get(calls[index].parent),
            component=calls[index].component,
            endpoint=calls[index].endpoint.removeprefix("/"),
            start=round(calls[index].start - trace.start, 9),
            end=round(ends[index] - trace.start, 9),
            outcome=calls[index].outcome,
            attempt=calls[index].attempt,
        )
        for index in kept
    ]
