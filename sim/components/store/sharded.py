"""What stores and tables share: shards, the commit path, and reads and writes by key."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeVar

from sim.components.store.idempotency import OperationLog
from sim.components.store.index import KeyIndex
from sim.components.store.locks import RowLocks, Txn
from sim.components.store.placement import Placement, ReplicaSet, scatter, unsalted
from sim.components.store.replica import Replica, newest
from sim.components.store.replication import Replication
from sim.components.store.salt import HotKeys
from sim.components.store.serving import MOVED, ReplicaServices, at_owner
from sim.components.store.settings import DataSettings
from sim.components.store.shard import Shard
from sim.kernel import Signal, Task, Work
from sim.model.component import Component
from sim.model.data import ABSENT, UNWRITTEN, Write
from sim.model.node import Node
from sim.model.service import FAILED, OK, TIMED_OUT, Reply, Request, Service
from sim.model.world import World
from sim.scenario.distributions import Distribution
from sim.scenario.sharding import Sharding

if TYPE_CHECKING:
    from sim.components.store.migration import Migration
    from sim.components.store.reads import Sessions

D = TypeVar("D", bound=DataSettings)

_MISSING_KEYS = 2


class ShardedStore(Component[D]):
    """A subclass calls `place` to make its shards.

    `stamp` makes the row of a lone write, and `commit` gives effect to that or a transaction's.
    """

    placement: Placement
    replica_set: Callable[[Any], ReplicaSet]
    """The shards that hold a key at this moment."""

    def __init__(self, world: World, name: str, settings: D, replication: Replication) -> None:
        super().__init__(world, name, settings)
        self.replication = replication
        self.shards: list[Shard] = []
        """Those in service."""
        self.shard_of: dict[Node, Shard] = {}
        self.built_on: dict[Node, list[tuple[ReplicaServices, Replica]]] = {}
        self.migration: Migration | None = None
        self.sessions: Sessions | None = None
        self.topology_changed = Signal(self.env)
        """Sent when a node or a link has changed."""
        self.delays = self.seconds("replication.delay", replication.delay)
        self.write_delays = self.seconds(
            "replication.write_delay", replication.write_delay or replication.delay
        )
        self.applies: Iterator[float] = repeat(0.0)
        self.replicated = world.recorder.counter(name, "replicated")
        self._lags = world.recorder.timings(name, "lag")
        self.holds_values = False
        """Whether handlers use it. Their keys do not exist until they are written."""
        self.initial: dict[Hashable, Reply] = {}
        self.index = KeyIndex()
        self.locks = RowLocks(self)
        keeps_log = any(each.idempotency for each in self.settings_ever())
        self._log = OperationLog(self.env) if keeps_log else None
        self._hot = HotKeys(world, name, settings.salt) if settings.salt else None
        self._versions = world.versions
        self._newest_committed = 0
        self._calls_shared_out = 0
        ends = ((event.at or 0.0) + (event.length or 0.0) for event in world.design.events)
        self._faults_end = max(ends, default=0.0)
        # Polled ahead of the shards' own series, which depend on it.
        world.recorder.poll(name, "calls_to_shards", self.share_out_calls)

    def place(self, sharding: Sharding, shards: list[Shard]) -> None:
        self.shards = shards
        self.placement = Placement(sharding, shards, self.replication.factor, self.world.keys)
        self.replica_set = self.placement.replica_set

    def make_node(self, shard: Shard, label: str) -> Node:
        node, poll = self.add_node(label), self.world.recorder.poll
        self.shard_of[node] = shard
        first = label == shard.label
        poll(self.name, "shard_calls", (lambda: shard.calls) if first else float, node.name)
        poll(self.name, "even_calls", (lambda: shard.even_calls) if first else float, node.name)
        node.watchers.append(self.topology_changed.send)
        node.on_wipe.append(lambda: self._forget_services(node))
        return node

    def start(self) -> None:
        if self.world.network.can_be_cut:
            self.env.start(self._follow_network())

    def seconds(self, setting: str, distribution: Distribution | None) -> Iterator[float]:
        return self.durations(setting, distribution) if distribution else repeat(0.0)

    def record_lag(self, committed_at: float) -> None:
        self._lags.add(committed_at, self.env.now)
        self.replicated.add(committed_at)

    def newest_row(self, key: Hashable) -> Reply:
        """The newest that is committed."""
        best = OK
        for part in self.parts(key):
            for shard in self.replica_set(part):
                if (row := shard.latest(part)).version > best.version:
                    best = row
        return best

    def held(self, key: Hashable) -> int:
        return self.newest_row(key).version

    def load(self, key: Hashable, value: Any) -> None:
        """Give every replica a row to start with."""
        row = self.initial[key] = Reply("served", next(self.world.versions), value)
        for part in self.parts(key):
            for shard in self.replica_set(part):
                shard.install(part, row)
        if type(key) is tuple:
            self.index.add(key)

    def safe(self, key: Hashable) -> int:
        """The version that a key keeps whichever replica takes over."""
        return max(
            [shard.safe(part) for part in self.parts(key) for shard in self.replica_set(part)]
        )

    def unwritten(self, key: Hashable) -> Reply:
        """What the store started with."""
        if self.holds_values and (key in self.initial or type(key) in (str, tuple)):
            return self.initial.get(key, ABSENT)
        missing = self.settings.missing
        return ABSENT if missing and scatter(unsalted(key), _MISSING_KEYS) < missing else UNWRITTEN

    def stamp(self, write: Write, current: Reply = OK) -> Reply:
        """The row that a write makes: the same again for as long as the operation log has it.

        A write that is refused makes none, and this gives the refusal, which has no version.
        """
        if self._log and (logged := self._log.find(write)):
            self.act("idempotency")
            return logged
        value = write.applied_to(current.value)
        if isinstance(value, Reply):
            return value
        row = Reply("served", write.version or next(self._versions), value)
        if self._log and (terms := self.settings.idempotency):
            self._log.add(write, row, terms.keep)
        return row

    def commit(self, shard: Shard, key: Hashable, row: Reply, write: Write) -> None:
        """Put a row into a shard, unless that has it or a newer one."""
        if row.version > self._newest_committed:
            self._newest_committed = row.version
            self.world.audit.committed(self.name, write)
        elif row.version <= shard.latest(key).version:
            return
        elif row.version > self.held(key):
            self.world.audit.committed(self.name, write)
        if type(key) is tuple and shard.latest(key).value is None:
            self.index.add(key)
        shard.append(key, row, write)
        if self.migration:
            self.migration.note_write(key)

    def spread(self, shard: Shard, key: Hashable, row: Reply) -> None:
        """Give a quorum's node a row that another has committed."""
        shard.primary.keep(key, row)
        if self.migration:
            self.migration.note_write(key)

    def owns(self, shard: Shard, key: Hashable) -> bool:
        return self.replica_set(key)[0] is shard

    def reading(
        self,
        seconds: Iterator[float],
        *,
        all_parts: bool = False,
        index: dict[Hashable, Reply] | None = None,
    ) -> ReplicaServices:
        """Reads the row as it is when the work ends; with `all_parts`, those of a salted key."""
        unwritten = self.unwritten if self.settings.missing or self.holds_values else None

        def read(shard: Shard, replica: Replica) -> Service:
            cores, rows = replica.node.processor, replica.rows if index is None else index

            def call(request: Request) -> Work[Reply]:
                yield cores.run(next(seconds), request)
                if refusal := cores.release():
                    return refusal
                row = rows.get(request.key)
                if all_parts:
                    row = self._newest_part(rows, request.key) or row
                return row or (unwritten(request.key) if unwritten else UNWRITTEN)

            return call

        return ReplicaServices(self, read, counted=index is None)

    def _newest_part(self, rows: dict[Hashable, Reply], key: Hashable) -> Reply | None:
        parts = [rows[part] for part in self.parts(key) if part in rows]
        return newest(parts) if parts else None

    def writing(self, seconds: Iterator[float], *, takes_turns: bool) -> Service:
        """Writes at the key's primary, and waits for as many replicas as the mode asks."""

        def write_row(shard: Shard, replica: Replica) -> Service:
            node, cores, locks = replica.node, replica.node.processor, self.locks

            def write(request: Request) -> Work[Reply]:
                yield cores.run(next(seconds), request)
                if refusal := cores.release():
                    return refusal
                if not self.owns(shard, key := request.key):
                    return MOVED
                if not shard.is_led_by(replica):
                    return FAILED
                given = request.payload or Write()
                row = self.stamp(given, shard.latest(key) if given.change else OK)
                self.commit(shard, key, row, given)
                acknowledged = yield from self.acknowledge(shard, request)
                return row if acknowledged else FAILED

            def in_turn(request: Request) -> Work[Reply]:
                """A lone write is a transaction, and so holds its row until it is acknowledged."""
                txn = Txn(node)
                if locks.is_open_at(txn, shard, replica):
                    yield from locks.acquire(txn, request.key, request)
                if txn.over:
                    return FAILED
                is_wanted = self.env.now < request.deadline and not request.is_cancelled
                reply = (yield from write(request)) if is_wanted else TIMED_OUT
                locks.end(txn)
                return reply

            if not takes_turns:
                return write
            # Writes with no key are of rows that the file does not tell apart.
            return lambda request: write(request) if request.key is None else in_turn(request)

        return at_owner(self, ReplicaServices(self, write_row).at_primary)

    def has_row(self, shard: Shard, key: Hashable) -> bool:
        """A `write` step leaves a row with no value, whereas a handler's delete leaves none."""
        row = shard.latest(key)
        if not row.version:
            return self.unwritten(key) is not ABSENT
        return row.value is not None or type(key) is int

    def acknowledge(self, shard: Shard, request: Request) -> Work[bool]:
        """Wait until what is committed may be acknowledged. False if the primary is demoted."""
        position = shard.end
        if shard.acknowledged < position and not (yield from shard.replicated(request)).ok:
            return False
        if self.sessions and request.session is not None:
            self.sessions.wrote(request.session, shard, position)
        return True

    def salted(self, endpoint: str, inner: Service) -> Service:
        if not self._hot:
            return inner
        return self._hot.writing(inner) if endpoint == "write" else self._hot.reading(inner)

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield from super().backlog()
        for shard in self.shards:
            if shard.followers:
                yield from shard.backlog()

    def unrest(self, memory: float) -> str:
        is_filling = self.settings.missing and self.world.design.is_written(self.name)
        return f"writes were adding the rows that {self.name} lacks" if is_filling else ""

    def settled(self) -> bool:
        """A replica that is behind is waited for, if a fault is yet to end."""
        behind = (
            replica.applied < shard.end for shard in self.shards for replica in shard.replicas
        )
        if self.world.clock.now <= self._faults_end and any(behind):
            return False
        return all(shard.settled() for shard in self.shards)

    def finish(self) -> None:
        for shard in self.shards:
            shard.finish()

    def parts(self, key: Hashable) -> tuple[Hashable, ...]:
        """The keys that a key's rows are kept under."""
        return self._hot.parts(key) if self._hot else (key,)

    def _forget_services(self, node: Node) -> None:
        """Those that hold a rate limiter, which was in the node's memory."""
        for services, replica in self.built_on.pop(node, ()):
            del services[replica]

    def share_out_calls(self) -> float:
        calls = sum([shard.calls for shard in dict.fromkeys(self.shard_of.values())])
        for shard in self.shards:
            shard.even_calls += (calls - self._calls_shared_out) / len(self.shards)
        self._calls_shared_out = calls
        return calls

    def _follow_network(self) -> Task:
        while True:
            for shard in dict.fromkeys(self.shard_of.values()):
                shard.review()
            self.topology_changed.send()
            yield from self.world.network.changed.wait()
