"""What Kubernetes' and Istio's manifests say of the services in the traces."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sim import units
from sim.calibration.source import quote
from sim.calibration.traces.names import component_name
from sim.calibration.traces.visits import Visit
from sim.calibration.traces.workloads import Directory, Elsewhere, main_container
from sim.errors import InputError

Data = dict[str, Any]
_WORKLOADS = ("Deployment", "StatefulSet")
_POLICIES = {
    "ROUND_ROBIN": "round_robin",
    "RANDOM": "random",
    "LEAST_REQUEST": "power_of_choices",  # Envoy compares two hosts.
    "LEAST_CONN": "power_of_choices",
}
_NOT_TRACED = "the traces have no such service"
_RETRY_ON_TIMEOUTS = {"5xx", "gateway-error", "reset", "deadline-exceeded"}


class Fields:
    """A mapping that notes which of its fields are read."""

    def __init__(self, data: Any, path: str = "") -> None:
        self._data: Data = dict(data or {})
        self._path, self._parts = path, dict[str, Fields | None]()

    def __bool__(self) -> bool:
        return bool(self._data)

    def get(self, key: str, default: Any = None) -> Any:
        self._parts.setdefault(key, None)
        return default if self._data.get(key) is None else self._data[key]

    def __getitem__(self, key: str) -> "Fields":
        part = self._parts[key] = self._parts.get(key) or Fields(
            self._data.get(key), f"{self._path}{key}."
        )
        return part

    def unread(self) -> Iterator[str]:
        for key in self._data:
            if key not in self._parts:
                yield f"{self._path}{key}"
            elif part := self._parts[key]:
                yield from part.unread()


class Manifests:
    """`services` are those that the traces show."""

    def __init__(self, objects: list[Any], services: Mapping[str, Sequence[Visit]]) -> None:
        self._directory = Directory({name: e[0].span.origin for name, e in services.items()})
        self._seen = set[tuple[str, str, str]]()
        self.settings: dict[str, Data] = defaultdict(dict)
        """By service."""
        self.calls: dict[str, Data] = defaultdict(dict)
        """The options of every call to a service."""
        self.splits: dict[str, dict[str, float]] = {}
        """The weight of each of a service's subsets."""
        self.versions: dict[str, dict[str, int]] = defaultdict(dict)
        """The replicas of each of a service's versions."""
        self.rollouts: dict[str, Data] = {}
        self.unused: list[str] = []
        readers: dict[str, Callable[[Data, Fields], str | None]] = {
            **dict.fromkeys(_WORKLOADS, self._workload),
            "Service": self._service,
            "HorizontalPodAutoscaler": self._autoscaler,
            "VirtualService": self._virtual_service,
            "DestinationRule": self._destination_rule,
        }
        order = {kind: index for index, kind in enumerate(readers)}
        others: dict[str, int] = defaultdict(int)
        listed = [each for each in objects if isinstance(each, dict)]
        self._directory.settle(self._homes([e for e in listed if e.get("kind") in _WORKLOADS]))
        for each in sorted(listed, key=lambda each: order.get(str(each.get("kind")), 0)):
            kind, title = str(each.get("kind")), "A manifest"
            if kind not in readers:
                others[kind] += 1
                continue
            try:
                title = f"{kind} {quote(str(each['metadata']['name']))}"
                why = self._repeat(kind, each["metadata"])
                why = why or readers[kind](each["metadata"], Fields(each.get("spec")))
            except Elsewhere as error:
                why = str(error)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                problem = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(f"{title} cannot be read: {str(problem).rstrip('.')}.") from None
            self.unused += [f"{title}: {why}"] if why else []
        self.unused += [f"{count} of kind {quote(kind)}" for kind, count in others.items()]

    def _homes(self, workloads: list[Data]) -> list[tuple[str, str]]:
        """Each workload's service and namespace."""
        found = []
        for each in workloads:
            # One that is malformed gets its error when it is read.
            with suppress(AttributeError, LookupError, TypeError, ValueError):
                if service := self._service_of(each["metadata"], Fields(each.get("spec")))[0]:
                    found.append((service, _namespace(each["metadata"])))
        return found

    def _repeat(self, kind: str, metadata: Data) -> str | None:
        if (key := (kind, _namespace(metadata), str(metadata["name"]))) in self._seen:
            return "it is given twice, and the first is used"
        self._seen.add(key)
        return None

    def _find(self, metadata: Data, *names: Any) -> str | None:
        return self._directory.find(_namespace(metadata), *names)

    def _service_of(self, metadata: Data, spec: Fields) -> tuple[str | None, Data]:
        """A workload's, and the container that runs it."""
        about = spec["template"]["metadata"]
        labels = about.get("labels", {})
        names = metadata["name"], labels.get("app"), labels.get("app.kubernetes.io/name")
        containers = spec["template"]["spec"].get("containers", [])
        main = main_container(containers, about.get("annotations", {}), names)
        env = {each.get("name"): each.get("value") for each in main.get("env") or ()}
        return self._find(metadata, env.get("OTEL_SERVICE_NAME"), *names), main

    def _workload(self, metadata: Data, spec: Fields) -> str | None:
        pod, labels = spec["template"]["spec"], spec["template"]["metadata"].get("labels", {})
        service, main = self._service_of(metadata, spec)
        if not service:
            return _NOT_TRACED
        self._directory.alias(service, _namespace(metadata), metadata["name"], labels.get("app"))
        settings, replicas = self.settings[service], units.parse_count(spec.get("replicas", 1))
        if spec.get("replicas") or "nodes" in settings:
            settings["nodes"] = settings.get("nodes", 0) + replicas
        self.versions[service][str(labels.get("version"))] = replicas
        resources = Fields(main.get("resources"))
        given = {key: resources[f"{key}s"].get("cpu") for key in ("request", "limit")}
        if cpu := {key: units.dump_cpu(units.parse_cpu(e)) for key, e in given.items() if e}:
            settings["cpu"] = cpu
        if (grace := pod.get("terminationGracePeriodSeconds")) is not None:
            settings["grace"] = f"{int(grace)}s"
        if probe := Fields(main.get("readinessProbe")):
            if delay := probe.get("initialDelaySeconds"):
                settings["boot"] = f"{int(delay)}s"
            self.calls[service]["health_check"] = {
                "every": f"{int(probe.get('periodSeconds', 10))}s",
                "unhealthy_after": int(probe.get("failureThreshold", 3)),
                "healthy_after": int(probe.get("successThreshold", 1)),
            }
        if spec["strategy"].get("type") == "Recreate":
            self.rollouts[service] = {"batch": "100%"}
        elif spec["strategy"]:
            rolling = spec["strategy"]["rollingUpdate"]
            surge, batch = (rolling.get(key, "25%") for key in ("maxSurge", "maxUnavailable"))
            self.rollouts[service] = {"surge": surge, "batch": batch}
        if len(pod.get("containers", [])) > 1:
            return f"the CPU of its containers other than {quote(str(main.get('name')))}"
        return None

    def _service(self, metadata: Data, spec: Fields) -> str | None:
        """It only gives a workload the name by which Istio knows it."""
        if service := self._find(metadata, metadata["name"], *spec.get("selector", {}).values()):
            self._directory.alias(service, _namespace(metadata), metadata["name"])
        return None if service else _NOT_TRACED

    def _autoscaler(self, metadata: Data, spec: Fields) -> str | None:
        if not (service := self._find(metadata, spec.get("scaleTargetRef", {}).get("name"))):
            return _NOT_TRACED
        metrics = [Fields(each)["resource"] for each in spec.get("metrics", [])]
        on_cpu = (e["target"].get("averageUtilization") for e in metrics if e.get("name") == "cpu")
        target = next(on_cpu, None) if metrics else spec.get("targetCPUUtilizationPercentage", 80)
        if not target:
            return "it does not go by the utilisation of CPU"
        rules = {
            "target": f"{target}%",
            "min": spec.get("minReplicas", 1),
            "max": spec.get("maxReplicas"),
        }
        if (window := spec["behavior"]["scaleDown"].get("stabilizationWindowSeconds")) is not None:
            rules["stabilization"] = f"{int(window)}s"
        self.settings[service]["autoscale"] = rules
        return ", ".join([*spec.unread(), *["its other metrics"] * (len(metrics) > 1)])

    def _virtual_service(self, metadata: Data, spec: Fields) -> str | None:
        rules = [Fields(each, "http.") for each in spec.get("http", [])]
        rule = next((each for each in rules if not each.get("match")), None)
        routes = rule.get("route", []) if rule else []
        hosts = {self._find(metadata, each["destination"]["host"]) for each in routes}
        if not (rule and len(hosts) == 1 and (service := hosts.pop())):
            return "it has no default route to one service of the traces"
        spec.get("hosts"), rule.get("name")
        options, retries = self.calls[service], rule["retries"]
        if timeout := units.parse_duration(rule.get("timeout", "0s")):
            options["deadline"] = units.dump_duration(timeout)
        if each_try := retries.get("perTryTimeout"):
            options["timeout"] = units.dump_duration(units.parse_duration(each_try))
        if attempts := retries.get("attempts"):
            # Istio leaves out the first try. Envoy backs off from 25ms, up to ten times that.
            backoff = {"backoff": "full_jitter", "base": "25ms", "cap": "250ms"}
            options["retry"] = {"attempts": int(attempts) + 1, **backoff}
            on = set(re.split(r"\s*,\s*", retries.get("retryOn", "")))
            if on.isdisjoint(_RETRY_ON_TIMEOUTS):
                options["retry"]["when"] = ["failed"]
        weights = {str(e["destination"].get("subset")): float(e.get("weight", 0)) for e in routes}
        if len(weights := {name: weight for name, weight in weights.items() if weight}) > 1:
            self.splits[service] = {component_name(name): each for name, each in weights.items()}
        return ", ".join([*spec.unread(), *rule.unread(), *["its other routes"] * (len(rules) > 1)])

    def _destination_rule(self, metadata: Data, spec: Fields) -> str | None:
        if not (service := self._find(metadata, spec.get("host"))):
            return _NOT_TRACED
        options, policy = self.calls[service], spec["trafficPolicy"]
        for subset in spec.get("subsets", []):
            version = str((subset.get("labels") or {}).get("version"))
            if version in self.versions[service]:
                self.versions[service][subset["name"]] = self.versions[service][version]
        options["policy"] = _POLICIES.get(policy["loadBalancer"].get("simple"), "power_of_choices")
        http, tcp = policy["connectionPool"]["http"], policy["connectionPool"]["tcp"]
        connections, requests = tcp.get("maxConnections"), http.get("http2MaxRequests")
        if connections and connections < (requests or math.inf):
            pending = http.get("http1MaxPendingRequests")
            options["pool"] = {"size": connections} | ({"queue": pending} if pending else {})
        elif requests:
            options["pool"] = {"size": requests, "queue": 0}
        if outliers := policy["outlierDetection"]:
            failures = outliers.get("consecutive5xxErrors", outliers.get("consecutiveErrors", 5))
            options["ejection"] = failures and {
                "failures": failures,
                "for": units.dump_duration(
                    units.parse_duration(outliers.get("baseEjectionTime", "30s"))
                ),
                "max_share": f"{outliers.get('maxEjectionPercent') or 10}%",
                "panic_threshold": f"{outliers.get('minHealthPercent', 0)}%",
                "success_rate": False,
                "always_one": False,
            }
        self.calls[service] = {name: each for name, each in options.items() if each}
        return ", ".join(spec.unread())


def _namespace(metadata: Data) -> str:
    return str(metadata.get("namespace") or "default")
