"""Plays a real system's requests through a scenario, and compares the two."""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import numpy as np

from sim.calibration.source import FilePath
from sim.calibration.traces.reading import read_inputs
from sim.calibration.traces.system import System, without_collector
from sim.calibration.traces.visits import Visit
from sim.experiments.jobs import Job
from sim.experiments.matching import Flows, Matching
from sim.experiments.study import Options, Source, Study, share_option
from sim.recording.histogram import tally
from sim.recording.recording import Recording
from sim.results.verification import ALL, PERCENTILES, Simulated, Traced, Verification
from sim.scenario.calls import split_target
from sim.scenario.design import Design
from sim.scenario.wiring import RESERVED

_CALLS, _MOST_RUNS = 400_000, 20
"""Runs are added until they have made about so many calls between them."""


def verify(
    scenario: Source,
    traces: FilePath | Iterable[FilePath],
    variant: str = "base",
    *,
    tolerance: float | str = 0.2,
    sampled: float | str | None = None,
    **options: Unpack[Options],
) -> Verification:
    """`sampled` is the share of all requests that the traces hold, if they do not say."""
    within = share_option("tolerance", tolerance)
    with Study(scenario, **options) as study:
        study.candidate(variant)  # A mistake in the file shows before the traces are read.
        with without_collector():
            system = System(read_inputs(traces), RESERVED)
        share = system.sampled if sampled is None else share_option("sampled", sampled)
        return play(study, variant, system, share, within)


def play(
    study: Study,
    variant: str,
    system: System,
    sampled: float,
    tolerance: float,
    most_calls: float = math.inf,
) -> Verification:
    """Only the first requests are played, if all would take over `most_calls`."""
    design = study.candidate(variant).design
    each = sum(len(v.calls) + 1 for vs in system.visits.values() for v in vs) / len(system.requests)
    count = int(min(len(system.requests), max(1000, most_calls / each)))
    requests, times = system.requests[:count], system.arrivals[:count]
    duration = float(times[-1]) + system.duration / len(system.requests)
    matching = Matching(design, system, requests)
    flows = matching.flows
    found = Verification(count, tolerance, notes=[*system.notes, *matching.notes])
    if not any(flows.values()):
        _compare_endpoints(found, requests, flows, [], 0.0)
        found.unmatched = matching.unplayable()
        return found
    # Sampled requests are too few to load a system, so they stand for its rate and its mix.
    length = (
        duration
        if sampled == 1
        else max(10.0, min(duration, _CALLS / 2 / each / count * sampled * duration))
    )
    with TemporaryDirectory() as folder:
        changes: dict[str, Any] = {"duration": f"{length:.6f}s", "warmup": "0s", "load_factor": 1}
        standing = [each.to_data(defaults=False) for each in design.standing_events()]
        changes |= {"slos": [], "alerts": [], "resolution": None, "events": standing}
        for name, client in design.clients.items():
            played = [
                (t, f[1])
                for t, v in zip(times, requests, strict=True)
                if (f := flows[v.service, v.endpoint]) and f[0] == name
            ]
            load = _load(played, Path(folder, f"{len(changes)}.csv"), sampled, duration)
            kept = client.to_data(defaults=False) | {"to": split_target(client.to)[0]}
            kept |= {"sessions": client.population} if client.population else {}
            others = ("rate", "users", "think", "requests", "arrivals", "replay", "mix")
            changes[name] = (
                {k: v for k, v in kept.items() if k not in others} | load if played else None
            )
        if len(changes["events"]) < len(design.events):
            found.notes.append("Left out the scenario's events, but for those that last from 0s.")
        replayed = study.candidate(variant, changes).design
        wanted = math.ceil(_CALLS / (each * count / sampled * length / duration))
        runs = study.fixed_runs or max(2, min(_MOST_RUNS, wanted))
        recordings = study.runner.record([Job(replayed, run) for run in range(runs)])
    if stopped := next((run.overload for run in recordings if run.overload), None):
        found.notes.append(f"The scenario was overloaded at {stopped.queue}, and stopped.")
    scale = sampled * duration / length / runs
    _compare_endpoints(found, requests, flows, recordings, scale)
    _compare_services(found, system, requests[-1].start, replayed, matching, recordings, scale)
    return found


