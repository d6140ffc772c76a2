"""A DynamoDB-style table: partitions with no cores, behind limits on capacity units."""

from collections.abc import Hashable, Iterator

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
from sim.kernel import Environment, Task, Work
from sim.model.data import Write
from sim.model.service import OK, Refusal, Reply, Request, Service, at_once
from sim.model.world import World
from sim.scenario.sharding import Modulo

_THROTTLED = Refusal("rejected", "throttled")
_ROUNDING = 1e-9


class Capacity:
    """Units that accrue at `rate`. A call may overdraw them, and later ones wait for the debt.

    Unlike a limiter it can be asked without being charged, as a call must pass several at once.
    """

    def __init__(
        self, env: Environment, rate: float | None, burst: float, credit: float = 0
    ) -> None:
        self._env = env
        self._burst = max(1.0, burst)
        self._credit = credit - _ROUNDING
        self._seconds_each = 1 / rate if rate else 0.0
        self._paid_at = env.now - 1
        """When it has, or had, no units and no debt. It starts with a second's worth."""

    def has_room(self) -> bool:
        return self._paid_at < self._env.now + self._credit

    def take(self, units: float) -> None:
        full = self._env.now - self._burst
        paid_at = self._paid_at if self._paid_at > full else full
        self._paid_at = paid_at + units * self._seconds_each

    def debt(self) -> float:
        """The seconds until what has been taken is paid for."""
        return max(0.0, self._paid_at - self._env.now)

    def provision(self, rate: float | None) -> None:
        """It keeps the units, or the debt, that it has."""
        now, before = self._env.now, self._seconds_each
        saved = min(now - self._paid_at, self._burst)
        self._seconds_each = 1 / rate if rate else 0.0
        self._paid_at = now - (saved / before / rate if before and rate else 1)


class _Index:
    def __init__(self, owner: "Table", name: str, settings: Index) -> None:
        env, burst = owner.env, owner.settings.burst
        self.rows: dict[Hashable, Reply] = {}
        self.reads = Capacity(env, settings.read_units, burst)
        self.writes = Capacity(env, settings.write_units, burst, settings.buffer)
        self.units = write_units(owner.settings.size_in(name))
        self.delays = owner.seconds(f"indexes.{name}.delay", settings.delay)


class Table(ShardedStore[TableSettings]):
    def __init__(self, world: World, name: str, settings: TableSettings) -> None:
        super().__init__(world, name, settings, Replication(delay=settings.lag))
        self.place(Modulo(), [Shard(self, str(i)) for i in range(settings.partition_count)])
        for shard in self.shards:
            shard.set_replicas(2 if settings.lag else 0)
        self.pay_for(1)
        self._indexes = {key: _Index(self, key, each) for key, each in settings.indexes.items()}
        self._unindexed = 0
        self._provisioned: dict[str, list[Capacity]] = {}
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
            units = write_units(settings.item_size)
            return self.salted(endpoint, self._throttled("write_units", units, indexes, inner))
        fetch = settings.queries.get(endpoint, Fetch())
        seconds = self.seconds(endpoint, fetch.read or settings.read)
        if fetch.index:
            return self._reading_index(
                self._indexes[fetch.index], settings.units_of(fetch), seconds
            )
        policy = Primary() if settings.is_consistent(fetch) else AnyNode()
        inner = reading_by_key(self, policy, self.reading(seconds))
        return self.salted(
            endpoint, self._throttled("read_units", settings.units_of(fetch), [], inner)
        )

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

    def _limits_on(self, kind: str, ceiling: int) -> dict[Shard, list[Capacity]]:
        """Each partition's own ceiling, and its share of the table's units or all of them."""
        settings = self.settings
        count = 1 if settings.adaptive else len(self.shards)
        rate = (getattr(settings, kind) or 0) / count
        shares = [Capacity(self.env, rate, settings.burst) for _ in range(count)]
        self._provisioned[kind] = shares
        return {
            shard: [Capacity(self.env, ceiling, 0), shares[index % count]]
            for index, shard in enumerate(self.shards)
        }

    def _throttled(
        self, kind: str, units: float, besides: list[tuple[Capacity, float]], inner: Service
    ) -> Service:
        charges = {
            shard: [*((limit, units) for limit in limits), *besides]
            for shard, limits in self._limits[kind].items()
        }
        total, consumed = units + sum(extra for _, extra in besides), self._consumed[kind]

        def admits(shard: Shard) -> bool:
            for limit, _ in charges[shard]:
                if not limit.has_room():
                    shard.calls += 1
                    return False
            for limit, amount in charges[shard]:
                limit.take(amount)
            consumed.add(self.env.now, total)
            return True

        def call(request: Request) -> Work[Reply]:
            return (
                inner(request) if admits(self.replica_set(request.key)[0]) else at_once(_THROTTLED)
            )

        return call

    def _reading_index(self, index: _Index, units: float, seconds: Iterator[float]) -> Service:
        def call(request: Request) -> Work[Reply]:
            if not index.reads.has_room():
                return _THROTTLED
            index.reads.take(units)
            self._consumed["read_units"].add(self.env.now, units)
            if request.trace is not None:
                request.trace.enter(self.name, "service")
            yield next(seconds)
            return index.rows.get(request.key) or self.unwritten(request.key)

        return call

    def _update(self, index: _Index, key: Hashable, row: Reply) -> Task:
        committed_at, key = self.env.now, unsalted(key)
        self._unindexed += 1
        yield index.writes.debt() + next(index.delays)
        self._unindexed -= 1
        if row.version > index.rows.get(key, OK).version:
            index.rows[key] = row
        self.record_lag(committed_at)
