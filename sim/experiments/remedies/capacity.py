"""Remedies that add capacity, or change where data is kept and read."""

import math
from typing import Any

from sim.components.app.settings import ServerSettings
from sim.components.cache.settings import CacheSettings
from sim.components.store.settings import DataSettings, StoreSettings
from sim.components.table.settings import TableSettings
from sim.experiments.remedies.symptoms import Remedies, Remedy, Symptoms
from sim.handlers.component import Component
from sim.results.reach import downstream
from sim.results.wording import plural
from sim.scenario.calls import split_target
from sim.units import dump_bandwidth, dump_cost, dump_duration, format_duration, format_value

_TARGETS = (0.8, 0.55)
"""Capacity is tried at each of these utilisations."""
_MOST_CACHED = 100_000


def _sizes(count: int, pressure: float) -> list[int]:
    """Enough for the pressure, and then with room to spare."""
    enough = max(count + 1, math.ceil(count * pressure / _TARGETS[0]))
    return [enough, max(enough + 1, math.ceil(count * max(pressure / _TARGETS[1], 1.5)))]


def more_nodes(seen: Symptoms) -> Remedies:
    short = {name: (seen.pressure(name), seen.describe_strain(name)) for name in seen.strained}
    for name, _ in seen.of_type(Component):
        # Its own code may queue calls where no core shows it.
        if name not in short and seen.time_share(name, "wait", "lock") > 0.5:
            behind = seen.total(name, "offered") / max(seen.total(name, "completed"), 1)
            short[name] = behind, f"slow requests wait inside {name}"
    for name, (pressure, symptom) in short.items():
        fleet = seen.design.components[name]
        if isinstance(fleet, ServerSettings | CacheSettings):
            for nodes in _sizes(fleet.nodes, pressure):
                changes = {f"{name}.nodes": nodes}
                if scaler := getattr(fleet, "autoscale", None):
                    changes[f"{name}.autoscale.min"] = nodes
                    changes |= {f"{name}.autoscale.max": nodes} if nodes > scaler.max else {}
                yield Remedy(f"{nodes} nodes of {name}", symptom, changes)


def widen_links(seen: Symptoms) -> Remedies:
    for name, component in seen.design.components.items():
        if not (now := component.bandwidth):
            continue
        used = seen.peak(f"{name}.link_utilization")
        # Even on an idle link, a large reply takes its time.
        if used > _TARGETS[0] or seen.time_share(name, "network") > 0.5:
            symptom = f"replies wait for the link of {name}, which is {used:.0%} in use at the peak"
            # On a link that is swamped, no reply gets through to be measured.
            endpoints = component.endpoint_names(seen.design)
            stated = max(seen.design.reply_size(name, each) or 0 for each in endpoints)
            size = seen.value(f"{name}.bytes_per_reply") or stated
            asked = seen.peak(f"{name}.offered") * size
            enough = max(2 * now, asked / _TARGETS[0])
            for times in (1, 2, 5):
                wider = dump_bandwidth(float(f"{8 * times * enough:.2g}") / 8)
                changes, note = {f"{name}.bandwidth": wider}, "Bandwidth costs nothing."
                yield Remedy(f"{wider} for {name}", symptom, changes, note)


def relieve_stores(seen: Symptoms) -> Remedies:
    for name, store in seen.of_type(StoreSettings):
        if name not in seen.strained:
            continue
        pressure, reads = seen.pressure(name), seen.read_share(name)
        symptom = seen.describe_strain(name)
        if reads is not None and not store.queries:
            symptom += f", and reads are {reads:.0%} of its work"
        if reads is None or reads > 0.3:
            yield from _new_cache(seen, name, symptom)
            yield from _replicas(name, store, pressure * (reads or 1), symptom)
        for shards in _sizes(store.shards, pressure):
            # A scan has no key that would lead it to one shard.
            changes: dict[str, Any] = {
                f"{name}.shards": shards,
                **{f"{q}.scatter": True for q in _scans(name, store)},
            }
            note = "The data is already spread, and a call by key needs only one shard."
            yield Remedy(f"{shards} shards of {name}", symptom, changes, note)
        cores = _sizes(store.cores, pressure)[-1]
        changes = {f"{name}.cores": cores}
        if store.cost:
            changes[f"{name}.cost"] = dump_cost(round(store.cost * cores / store.cores, 4))
        note = "A node's speed and price grow in proportion to its cores."
        yield Remedy(f"{cores} cores for {name}", symptom, changes, note)


def _scans(name: str, store: StoreSettings) -> list[str]:
    return [f"{name}.queries.{q}" for q, each in store.queries.items() if each.access == "scan"]


def add_indexes(seen: Symptoms) -> Remedies:
    for name, store in seen.of_type(StoreSettings):
        slow = name in seen.strained or seen.time_share(name, "service") > 0.3
        if slow and (scans := _scans(name, store)):
            changes: dict[str, Any] = {f"{scan}.access": "index" for scan in scans}
            changes[f"{name}.indexes"] = store.indexes + len(scans)
            note = "An index can answer each scan. Every write updates it."
            yield Remedy(f"an index in {name}", f"{name} is slow and scans its rows", changes, note)


def _replicas(name: str, store: StoreSettings, pressure: float, symptom: str) -> Remedies:
    """`pressure` is from reads, on the nodes that serve them now."""
    counts, changes = _sizes(store.replicas, pressure), {}
    if store.read_from.kind == "primary":
        counts = [max(store.replicas, math.ceil(pressure / target)) for target in _TARGETS]
        changes = {f"{name}.read_from": "replicas"}
    note = "" if store.replication.delay else "Writes reach the replicas with no network delay."
    for count in counts:
        title = f"read from {plural(count, 'replica')} of {name}"
        yield Remedy(title, symptom, {f"{name}.replicas": count, **changes}, note)


