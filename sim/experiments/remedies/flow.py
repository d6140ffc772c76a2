"""Remedies that change which calls are made, when, and to which node."""

import math
from typing import Any

from sim.components.app.settings import AppSettings, ServerSettings
from sim.components.balancer.settings import BalancerSettings
from sim.components.queue.settings import QueueSettings
from sim.experiments.remedies.symptoms import Remedies, Remedy, Symptoms
from sim.results.reach import downstream
from sim.scenario.calls import split_target
from sim.scenario.steps import CallStep, Cpu, Step, Wait
from sim.units import dump_cost, dump_duration, dump_rate, format_value


def _round(value: float) -> float:
    return float(f"{value:.2g}")


def calm_retries(seen: Symptoms) -> Remedies:
    for name in seen.design.components:
        calls = [c for c in seen.calls_to(name) if (r := c.link.options.retry) and not r.budget]
        if calls and (attempts := seen.peak(f"{name}.attempts_per_request")) > 1.2:
            yield Remedy(
                f"a retry budget for calls to {name}",
                f"retries multiply the calls to {name} by {attempts:.1f}",
                {call.option("retry.budget"): {"tokens": 10, "ratio": 0.1} for call in calls},
            )


def shed_load(seen: Symptoms) -> Remedies:
    patience = min((c.timeout or c.deadline or math.inf) for c in seen.design.clients.values())
    if not (seen.value("timed_out") and math.isfinite(patience)):
        return
    for name in seen.strained[:1]:
        settings, work = seen.design.components[name], seen.service_time(name)
        queue = getattr(settings, "queue", None)
        limit = max(1, round(_round(patience / 2 * getattr(settings, "cores", 1) / (work or 1))))
        if queue and work and (queue.limit is None or queue.limit > limit):
            symptom = f"{name} works on requests whose callers have given up"
            yield Remedy(f"a queue limit at {name}", symptom, {f"{name}.queue.limit": limit})


def limit_abusers(seen: Symptoms) -> Remedies:
    """Looks for one group whose users each ask for far more than anyone else's."""
    clients = seen.design.clients
    rates = {n: seen.peak(f"{n}.offered", 1) / max(c.population, 1) for n, c in clients.items()}
    abuser = max(rates, key=rates.__getitem__)
    fair = math.ceil(_round(max([5, *(2 * r for name, r in rates.items() if name != abuser)])))
    harmful = seen.strained or seen.value("rejected")
    if len(clients) == 1 or not harmful or rates[abuser] < 1.5 * fair:
        return
    entry = split_target(clients[abuser].to)[0]
    symptom = f"a user of {abuser} sends {format_value(rates[abuser], 'per_second')}"
    note = f"Callers can be told apart by API key, and {abuser} may be turned away."
    single = {
        f"{name}.sessions": 1
        for name, each in clients.items()
        if not (each.population or each.api_keys or each.replay)
    }
    if (present := seen.design.components[entry].rate_limit) and present.per != "api_key":
        changes = {f"{entry}.rate_limit.per": "api_key", **single}
        yield Remedy(f"count the limit at {entry} by API key", symptom, changes, note)
    bucket = {"rate": dump_rate(fair), "burst": 2 * fair, "per": "api_key"}
    limited = {f"{entry}.rate_limit": bucket, **single}
    yield Remedy(f"a rate limit at {entry}", symptom, limited, note)


def defer_work(seen: Symptoms) -> Remedies:
    """Moves an endpoint's last step behind a queue, if it is the heavy one."""
    for name, app in seen.of_type(AppSettings):
        for endpoint, steps in app.endpoints.items():
            if len(steps) > 1 and (moved := _deferred(seen, name, app, endpoint, steps)):
                yield Remedy(
                    f"queue the last step of {name}.{endpoint}",
                    f"slow requests wait for the last step of {name}.{endpoint}",
                    moved,
                    "The reply does not need that step, which is safe to repeat. A queue is free.",
                )


