"""A DynamoDB-style table: partitions with no cores, behind limits on capacity units."""

import math
from collections.abc import Hashable

from sim.components.store.placement import unsalted
from sim.components.store.reads import reading_by_key
from sim.components.store.replication import AnyNode, Primary, Replication
from sim.components.store.shard import Shard
from sim.components.store.sharded import ShardedStore
from sim.components.table.settings import (
    PARTITION_READ_UNITS,
    PARTITION_WRITE_UNITS,
    Fetch,
    Index,
    TableSettings,
    write_units,
)
from sim.components.table.units import CapacityUnits, UnitsByKey
from sim.kernel import Task, Work
from sim.model.data import Write
from sim.model.on_demand import OnDemand
from sim.model.service import OK, Refusal, Reply, Request, Service, at_once
from sim.model.world import World
from sim.scenario.sharding import Modulo

_THROTTLED = Refusal("rejected", "throttled")

_CEILINGS = {"read_units": PARTITION_READ_UNITS, "write_units": PARTITION_WRITE_UNITS}

Charges = list[tuple[CapacityUnits, float]]


class SecondaryIndex:
    def __init__(self, table: "Table", name: str, settings: Index) -> None:
        def units(kind: str, credit: float = 0) -> CapacityUnits:
            info = table.resource(
                "capacity units",
                f"indexes.{name}.{kind}_units",
                name=f"{kind} units of {table.name}'s index {name}",
            )
            rate = getattr(settings, f"{kind}_units")
            return CapacityUnits(table.world, info, table.name, rate, table.settings.burst, credit)

        self.rows: dict[Hashable, Reply] = {}
        self.reads, self.writes = units("read"), units("write", settings.buffer)
        hot = table.resource("capacity units", name=f"read units of a key of {table.name}'s {name}")
        self.reads_by_key = UnitsByKey(table.world, hot, table.name, PARTITION_READ_UNITS, 0)
        self.units = write_units(table.settings.size_in(name))
        self.delays = table.seconds(f"indexes.{name}.delay", settings.delay)


