"""Puts a scenario together, and notes each figure that it had to assume."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from statistics import median
from typing import Any

import numpy as np

from sim import units
from sim.calibration.measured import Floats, rounded
from sim.calibration.traces import assumptions, names
from sim.calibration.traces.assumptions import Assumption
from sim.calibration.traces.demand import Demands, Known
from sim.calibration.traces.durations import spelt, written
from sim.calibration.traces.failures import CHANCE, Failures
from sim.calibration.traces.manifests import Data, Manifests
from sim.calibration.traces.shapes import Shapes, Step, as_one, one_of, percentages
from sim.calibration.traces.system import System
from sim.calibration.traces.visits import Target

AMPLE_CORES = 64
"""Of a store, whose capacity its callers' spans cannot show."""
_NEGLIGIBLE = 0.01
"""Of a request's mean latency, for all the calls of one kind that it makes."""
_REQUESTS = 3000
"""In a run, for a fair p99."""


class Draft:
    """`stated` are the user's settings by path, and `use` the cores that each service used."""

    def __init__(
        self,
        system: System,
        manifests: Manifests,
        stated: Mapping[str, Any],
        use: Mapping[str, float],
    ) -> None:
        self._system, self._manifests, self._stated = system, manifests, stated
        latencies = np.array(
            [(v.end - v.start) / 1e6 for v in system.requests if not v.span.failed]
        )
        self._latencies = latencies if latencies.size else np.ones(1)
        self._entries = Counter(each.service for each in system.requests)
        taken = [*system.visits, *system.stores, *system.outside, *system.queues]
        busiest_first = enumerate(name for name, _ in self._entries.most_common())
        wanted = {name: f"{name}-users" if index else "users" for index, name in busiest_first}
        self._clients = names.distinct(wanted, taken)
        self.sampled = self._sampled()
        self._known = {name: self._known_of(name, use.get(name)) for name in system.visits}
        self._demands = Demands(system, self._known, self.sampled)
        self.assumptions: list[Assumption] = []
        self.notes = list(system.notes)
        self._loops = self._calls_back()
        self._surplus: dict[Target, Step] = {}
        self._options = self._call_options()
        self._failures = {
            name: Failures(system, name, self._ignored_by(name))
            for name in (*system.visits, *sorted(system.stores | system.outside))
        }
        self._failure = names.distinct({0: "failure"}, [*taken, *self._clients.values()])[0]
        """A component that always fails, since no step does."""
        self._failing = [name for name, each in self._failures.items() if each.are_steps]
        stores = {name: self._store(name) for name in sorted(system.stores)}
        components = dict(each for name in system.visits for each in self._service(name))
        components |= {name: self._outside(name) for name in sorted(system.outside)}
        components |= stores | {name: self._queue(name) for name in system.queues}
        if self._failing:
            components[self._failure] = {"type": "app", "endpoints": {"fail": [{"wait": "0ms"}]}}
            self.assumptions.append(assumptions.of_failure(self._failure, self._failing))
        for name, each in self._failures.items():
            if each.share:
                self.assumptions.append(assumptions.of_errors(name, each.share, each.seconds))
        self.assumptions += assumptions.of_hosts(self._demands.of)
        self.data = self._whole(components)
        self.assumptions.sort(key=lambda each: -each.weight)

    @property
    def traced_nodes(self) -> dict[str, int]:
        """Of each service, while it was traced."""
        return {name: demand.nodes for name, demand in self._demands.of.items()}

    @property
    def throttled(self) -> list[str]:
        """The services whose CPU is known only roughly, from their stops."""
        return [name for name, demand in self._demands.of.items() if demand.is_throttled]

    def scale_cpu(self, service: str, factor: float) -> None:
        def scaled(value: Any, is_cpu: bool = False) -> Any:
            if isinstance(value, dict):
                return {key: scaled(each, is_cpu or key == "cpu") for key, each in value.items()}
            if isinstance(value, list):
                return list(map(scaled, value))
            return spelt(factor * units.parse_duration(value)) if is_cpu else value

        for component in self._subsets(service).values():
            settings = self.data["components"][component]
            settings["endpoints"] = {e: scaled(steps) for e, steps in settings["endpoints"].items()}

    def _given(self, service: str, *path: str) -> Any:
        """By the user, at any depth, or else by a manifest."""
        for depth in range(len(path), 0, -1):
            with suppress(KeyError, TypeError):
                value = self._stated[".".join((service, *path[:depth]))]
                return value[path[-1]] if depth < len(path) and value else value
        value = self._manifests.settings[service].get(path[0])
        return value.get(path[1]) if value and path[1:] else value

    def _known_of(self, name: str, use: float | None) -> Known:
        nodes, cores = (
            e and units.parse_count(e) for e in (self._given(name, k) for k in ("nodes", "cores"))
        )
        limit = self._given(name, "cpu", "limit")
        return Known(nodes, cores, limit and units.parse_cpu(limit), use)

    def _sampled(self) -> float:
        for service, client in self._clients.items():
            with suppress(KeyError, ValueError):
                rate = units.parse_rate(self._stated[f"{client}.rate"])
                seen, expected = self._entries[service], rate * self._system.duration
                return seen / expected if seen < expected - CHANCE * math.sqrt(expected) else 1.0
        return self._system.sampled

    def _written(self, seconds: Floats, calls: int) -> Any:
        each_request = max(1.0, calls / len(self._system.requests))
        return written(seconds, _NEGLIGIBLE * float(self._latencies.mean()) / each_request)

    def _service(self, name: str) -> Iterator[tuple[str, Data]]:
        demand, known = self._demands.of[name], self._known[name]
        settings: Data = {"type": "app", "scheduling": "shared"}
        settings |= {"nodes": demand.nodes} | self._manifests.settings[name]
        if scaler := settings.get("autoscale"):
            settings["nodes"] = max(scaler["min"], min(scaler["max"] or math.inf, demand.nodes))
        requested = units.parse_cpu(self._given(name, "cpu", "request") or 0)
        if not known.limit or demand.cores.count > math.ceil(known.limit):
            settings["cores"] = max(demand.cores.count, math.ceil(requested))
        if not demand.is_mixed and (workers := demand.contention.workers()):
            settings["max_concurrent"] = workers
        overhead = self._demands.overhead(name)
        if overhead.seconds.any():
            settings["network"] = self._written(overhead.seconds / 2, 2 * len(demand.cpu))
        by_endpoint: dict[str, list[int]] = defaultdict(list)
        for index, visit in enumerate(self._system.visits[name]):
            by_endpoint[visit.endpoint].append(index)
        settings["endpoints"] = {
            e: self._endpoint(name, by_endpoint[e]) for e in sorted(by_endpoint)
        }
        self.assumptions += assumptions.of_service(name, demand, known, overhead, settings)
        versions, subsets = self._manifests.versions[name], self._subsets(name)
        for subset, component in subsets.items():
            yield component, settings | ({"nodes": versions[subset]} if subset in versions else {})
            if len(subsets) > 1 and component != name:
                self.assumptions.append(assumptions.of_subset(name, component))

    def _subsets(self, service: str) -> dict[str, str]:
        """The component of each. The first keeps the service's name."""
        subsets = enumerate(self._manifests.splits.get(service, [""]))
        return {subset: f"{service}-{subset}" if index else service for index, subset in subsets}

    def _endpoint(self, service: str, indexes: list[int]) -> list[Step]:
        """Visits that it failed itself may have stopped part-way, and so have their own steps."""
        failures, cpu = self._failures[service], self._demands.of[service].cpu
        served, failed = failures.split(indexes)
        pages, lost = self._pages(service, served), self._pages(service, failed)
        if failures.are_steps:
            fail = {"call": f"{self._failure}.fail"}
            return _either(pages + [([*steps, fail], count) for steps, count in lost])
        visits = self._system.visits[service]
        calls = [sum(len(visits[i].calls) for i in rows) for rows in (failed, served)]
        if (
            cpu[failed].sum() <= _NEGLIGIBLE * cpu[served].sum()
            and calls[0] <= _NEGLIGIBLE * calls[1]
        ):
            return _either(pages)
        # An event fails a call before it does any work, so served ones set that work going.
        work: Step = {"parallel": [as_one(_either(lost))], "wait_for": "none"}
        work["probability"] = _percent(min(1.0, len(failed) / max(1, len(served))))
        return [*_either(pages), work]

    def _pages(self, service: str, indexes: list[int]) -> list[tuple[list[Step], int]]:
        if not indexes:
            return []
        demand, visits = self._demands.of[service], self._system.visits[service]
        rows = np.array(indexes)
        caller = Target("call", service, visits[rows[0]].endpoint)
        shapes = Shapes([visits[i] for i in rows], lambda target: self._steps(caller, target))
        pages = []
        for page in shapes.pages():
            cpu, wait = demand.cpu[rows[page.visits]], demand.wait[rows[page.visits]]
            own = [{"cpu": self._written(cpu, len(cpu))}]
            if wait.mean() > _NEGLIGIBLE * cpu.mean() + 1e-5:
                own.append({"wait": self._written(wait, len(wait))})
            pages.append((own + page.steps, len(page.visits)))
        return pages

    def _steps(self, caller: Target, target: Target) -> list[Step]:
        verb, callee, endpoint = target
        options = self._options.get((caller.component, callee), {})
        if (caller, target) in self._loops:
            return []
        if verb in ("read", "write"):
            return [{verb: callee} | options, *filter(None, [self._surplus.get(target)])]
        if callee not in self._manifests.splits:
            return [{"call": f"{callee}.{endpoint}"} | options]
        weights, subsets = self._manifests.splits[callee], self._subsets(callee).items()
        return [one_of([([{"call": f"{c}.{endpoint}"} | options], weights[s]) for s, c in subsets])]

    def _calls_back(self) -> set[tuple[Target, Target]]:
        """Calls that close a cycle, which a scenario cannot have."""
        graph: dict[Target, dict[Target, None]] = defaultdict(dict)
        for visits in self._system.visits.values():
            for visit in visits:
                for call in visit.calls:
                    graph[Target("call", visit.service, visit.endpoint)][call.targets[0]] = None
        graph |= {
            Target("publish", q, "publish"): {to: None} for q, to in self._system.queues.items()
        }
        dropped = set[tuple[Target, Target]]()
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return dropped
            except CycleError as error:
                edges = zip(error.args[1][1:], error.args[1], strict=False)
                caller, callee = next(each for each in edges if each[0].verb == "call")
            del graph[caller][callee]
            dropped.add((caller, callee))
            self.notes.append(
                f"Left out the calls from {caller.component}.{caller.endpoint} to"
                f" {callee.component}.{callee.endpoint}: they lead back to it."
            )

    def _call_options(self) -> dict[tuple[str, str], Data]:
        """Retries and ignored failures that the traces show, and what the manifests ask for."""
        found: dict[tuple[str, str], Data] = defaultdict(dict)
        ignored: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)
        for service, visits in self._system.visits.items():
            for visit, call in ((each, call) for each in visits for call in each.calls):
                options = found[edge := (service, call.targets[0].component)]
                if call.attempts > options.get("retry", {}).get("attempts", 1):
                    options["retry"] = {"attempts": call.attempts}
                if call.failed:
                    ignored[edge][not visit.span.failed] += 1
        for edge, options in found.items():
            if "retry" in options and (pause := median(self._system.backoffs[edge]) / 1e6) > 1e-3:
                options["retry"] |= {"backoff": "constant", "base": spelt(pause, 2)}
            if ignored[edge][True] > ignored[edge][False]:
                options["fallback"] = "ignore"
            demand = self._demands.of[edge[0]]
            if size := demand.contention.pools.sizes.get(edge[1]):
                options["pool"] = {"size": size * demand.processes}
            options |= self._of_calls_to(edge[1])
        return found

    def _ignored_by(self, service: str) -> set[str]:
        edges = (edge for edge, options in self._options.items() if "fallback" in options)
        return {callee for caller, callee in edges if caller == service}

    def _of_calls_to(self, callee: str) -> Data:
        """With one node, a health check has nothing to choose."""
        settings, options = self._manifests.settings[callee], self._manifests.calls[callee]
        nodes = self._demands.of[callee].nodes if callee in self._demands.of else 1
        has_choice = max(nodes, settings.get("nodes", 1)) > 1 or "autoscale" in settings
        return {key: e for key, e in options.items() if has_choice or key != "health_check"}

    def _store(self, name: str) -> Data:
        """It takes as long as its quick queries. A slower one waits for the rest in its caller."""
        overhead, settings = self._demands.overhead(name), dict[str, Any](type="store")
        by_query: dict[Target, list[float]] = defaultdict(list)
        for (_, call), seconds in zip(overhead.calls, overhead.seconds, strict=True):
            by_query[call.targets[0]].append(seconds)
        for verb in ("read", "write"):
            queries = {t: np.array(each) for t, each in by_query.items() if t.verb == verb}
            least = min((each.mean() for each in queries.values()), default=0.0)
            margin = least / 2 + _NEGLIGIBLE * self._latencies.mean()
            if quick := [each for each in queries.values() if each.mean() <= least + margin]:
                settings[verb] = self._written(usual := np.concatenate(quick), len(usual))
                for target, each in queries.items():
                    if each.mean() > least + margin:
                        more = each * (1 - usual.mean() / each.mean())
                        self._surplus[target] = {"wait": self._written(more, len(more))}
        rate = len(self._system.calls_to(name)) / self._system.duration / self.sampled
        busy = rate * float(overhead.seconds.mean()) if overhead.calls else 0.0
        self.assumptions.append(assumptions.of_store(name, busy))
        return settings | {"cores": max(AMPLE_CORES, math.ceil(10 * busy))}

    def _outside(self, name: str) -> Data:
        overhead = self._demands.overhead(name)
        waits = {call.targets[0].endpoint: list[float]() for _, call in self._system.calls_to(name)}
        for (_, call), seconds in zip(overhead.calls, overhead.seconds, strict=True):
            waits[call.targets[0].endpoint].append(seconds)
        steps = {
            e: [{"wait": self._written(np.array(w or [0.0]), len(w))}] for e, w in waits.items()
        }
        self.assumptions.append(assumptions.of_outside(name))
        return {"type": "app", "endpoints": steps}

    def _queue(self, name: str) -> Data:
        _, service, endpoint = self._system.queues[name]
        machines = self._demands.of[service].contention.machines.values()
        consumers = 1 + max(int(each.open.before(each.starts).max()) for each in machines)
        consumers = round(consumers / self.sampled)
        settings: Data = {"type": "queue", "to": f"{service}.{endpoint}", "consumers": consumers}
        if (seconds := self._demands.overhead(name).seconds).any():
            settings["network"] = self._written(seconds / 2, len(seconds))
        self.assumptions.append(assumptions.of_queue(name, consumers))
        return settings

    def _whole(self, components: Data) -> Data:
        system, clients = self._system, dict[str, Data]()
        for service, client in self._clients.items():
            mix = Counter(each.endpoint for each in system.requests if each.service == service)
            rate = mix.total() / system.duration / self.sampled
            clients[client] = {"to": service, "rate": units.dump_rate(rounded(rate))}
            clients[client] |= {"mix": percentages(dict(mix.most_common()))}
            clients[client] |= self._of_calls_to(service)
        rate = len(system.requests) / system.duration / self.sampled
        if self.sampled == 1 and not any(f"{each}.rate" in self._stated for each in clients):
            first = next(iter(clients))
            self.assumptions.append(assumptions.of_rate(first, clients[first]["rate"]))
        elif self.sampled < 1:
            self.notes.append(f"The traces are taken to hold {self.sampled:.2%} of the requests.")
        served = 1 - sum(each.span.failed for each in system.requests) / len(system.requests)
        limit = spelt(2 * float(np.quantile(self._latencies, 0.99)), 1)
        floor = min(99.9, math.floor(1000 * (1 - 2 * (1 - served))) / 10)
        rollouts = {
            f"roll-out-{name}": {
                "events": [*self._errors(), {"at": "10s", "restart": name, **terms}]
            }
            for name, terms in self._manifests.rollouts.items()
        }
        percentile = "p99" if served > 0.998 else "served_p99"
        data = {
            "duration": f"{max(30, min(600, 10 * math.ceil(_REQUESTS / rate / 10)))}s",
            "clients": clients,
            "components": components,
            "events": list(self._errors()),
            "slos": [f"{percentile} < {limit}", f"availability >= {max(0, floor):g}%"],
            "variants": rollouts,
        }
        return {key: value for key, value in data.items() if value}

    def _errors(self) -> Iterator[Data]:
        """Those that began at each component, and were not passed on from its own calls."""
        for name, failures in self._failures.items():
            if failures.share:
                yield {"at": "0s", "errors": name, "share": _percent(failures.share)}
        if self._failing:
            yield {"at": "0s", "errors": self._failure, "share": "100%"}


def _either(pages: list[tuple[list[Step], int]]) -> list[Step]:
    return [one_of(pages)] if len(pages) > 1 else [step for steps, _ in pages for step in steps]


def _percent(share: float) -> str:
    return f"{rounded(100 * share, 2):g}%"