def spread_keys(seen: Symptoms) -> Remedies:
    for name, data in seen.of_type(DataSettings):
        strained, throttled = name in seen.strained, seen.value(f"{name}.rejected")
        if (strained or throttled) and (skew := seen.value(f"{name}.imbalance")) > 1.5:
            symptom = f"the busiest shard of {name} gets {skew:.1f} times its share of the calls"
            note = "A hot key's value can be split into parts, all of which a read must fetch."
            for ways in () if data.salt else (4, 16):
                changes: dict[str, Any] = {f"{name}.salt": {"ways": ways}}
                yield Remedy(f"split the hot key of {name} {ways} ways", symptom, changes, note)
        for units in ("read_units", "write_units") if isinstance(data, TableSettings) else ():
            if throttled and (now := getattr(data, units)):
                served = max(seen.value(f"{name}.availability"), 0.05)
                needed = seen.peak(f"{name}.{units}") / served / _TARGETS[0]
                if (wanted := math.ceil(needed / 10) * 10) > now:
                    title, symptom = f"{wanted:,} {units} for {name}", f"{name} throttles calls"
                    yield Remedy(title, symptom, {f"{name}.{units}": wanted}, "Units are free.")
        moved = seen.value(f"{name}.keys_moved_ratio")
        if moved and isinstance(data, StoreSettings) and data.sharding.kind == "modulo":
            symptom = f"a change of shards moves {moved:.0%} of the keys of {name}"
            changes = {f"{name}.sharding": {"type": "consistent_hash", "vnodes": 200}}
            yield Remedy(f"consistent hashing in {name}", symptom, changes)


def _new_cache(seen: Symptoms, store: str, symptom: str) -> Remedies:
    calls = [call for call in seen.calls_to(store) if call.link.endpoint in ("read", "write", None)]
    name = seen.unused_name(f"{store}_cache")
    cached = any(isinstance(seen.design.components.get(c.caller), CacheSettings) for c in calls)
    if cached or not calls or not (capacity := min(seen.key_count(store), _MOST_CACHED)):
        return
    cache = {"type": "cache", "to": store, "capacity": capacity, "preload": True}
    cache |= {"leases": True, "lookup": "0.1ms", "network": "0.2ms"}
    note = f"{name} starts warm, holds {capacity:,} entries and answers in 0.5ms"
    if cost := seen.design.components[store].cost:
        cache["cost"] = dump_cost(round(cost / 2, 4))
        note += f", for {cache['cost']}, half the price of a node of {store}"
    rewired = {c.target_path: name + seen.written(c.target_path)[len(store) :] for c in calls}
    yield Remedy(f"a cache before {store}", symptom, {name: cache, **rewired}, f"{note}.")


def tune_caches(seen: Symptoms) -> Remedies:
    for name, cache in seen.of_type(CacheSettings):
        origin = split_target(cache.to)[0]
        if seen.wrong("stale_read_ratio", "_violations") and not cache.leases:
            symptom = f"stale reads come through {name}"
            yield Remedy(f"leases in {name}", symptom, {f"{name}.leases": True})
        if cache.local and any(
            seen.faults(c.caller, "crash", "restart") for c in seen.calls_to(name)
        ):
            yield Remedy(
                f"share {name} among nodes",
                f"{name} is lost with the node that holds it",
                {f"{name}.local": False, f"{name}.network": "0.3ms"},
                f"A shared {name} is 0.3ms away, costs nothing and does not fail.",
            )
        if not set(downstream(seen.design, origin)) & set(seen.strained):
            continue
        misses = f"{origin} is strained by the misses of {name}"
        if not (cache.coalesce or cache.leases):
            yield Remedy(f"coalesce misses in {name}", misses, {f"{name}.coalesce": True})
        if cache.ttl and cache.ttl < seen.design.duration:
            expiry = f"{misses}, whose entries expire after {format_duration(cache.ttl)}"
            if cache.ttl_jitter < 0.5:
                yield Remedy(f"TTL jitter in {name}", expiry, {f"{name}.ttl_jitter": "50%"})
            if not cache.stale_while_revalidate:
                changes = {f"{name}.stale_while_revalidate": dump_duration(cache.ttl)}
                note = "Entries may be served at up to twice their TTL."
                yield Remedy(f"serve stale from {name}", expiry, changes, note)
        if seen.faults(name, "crash", "pause") and cache.nodes > 1 and not cache.rehash_after:
            yield Remedy(
                f"rehash {name} after a loss",
                f"{misses}, which loses a node",
                {f"{name}.rehash_after": "200ms"},
                "A dead node is noticed in 200ms. A paused one comes back with old values.",
            )
        room = math.ceil(seen.key_count(name) / cache.nodes)
        if room > cache.capacity and (hits := seen.value(f"{name}.hit_ratio")) < 0.98:
            capacity = min(4 * cache.capacity, room)
            larger: dict[str, Any] = {f"{name}.capacity": capacity}
            if cache.cost:
                larger[f"{name}.cost"] = dump_cost(round(cache.cost * capacity / cache.capacity, 4))
            symptom = f"{misses}, which answers {format_value(hits, 'fraction')} of reads"
            note = "A node's price grows in proportion to its capacity."
            yield Remedy(f"{capacity:,} entries in {name}", symptom, larger, note)