class Table(ShardedStore[TableSettings]):
    def __init__(self, world: World, name: str, settings: TableSettings) -> None:
        super().__init__(world, name, settings, Replication(delay=settings.lag))
        self.place(Modulo(), [Shard(self, str(i)) for i in range(settings.partition_count)])
        for shard in self.shards:
            shard.set_replicas(2 if settings.lag else 0)
        self.pay_for(1)
        self._indexes = {
            key: SecondaryIndex(self, key, each) for key, each in settings.indexes.items()
        }
        self._unindexed = 0
        self._units: dict[tuple[str, str], CapacityUnits] = {}
        """By the name of the resource, and its place."""
        self._limits = {kind: self._limits_on(kind) for kind in _CEILINGS}
        self._consumed = {kind: world.recorder.counter(name, kind) for kind in _CEILINGS}

    def route(self, endpoint: str) -> Service:
        settings = self.settings
        if endpoint == "write":
            inner = self.writing(self.seconds("write", settings.write), takes_turns=False)
            indexes = [(index.writes, float(index.units)) for index in self._indexes.values()]
            units: float = write_units(settings.item_size)
            return self.salted(endpoint, self._throttled("write_units", units, indexes, inner))
        fetch = settings.queries.get(endpoint, Fetch())
        seconds = self.seconds(endpoint, fetch.read or settings.read)
        units = settings.units_of(fetch)
        policy = Primary() if settings.is_consistent(fetch) else AnyNode()
        if fetch.index:
            index = self._indexes[fetch.index]
            inner = reading_by_key(self, policy, self.reading(seconds, index=index.rows))
            charges: Charges = [(index.reads, units), (index.reads_by_key, units)]
            return lambda request: (
                inner(request)
                if self._admits(request, "read_units", charges, units)
                else at_once(_THROTTLED)
            )
        inner = reading_by_key(self, policy, self.reading(seconds))
        return self.salted(endpoint, self._throttled("read_units", units, [], inner))

    def change(self, settings: TableSettings) -> None:
        is_raised = settings.partitions_needed > self.settings.partitions_needed
        super().change(settings)
        if is_raised and settings.partitions_needed > len(self.shards):
            self._split(settings.partitions_needed)
        for kind, limits in self._limits.items():
            limits.update(self._limits_on(kind))

    def commit(self, shard: Shard, key: Hashable, row: Reply, write: Write) -> None:
        if self._indexes and row.version > shard.latest(key).version:
            for index in self._indexes.values():
                self.env.start(self._update(index, key, row))
        super().commit(shard, key, row, write)

    def settled(self) -> bool:
        return not self._unindexed and super().settled()

    def _split(self, count: int) -> None:
        """Each in two, until there are enough, so that keys that were apart stay apart."""
        self.share_out_calls()
        before = self.shards
        count = len(before) * 2 ** math.ceil(math.log2(count / len(before)))
        added = [Shard(self, str(index)) for index in range(len(before), count)]
        for shard in added:
            shard.set_replicas(len(before[0].followers))
        self.place(Modulo(), before + added)
        for shard in before:
            for key in shard.written_keys():
                if (owner := self.replica_set(key)[0]) is not shard:
                    owner.install(key, shard.latest(key))

    def _limits_on(self, kind: str) -> dict[Shard, list[CapacityUnits]]:
        """Each partition's own ceiling, and its share of the table's units or all of them."""
        settings, noun, units = self.settings, kind.replace("_", " "), getattr(self.settings, kind)

        def limit(
            build: type[CapacityUnits], of: str, place: str, rate: float, *paths: str
        ) -> CapacityUnits:
            info = self.resource("capacity units", *paths, name=f"{noun} of {of}{self.name}")
            if (info.name, place) not in self._units:
                burst = settings.burst if paths else 0
                self._units[info.name, place] = build(self.world, info, place, rate, burst)
            self._units[info.name, place].provision(rate)
            return self._units[info.name, place]

        def ceiling(shard: Shard) -> CapacityUnits:
            if settings.partitions is None and (settings.adaptive or units is None):
                # Partitions split for heat, until only a single key can be too hot.
                return limit(UnitsByKey, "a key of ", self.name, _CEILINGS[kind])
            return limit(CapacityUnits, "a partition of ", shard.name, _CEILINGS[kind])

        def share(shard: Shard) -> CapacityUnits:
            place, parts = (self.name, 1) if settings.adaptive else (shard.name, len(self.shards))
            return limit(CapacityUnits, "", place, (units or 0) / parts, kind)

        is_on_demand = units is None and settings.partitions is None
        return {s: [ceiling(s)] if is_on_demand else [ceiling(s), share(s)] for s in self.shards}

    def _throttled(self, kind: str, units: float, besides: Charges, inner: Service) -> Service:
        limits = self._limits[kind]
        charges = OnDemand[Shard, Charges](
            lambda shard: [*((e, units) for e in limits[shard]), *besides]
        )
        total = units + sum(extra for _, extra in besides)

        def call(request: Request) -> Work[Reply]:
            shard = self.replica_set(request.key)[0]
            if self._admits(request, kind, charges[shard], total):
                return inner(request)
            shard.calls += 1
            return at_once(_THROTTLED)

        return call

    def _admits(self, request: Request, kind: str, charges: Charges, total: float) -> bool:
        admitted = True
        for limit, amount in charges:
            account = limit.ask(request, amount)
            if not limit.has_room(request.key):
                limit.drop(account, amount, request)
                admitted = False
        if admitted:
            for limit, amount in charges:
                limit.take(amount, request.key)
            self._consumed[kind].add(self.env.now, total)
        return admitted

    def _update(self, index: SecondaryIndex, key: Hashable, row: Reply) -> Task:
        committed_at, key = self.env.now, unsalted(key)
        self._unindexed += 1
        yield index.writes.debt() + next(index.delays)
        self._unindexed -= 1
        if row.version > index.rows.get(key, OK).version:
            index.rows[key] = row
        self.record_lag(committed_at)
