"""Remedies for stale reads, for lost or repeated writes, and for a store that loses a node."""

from typing import Any

from sim.components.store.settings import DataSettings, StoreSettings
from sim.experiments.remedies.symptoms import Remedies, Remedy, Symptoms
from sim.units import dump_duration

_STALE = ("stale_read_ratio", "_violations")


def keep_copies(seen: Symptoms) -> Remedies:
    for name, store in seen.of_type(StoreSettings):
        replication, stale = f"{name}.replication", seen.wrong(*_STALE)
        down = seen.faults(name, "crash") and seen.value(f"{name}.availability") < 1
        if store.replication.mode == "quorum":
            if stale or down or seen.wrong("lost_writes", "discarded_writes"):
                copies = max(3, store.replication.factor)
                sizes = {"n": copies, "r": copies // 2 + 1, "w": copies // 2 + 1}
                changes: dict[str, Any] = {f"{replication}.{k}": v for k, v in sizes.items()}
                changes |= {f"{name}.shards": copies} if store.shards < copies else {}
                symptom = f"the quorums of {name} " + ("do not overlap" if stale else "lose a node")
                yield Remedy(f"majority quorums in {name}", symptom, changes)
            continue
        if down and not (store.replicas and store.failover):
            changes = {
                f"{name}.replicas": store.replicas or 1,
                f"{name}.failover": {"detect": "1s"},
            }
            note = "A dead primary is noticed and replaced in 1s."
            yield Remedy(f"failover for {name}", f"{name} loses a node", changes, note)
        if store.replicas and seen.wrong("lost_writes", "discarded_writes"):
            symptom = f"{name} acknowledges writes that no replica has yet"
            yield Remedy(f"semi-sync {name}", symptom, {f"{replication}.mode": "semi_sync"})
        if store.replicas and stale:
            symptom, path = f"the replicas of {name} lag", f"{name}.read_from"
            yield Remedy(f"read from the primary of {name}", symptom, {path: "primary"})
            yield Remedy(f"synchronous {name}", symptom, {f"{replication}.mode": "sync"})
            if 0 < (lag := seen.value(f"{name}.lag_p100")) < seen.design.duration:
                pin = {"type": "pin_after_write", "for": dump_duration(float(f"{2 * lag:.1g}"))}
                yield Remedy(f"pin writers to the primary of {name}", symptom, {path: pin})


def write_once(seen: Symptoms) -> Remedies:
    for name, _ in seen.of_type(DataSettings):
        written = any(
            r.link.component == name and r.endpoint == "write" for r in seen.design.routes
        )
        if written and seen.wrong("duplicate_writes", "reordered_writes"):
            yield Remedy(
                f"request IDs in {name}",
                f"repeated attempts write to {name} again",
                {f"{name}.idempotency": {"keep": "24h"}},
                "Each request carries an ID, which is kept for 24h at no cost.",
            )
