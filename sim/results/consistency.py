"""What in a design can make data wrong: old values, and writes that are lost or repeated."""

from collections.abc import Iterator, Sequence

from sim.components.cache.settings import CacheSettings
from sim.components.store.replication import Primary
from sim.components.store.settings import DataSettings, StoreSettings
from sim.recording.recording import Recording
from sim.results.reach import upstream
from sim.results.wording import either
from sim.scenario import Slo
from sim.scenario.design import Design, Route
from sim.scenario.handlers import CHECKED
from sim.units import format_duration

_OLD_READS = ("stale_reads", "own_writes_missed", "backward_reads")


def describe_incorrect(slo: Slo, design: Design, recordings: Sequence[Recording]) -> str:
    """Names what, on the requests' way, can cause this violation. Empty if nothing is known to."""
    series = slo.metric.series
    routes = [r for r in design.routes if slo.scope.partition(".")[0] in ("", r.client)]
    if not _happened(recordings, slo.scope, series):
        return ""
    if slo.metric.per == CHECKED:
        name = slo.name.rpartition(".")[2]
        cases = [run.evidence[name][0] for run in recordings if name in run.evidence]
        return f"The first of {name}: {cases[0]}." if cases else ""
    reached = list(dict.fromkeys(route.link.component for route in routes))
    if series in _OLD_READS:
        opening = "Old values {}come from"
        found = [text for name in reached for text in _old_values(design, recordings, name)]
    elif series in ("lost_writes", "discarded_writes"):
        opening = "Acknowledged writes {}get lost in"
        ways = _losses if series == "lost_writes" else _failover
        found = [text for name in reached for text in ways(design, recordings, name)]
    elif series in ("duplicate_writes", "reordered_writes"):
        return _repeats(design, recordings, routes)
    else:
        return ""
    sure = len(found) == 1
    return f"{opening.format('' if sure else 'can ')} {'; or '.join(found)}." if found else ""


def _happened(recordings: Sequence[Recording], scope: str, series: str) -> bool:
    return any(run.values(scope, series).any() for run in recordings)


def _old_values(design: Design, recordings: Sequence[Recording], name: str) -> Iterator[str]:
    settings = design.components[name]
    if isinstance(settings, CacheSettings) and _happened(recordings, name, "hits"):
        writes = any(r.link.component == name and r.endpoint == "write" for r in design.routes)
        if settings.local:
            yield f"{name}, where a write reaches only its own node's copy"
        elif not writes:
            yield f"{name}, which writes do not pass through"
        elif settings.leases or settings.writes != "invalidate":
            yield f"the entries of {name}"
        else:
            yield f"{name}, where a miss that races a write can keep the value from before it"
    if isinstance(settings, StoreSettings):
        copies = settings.replication.factor
        reads, writes_ = (
            n or copies // 2 + 1 for n in (settings.replication.r, settings.replication.w)
        )
        if reads + writes_ <= copies:
            yield (
                f"{name}, where reads of {reads} and writes of {writes_} in {copies} copies "
                "need not overlap"
            )
        yield from _failover(design, recordings, name)
    reads_copies = any(
        getattr(each, "read_from", None) != Primary() for each in design.versions(name)
    )
    if isinstance(settings, DataSettings) and reads_copies:
        lags = [run.tally(name, "lag", range(len(run.edges) - 1)) for run in recordings]
        if longest := max((lag.percentile(1, None) for lag in lags if lag.count), default=0):
            yield f"the replicas of {name}, which lag by up to {format_duration(longest)}"


def _failover(design: Design, recordings: Sequence[Recording], name: str) -> Iterator[str]:
    settings = design.components[name]
    lags = isinstance(settings, StoreSettings) and settings.replication.mode == "async"
    if lags and _happened(recordings, name, "failovers"):
        yield f"the failover of {name}, whose primary acknowledges a write before a replica has it"


def _losses(design: Design, recordings: Sequence[Recording], name: str) -> Iterator[str]:
    settings = design.components[name]
    if isinstance(settings, CacheSettings) and settings.writes == "write_behind":
        yield f"{name}, which acknowledges a write before it sends it on"
    yield from _failover(design, recordings, name)


def _repeats(design: Design, recordings: Sequence[Recording], routes: Sequence[Route]) -> str:
    stores = {
        route.link.component: settings
        for route in routes
        if isinstance(settings := design.components[route.link.component], DataSettings)
        and route.endpoint == "write"
    }
    toward_stores = upstream(routes, *stores)
    senders = [
        f"the {kind} of {route.caller}"
        for route in routes
        if route.link.component in toward_stores
        for kind, happens in (
            ("retries", route.link.options.retry),
            ("hedges", route.link.options.hedge),
            ("redeliveries", _happened(recordings, route.caller, "redeliveries")),
        )
        if happens
    ]
    logs = [
        f"{name} remembers a write for {format_duration(each.idempotency.keep)}"
        if each.idempotency
        else f"{name} has no idempotency log"
        for name, each in stores.items()
    ]
    if not (senders and logs):
        return ""
    return f"Writes come again with {either(senders)}, and {' and '.join(logs)}."
