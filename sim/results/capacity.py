"""How much work a steady load brings, against what a resource can do.

Just over its capacity a queue grows more slowly than it wanders, so watching it tells little. The
utilisation law tells more: the work that each finished request took, times the rate at which the
file says that requests come. A run that happened to get few requests does not mislead it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sim.components.app.settings import ServerSettings
from sim.components.balancer.settings import BalancerSettings
from sim.components.queue.settings import QueueSettings
from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.demand import Demand, cores_of, expected_requests
from sim.results.reach import clients_of, downstream, holds_messages, upstream
from sim.results.statistics import ERROR, critical_t
from sim.results.steady import Steady, periods_of
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_value

_SURE = 0.002
"""The two-sided error of the interval that must lie above the capacity for an overload."""
_IDLE = 0.6
"""A resource that is less busy than this needs no test."""
_NEAR = 0.1
"""A demand further than this below the capacity raises no doubt, however short the runs."""
_ROUGH = 0.02
"""The margin of the work that the file gives, whose means come from samples."""
_PARTS = 20
_RECORDED = {
    "cores": ("busy", "cores"),
    "threads": ("threads_busy", "threads"),
    "link": ("link_busy", "link"),
}


@dataclass(frozen=True)
class Strain:
    """The work that a resource is asked for, with its 95% margin."""

    resource: str
    demand: float
    """1 is all that it can do."""
    margin: float
    clear: bool
    """Whether the demand is surely above 1."""

    @property
    def bearable(self) -> bool:
        return self.demand + min(self.margin, _NEAR) <= 1

    def describe(self) -> str:
        ends = self.demand, max(self.demand - self.margin, 0), self.demand + self.margin
        demand, low, high = (format_value(each, "fraction") for each in ends)
        if self.clear:
            # A backlog is taken to be calls of average work, though a slow node's take more.
            return f"the load needs at least {low} of the {self.resource}"
        interval = "" if low == high else f" ({low} to {high})"
        return f"the load needs {demand}{interval} of the {self.resource}"


@dataclass(frozen=True)
class _Resource:
    component: str
    name: str
    used: Floats
    """Parts × nodes, in seconds. A part is one span of one run."""
    size: Floats

    def utilizations(self) -> Floats:
        return np.nan_to_num(measure.ratio(self.used.sum(axis=0), self.size.sum(axis=0)))


class _Parts:
    """The steady time of all runs, in parts whose scatter tells how much is chance."""

    def __init__(self, recordings: Sequence[Recording], spans: Sequence[range]) -> None:
        self._recordings, self._spans = recordings, spans

    def of(self, values: Callable[[Recording], Floats]) -> Floats:
        """A value for each window, summed over each part."""
        return np.concatenate([measure.sums(r, values(r), self._spans) for r in self._recordings])

    def has(self, scope: str, series: str) -> bool:
        return (scope, series) in self._recordings[0].series

    def total(self, scope: str, series: str) -> Floats:
        return self.of(lambda run: run.values(scope, series))

    def ended(self, design: Design, *names: str) -> Floats:
        """A call whose message was lost stays open for ever, but will bring no more work."""
        lossy = any(event.kind in ("loss", "partition") for event in design.events)
        counts = [self.of(partial(measure.ended, scope=name)) for name in names]
        counts += [self.total(name, "unfinished") for name in names if lossy]
        total: Floats = np.sum(counts, axis=0)
        return total

    def by_node(self, scope: str, series: str) -> Floats:
        """One column where the nodes are not recorded apart."""
        if (scope, series) in self._recordings[0].node_series:
            return self.of(lambda run: run.node_series[scope, series])
        return self.total(scope, series)[:, None]

    def expected(self, design: Design, clients: Sequence[str]) -> Floats:
        edges = self._recordings[0].edges
        counts = [
            sum(expected_requests(design, c, edges[span.start], edges[span.stop]) for c in clients)
            for span in self._spans
        ]
        return np.tile(counts, len(self._recordings))


def strain_of(steady: Steady) -> Strain | None:
    """Of the busiest resource for which calls or messages wait at a client or a component."""
    return _measured(steady) or _from_the_file(steady)


def _measured(steady: Steady) -> Strain | None:
    if not (spans := _spans(steady)):
        return None
    design, recordings, name = steady.design, steady.recordings, steady.name
    whole = range(spans[0].start, spans[-1].stop)
    parts = _Parts(recordings, spans)
    owners = downstream(design, name) if holds_messages(design, name) else [name]
    resources = [each for owner in owners for each in _resources(design, parts, owner)]
    busiest = max(resources, key=lambda each: each.utilizations().max(), default=None)
    if (
        busiest is None
        or busiest.utilizations().max() < _IDLE
        or _is_throttled(design, recordings, name, owners, whole)
        or _is_clockwork(parts, steady.clients, name)
    ):
        return None
    rows = _rows(design, parts, name, busiest)
    totals, freedom = rows.sum(axis=0), len(rows) - 1
    # The jackknife: the spread of the estimates that each leave one part out.
    with np.errstate(all="ignore"):
        demand, spread = float(_demand(totals)), float(_demand((totals - rows).T).std())
    if not math.isfinite(error := spread * math.sqrt(freedom)):
        return None
    margin = critical_t(freedom, ERROR) * error
    clear = demand - critical_t(freedom, _SURE) * error > 1 + 1e-9
    return Strain(busiest.name, demand, margin, clear)


def _from_the_file(steady: Steady) -> Strain | None:
    """Where open loops alone ask too much of the cores, going by the work that the file gives.

    The runs do not tell whose work filled a core that a closed loop or a message queue also feeds.
    """
    design, name, start = steady.design, steady.name, steady.start
    if not steady.cores_are_full() or not (cores := cores_of(design, name)):
        return None
    demand, arithmetic = 0.0, Demand()
    for client in steady.clients:
        [period] = periods_of(design, client) or [steady.end - start]
        length = math.floor((steady.end - start) / period + 1e-9) * period
        # A request that was not served may never have brought its work.
        if length and steady.total(client, "served") == steady.total(client, "offered"):
            work = arithmetic.of_client(design, client, start, start + length)
            demand += sum(s for (at, _), s in work.items() if at == name) / length / cores
    return Strain(f"cores of {name}", demand, _ROUGH, demand > 1 + _ROUGH) if demand > 1 else None


def _spans(steady: Steady) -> list[range]:
    """Spans that get the same open load. None unless all runs together have four."""
    if not all(steady.design.clients[client].rate for client in steady.clients):
        return []
    # Until the first requests are done, the work is ahead of the count of them.
    delay = 1.2 * _first_latency(steady.recordings, [*steady.clients, steady.name])
    steady = replace(steady, start=max(steady.start, delay))
    if steady.ebbs():
        return []
    if steady.periods:
        return steady.quarters()
    runs = len(steady.recordings)
    count = min(len(steady.windows), max(4, _PARTS // runs))
    return measure.equal_parts(steady.windows, count) if count * runs >= 4 else []


def _demand(totals: Floats) -> Floats:
    """Of one of `_rows`, or of each column of several."""
    used, size, expected, requests, calls, more_requests, more_calls = totals
    # Requests that pile up anywhere on the way bring work later. Calls show more than they do if
    # only some requests make them, or if their callers have stopped waiting.
    ahead = more_requests / requests
    ahead = np.maximum(ahead, more_calls / calls + np.minimum(ahead, 0))
    demand: Floats = used / size * (1 + ahead) * expected / (requests + more_requests)
    return demand


def _rows(design: Design, parts: _Parts, name: str, resource: _Resource) -> Floats:
    """For each part, the totals that `_demand` takes."""
    clients, busy = clients_of(design, name), resource.utilizations()
    requests, calls = parts.ended(design, *clients), parts.ended(design, resource.component)
    offered = np.sum([parts.total(client, "offered") for client in clients], axis=0)
    more_calls = parts.total(resource.component, "offered") - calls
    if holds_messages(design, name):
        # A request is done with only when its messages are.
        accepted, *gone = (parts.total(name, s) for s in ("accepted", "processed", "dead_letters"))
        requests -= (accepted - sum(gone)) * requests.sum() / max(accepted.sum(), 1)
    # The nodes that only chance tells from the hottest are taken together.
    chance = 5 / math.sqrt(max(1, calls.sum() * busy.max() / busy.sum()))
    hot = busy >= busy.max() * (1 - chance)
    used, size = (each[:, hot].sum(axis=1) for each in (resource.used, resource.size))
    calls *= used.sum() / resource.used.sum()
    expected = parts.expected(design, clients)
    return np.column_stack([used, size, expected, requests, calls, offered - requests, more_calls])


def _resources(design: Design, parts: _Parts, name: str) -> Iterator[_Resource]:
    def places(each: int, owner: str | None) -> Floats:
        """On each node of `owner`, or else in all."""
        seconds = parts.total(owner, "nodes") if owner else parts.of(lambda r: np.diff(r.edges))
        return each * seconds[:, None]

    for kind, (used, size) in _RECORDED.items():
        if parts.has(name, used):
            amounts = parts.by_node(name, used), parts.by_node(name, size)
            busiest = "the busiest nodes of " if amounts[0].shape[1] > 1 else ""
            yield _Resource(name, f"{kind} of {busiest}{name}", *amounts)
    settings = design.versions(name)[-1]
    limited = (r for r in design.routes if r.link.options.pool or holds_messages(design, r.caller))
    for callee in dict.fromkeys(r.link.component for r in limited if r.caller == name):
        routes = [route for route in design.routes if route.link.component == callee]
        if any(route.caller != name for route in routes) or len(design.versions(name)) > 1:
            continue
        # Little's law: a call holds a consumer or a connection at least until its reply is back.
        held, target = parts.by_node(callee, "latency_sum"), design.components[callee]
        pool, *others = {route.link.options.pool for route in routes}
        if isinstance(settings, QueueSettings):
            pulls = isinstance(target, ServerSettings | BalancerSettings)
            consumers = places(settings.consumers, callee if pulls else None)
            yield _Resource(name, f"consumers of {name}", held, consumers)
        elif pool and not others:
            if target.network and len(design.versions(callee)) == 1:
                held += 2 * target.network.average() * parts.by_node(callee, "served")
            connections = places(pool.size, None if name in design.clients else name)
            yield _Resource(name, f"connections from {name} to {callee}", held, connections)


def _first_latency(recordings: Sequence[Recording], scopes: Sequence[str]) -> float:
    """How long nearly all the first calls took at most, which found no queue."""
    p95 = replace(CALLS["served_pN"], share=0.95)
    found = [measure.overall(recordings, scope, p95, range(1)) for scope in scopes]
    return float(np.nan_to_num(found).max())


def _is_clockwork(parts: _Parts, clients: Sequence[str], name: str) -> bool:
    """Whether calls and messages always take the same time, even if nothing is ever idle."""
    timed = [(each, "latency_sum", "served") for each in (*clients, name)]
    timed += [(name, "age_sum", "age_count")] * parts.has(name, "age_sum")
    means = (measure.ratio(parts.total(s, total), parts.total(s, n)) for s, total, n in timed)
    return all(np.ptp(each) <= 1e-6 * each.mean() for each in means)


def _is_throttled(
    design: Design, recordings: Sequence[Recording], name: str, owners: Sequence[str], span: range
) -> bool:
    """Whether it may be full and yet keep up, as something gives it less when it falls behind."""
    before = upstream(design.routes, *owners)
    if any(holds_messages(design, each) for each in before - {name}):
        return True
    # Others' work is not held up by this queue's backlog, so it cannot be scaled with it.
    if before - upstream(design.routes, name) - {*owners}:
        return True
    # A store moves rows with whatever its cores have left.
    if any(run.values(each, "rows_to_move")[span].any() for run in recordings for each in owners):
        return True
    options = [r.link.options for r in design.routes if r.link.component in before]
    sheds = {"full_queue", "shed", "breaker"}
    if any(each.pool or each.propagate_deadline for each in options):
        sheds.add("timeout")
    return any(
        counts[span].any()
        for run in recordings
        for (scope, cause), counts in run.causes.items()
        if cause.reason in sheds and scope.partition(".")[0] in before
    )