def _deferred(
    seen: Symptoms, name: str, app: AppSettings, endpoint: str, steps: list[Step]
) -> dict[str, Any] | None:
    def length(step: Step) -> float:
        time = step.cpu if isinstance(step, Cpu) else step.wait if isinstance(step, Wait) else None
        return seen.demand.average(time) * step.probability * step.times if time else 0

    last, path = steps[-1], f"{name}.endpoints.{endpoint}.{len(steps) - 1}"
    queue = seen.unused_name(f"{name}_jobs")
    if isinstance(last, CallStep) and last.kind != "read":
        target, action = last.target()
        callee = seen.design.components[target]
        writes = callee.operation(action or "", seen.design) == "write"
        waited = seen.time_share(target, "queue", "service", "pool", "wait", "lock") > 0.5
        if not waited or not (writes or isinstance(callee, AppSettings)):
            return None
        to = f"{target}.{action}" if action else target
        idle = [n for n, q in seen.of_type(QueueSettings) if q.to == to]
        new = {"type": "queue", "to": to, "consumers": 2 * getattr(callee, "cores", 1)}
        kept = last.to_data(defaults=False)
        step = {k: kept[k] for k in ("name", "key", "probability", "times") if k in kept}
        step["call"] = f"{idle[0] if idle else queue}.publish"
        return {path: step} if idle else {queue: new, path: step}
    heavy = length(last) > max(0.05, 5 * sum(map(length, steps[:-1])))
    if not heavy or seen.time_share(name, "queue", "service", "pool", "wait") < 0.5:
        return None
    workers = seen.unused_name(f"{name}_workers")
    fleet = {"type": "app", "nodes": app.nodes, "cores": app.cores}
    fleet |= {"cost": dump_cost(app.cost)} if app.cost else {}
    busy = seen.peak(f"{name}.offered") * length(last) / app.nodes
    consumers = app.cores if isinstance(last, Cpu) else math.ceil(1.5 * busy)
    return {
        workers: fleet | {"endpoints": {"work": [last.to_data(defaults=False)]}},
        queue: {"type": "queue", "to": workers, "consumers": consumers},
        path: {"call": f"{queue}.publish"},
    }


def widen_pools(seen: Symptoms) -> Remedies:
    """Only where what the pool's holders wait for has room to spare."""

    def wider(owner: str, path: str, size: int, callee: str, noun: str) -> Remedies:
        full = seen.time_share(owner, "pool") + seen.time_share(callee, "pool") > 0.2
        if (full or seen.value(f"{owner}.rejected")) and not any(
            seen.peak(f"{each}.utilization") > 0.9
            for each in downstream(seen.design, callee)
            if seen.design.metric(f"{each}.utilization")
        ):
            for wanted in (2 * size, 6 * size):
                yield Remedy(
                    f"{wanted} {noun} for {owner}", f"{owner} runs out of {noun}", {path: wanted}
                )

    for name, app in seen.of_type(ServerSettings):
        if app.max_concurrent:
            yield from wider(name, f"{name}.max_concurrent", app.max_concurrent, name, "threads")
    for call in seen.calls_to(*seen.design.components):
        if pool := call.link.options.pool:
            callee = call.link.component
            yield from wider(
                call.caller, call.option("pool.size"), pool.size, callee, "connections"
            )
    for name, queue in seen.of_type(QueueSettings):
        if (backlog := seen.value(f"{name}.max_backlog")) > 10 * queue.consumers:
            symptom = f"{backlog:,.0f} messages pile up in {name}"
            for count in (2 * queue.consumers, 6 * queue.consumers):
                yield Remedy(f"{count} consumers of {name}", symptom, {f"{name}.consumers": count})


def steer_around_nodes(seen: Symptoms) -> Remedies:
    for name, balancer in seen.of_type(BalancerSettings):
        fleet = balancer.to
        hottest, mean = (seen.value(f"{fleet}.{m}utilization") for m in ("max_", ""))
        uneven = hottest > 1.25 * mean or seen.time_share(fleet, "queue") > 0.3
        if uneven and balancer.policy.kind in ("round_robin", "random", "weighted"):
            symptom = f"requests queue at some nodes of {fleet}, which is {mean:.0%} busy overall"
            yield Remedy(f"least requests at {name}", symptom, {f"{name}.policy": "least_requests"})
        if (
            seen.faults(fleet, "crash", "pause", "errors", "loss")
            and seen.value("availability") < 1
        ):
            changes: dict[str, Any] = {}
            if not (balancer.health_check or balancer.ejection):
                changes[f"{name}.health_check"] = {"every": "1s"}
            if not balancer.retry:
                changes[f"{name}.retry"] = {"attempts": 3}
            if changes:
                symptom, note = f"{name} sends calls to failing nodes", "Calls are safe to repeat."
                yield Remedy(f"route around failures at {name}", symptom, changes, note)


def hedge_tails(seen: Symptoms) -> Remedies:
    for name in seen.design.components:
        slow = seen.time_share(name, "service", "wait", "network") > 0.5
        writes = any(
            c.link.endpoint == "write" for c in seen.calls_to(*downstream(seen.design, name)[1:])
        )
        calls = [c for c in seen.calls_to(name) if c.link.endpoint != "write"]
        calls = [c for c in calls if not c.link.options.hedge]
        after = _round(seen.value(f"{name}.served_p95"))
        long_tail = 0 < 2 * after < seen.value(f"{name}.served_p99.9")
        if slow and long_tail and calls and not writes and name not in seen.strained:
            yield Remedy(
                f"hedge calls to {name}",
                f"a few calls to {name} are slow although it is not busy",
                {call.option("hedge"): {"after": dump_duration(after)} for call in calls},
                "Calls are safe to repeat, and a second copy is slow or fast independently.",
            )
