"""A DynamoDB-style table: partitions with no cores, behind limits on capacity units."""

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
from sim.components.table.units import CapacityUnits
from sim.kernel import Task, Work
from sim.model.data import Write
from sim.model.service import OK, Refusal, Reply, Request, Service, at_once
from sim.model.world import World
from sim.scenario.sharding import Modulo

_THROTTLED = Refusal("rejected", "throttled")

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
        self._provisioned: dict[str, list[CapacityUnits]] = {}
        self._limits = {
            "read_units": self._limits_on("read_units", PARTITION_READ_UNITS),
            "write_units": self._limits_on("write_units", PARTITION_WRITE_UNITS),
        }
        self._consumed = {kind: world.recorder.counter(name, kind) for kind in self._limits}

    def route(self, endpoint: str) -> Service:
        settings = self.settings
        if endpoint == "write":
            inner = self.writing(self.seconds("write", settings.write))
            indexes = [(index.writes, float(index.units)) for index in self._indexes.values()]
            units: float = write_units(settings.item_size)
            return self.salted(endpoint, self._throttled("write_units", units, indexes, inner))
        fetch = settings.queries.get(endpoint, Fetch())
        seconds = self.seconds(endpoint, fetch.read or settings.read)
        units, policy = (
            settings.units_of(fetch),
            Primary() if settings.is_consistent(fetch) else AnyNode(),
        )
        if fetch.index:
            index = self._indexes[fetch.index]
            inner = reading_by_key(self, policy, self.reading(seconds, index=index.rows))
            charges: Charges = [(index.reads, units)]
            return lambda request: (
                inner(request)
                if self._admits(request, "read_units", charges, units)
                else at_once(_THROTTLED)
            )
        inner = reading_by_key(self, policy, self.reading(seconds))
        return self.salted(endpoint, self._throttled("read_units", units, [], inner))

    def change(self, settings: TableSettings) -> None:
        super().change(settings)
        for kind, shares in self._provisioned.items():
            for share in shares:
                share.provision((getattr(settings, kind) or 0) / len(shares))

    def commit(self, shard: Shard, key: Hashable, row: Reply, write: Write) -> None:
        if self._indexes and row.version > shard.latest(key).version:
            for index in self._indexes.values():
                self.env.start(self._update(index, key, row))
        super().commit(shard, key, row, write)

    def settled(self) -> bool:
        return not self._unindexed and super().settled()

    def _limits_on(self, kind: str, ceiling: int) -> dict[Shard, list[CapacityUnits]]:
        """Each partition's own ceiling, and its share of the table's units or all of them."""
        settings, world, noun = self.settings, self.world, kind.replace("_", " ")
        places = [self.name] if settings.adaptive else [shard.name for shard in self.shards]
        rate = (getattr(settings, kind) or 0) / len(places)
        own = self.resource("capacity units", kind, name=f"{noun} of {self.name}")
        fixed = self.resource("capacity units", name=f"{noun} of a partition of {self.name}")
        shares = [CapacityUnits(world, own, place, rate, settings.burst) for place in places]
        self._provisioned[kind] = shares
        return {
            shard: [
                CapacityUnits(world, fixed, shard.name, ceiling, 0),
                shares[index % len(shares)],
            ]
            for index, shard in enumerate(self.shards)
        }

    def _throttled(self, kind: str, units: float, besides: Charges, inner: Service) -> Service:
        charges = {
            shard: [*((limit, units) for limit in limits), *besides]
            for shard, limits in self._limits[kind].items()
        }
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
            if not limit.has_room():
                limit.drop(account, amount, request)
                admitted = False
        if admitted:
            for limit, amount in charges:
                limit.take(amount)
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