def _load(
    played: Sequence[tuple[float, str]], log: Path, sampled: float, duration: float
) -> dict[str, Any]:
    mix = Counter(endpoint for _, endpoint in played)
    if sampled < 1:
        shares = {endpoint: count / len(played) for endpoint, count in mix.items()}
        return {"rate": f"{len(played) / duration / sampled:.9g}/s", "mix": shares}
    with log.open("w", encoding="utf-8", newline="") as file:
        rows = ((f"{time:.6f}", endpoint) for time, endpoint in played)
        csv.writer(file).writerows([("time_s", "endpoint"), *rows])
    return {"replay": {"file": str(log), "routes": {name: name for name in mix}}}


def _simulated(
    recordings: Sequence[Recording], scopes: Iterable[str], scale: float, plus: float = 0.0
) -> Simulated:
    scopes, first = list(scopes), recordings[0]
    histograms = [h for run in recordings for s in scopes for h in run.histograms_of(s, "latency")]
    offered, served, seconds = (
        sum(float(run.values(scope, series).sum()) for run in recordings for scope in scopes)
        for series in ("offered", "served", "latency_sum")
    )
    times = tally(first.scale, histograms, range(len(first.edges) - 1))
    mean = seconds / served + plus if served else math.nan
    by_run = np.array([_figures(run, scopes) for run in recordings])
    spreads = dict(
        zip(["mean", *PERCENTILES], np.nan_to_num(by_run.std(axis=0)).tolist(), strict=True)
    )
    return Simulated(times, mean, offered * scale, served / offered if offered else 0.0, spreads)


def _figures(run: Recording, scopes: list[str]) -> list[float]:
    histograms = [each for scope in scopes for each in run.histograms_of(scope, "latency")]
    times = tally(run.scale, histograms, range(len(run.edges) - 1))
    seconds = sum(float(run.values(scope, "latency_sum").sum()) for scope in scopes)
    return [seconds / max(1, times.count), *map(times.percentile, PERCENTILES.values())]


def _traced(calls: Sequence[tuple[int, int, bool]]) -> Traced:
    served = [end - start for start, end, failed in calls if not failed]
    return Traced(np.array(served) / 1e6, len(calls))


def _compare_endpoints(
    found: Verification,
    requests: Sequence[Visit],
    flows: Flows,
    recordings: Sequence[Recording],
    scale: float,
) -> None:
    groups: dict[tuple[str, str | None], list[tuple[int, int, bool]]] = defaultdict(list)
    for visit in requests:
        flow = flows[visit.service, visit.endpoint]
        call = (visit.start, visit.end, visit.span.failed)
        if flow:
            groups[ALL, ""].append(call)
        label = f"{visit.service}.{flow[1] if flow else visit.endpoint}"
        groups[label, flow and ".".join(flow)].append(call)
    for (label, scope), calls in sorted(groups.items(), key=lambda item: -len(item[1])):
        if len(groups) > 2 or label == ALL or scope is None:
            simulated = None if scope is None else _simulated(recordings, [scope], scale)
            found.add_endpoint(label, _traced(calls), simulated)


def _compare_services(
    found: Verification,
    system: System,
    until: int,
    design: Design,
    matching: Matching,
    recordings: Sequence[Recording],
    scale: float,
) -> None:
    """As its callers saw each, with the network to it."""
    owners = matching.owners
    services, calls = {}, defaultdict[tuple[str, str], list[float]](lambda: [0.0, 0.0])
    lone: dict[str, tuple[float, float]] = {}
    for name in matching.traced:
        made = [(v, c) for v, c in system.calls_to(name) if v.start <= until]
        direct = [v for v in system.visits.get(name, ()) if v.start <= until]
        direct = [v for v in direct if v.is_request or v.span.kind == "consumer"]
        seen = [(c.start, c.end, c.failed) for _, c in made]
        seen += [(v.start, v.end, v.span.failed) for v in direct]
        if not (parts := [each for each, owner in owners.items() if owner == name]):
            lone[name] = len(seen), 0.0
            continue
        network = design.components[parts[0]].network
        model = _simulated(recordings, parts, scale, 2 * network.average() if network else 0.0)
        services[name] = _traced(seen), model
        for caller, count in Counter(visit.service for visit, _ in made).items():
            calls[caller, name][0] += count
    for run in recordings:
        for (caller, callee), attempts in run.traffic.items():
            to = matching.behind(callee)
            if caller in owners and to and caller not in system.queues:
                calls[owners[caller], to][1] += float(attempts.sum()) * scale
    found.add_services(services, {edge: (real, model) for edge, (real, model) in calls.items()})
    for name in matching.untraced:
        if offered := sum(float(run.values(name, "offered").sum()) for run in recordings):
            lone[name] = 0.0, offered * scale
    found.add_unmatched(lone)
