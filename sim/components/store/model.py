"""A store: shards on nodes with cores, which can be added and taken away as it runs."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from math import inf

from sim.components.store.failover import Monitor
from sim.components.store.migration import Migration
from sim.components.store.quorum import Quorum
from sim.components.store.reads import Sessions, reading_at_shard, reading_by_key
from sim.components.store.replica import newest
from sim.components.store.serving import ReplicaServices
from sim.components.store.settings import STATEMENT, StoreSettings
from sim.components.store.shard import Shard
from sim.components.store.sharded import ShardedStore
from sim.components.store.statements import Statements
from sim.kernel import Task, Work
from sim.model.compute import fit_cores
from sim.model.node import Node
from sim.model.service import Reply, Request, Service
from sim.model.steps import fan_out
from sim.model.world import World


class Store(ShardedStore[StoreSettings]):
    copying_costs: tuple[float, float]
    """The work of moving a row, where it was and where it goes."""

    def __init__(self, world: World, name: str, settings: StoreSettings) -> None:
        super().__init__(world, name, settings, settings.replication)
        versions = self.settings_ever()
        if any(each.read_from.by_session for each in versions):
            self.sessions = Sessions(self.env)
        self.is_sharded = any(each.shards > 1 for each in versions)
        self._all_shards: list[Shard] = []
        self._monitors: list[Monitor] = []
        self._paid = 0
        self._writes = 0.0
        world.recorder.poll(name, "writes", lambda: self._writes)
        self._asked_at: float | None = None
        """When the change of shards that is under way was asked for."""
        self._keys = sum(space.count for space in world.keys.reaching(name))
        self.place(settings.sharding, self._first_shards(settings.shards))
        self._fit()

    @property
    def rows(self) -> int:
        return self.settings.rows or self._keys

    def key_groups(self) -> list[Sequence[Hashable]]:
        """The rows that handlers have made, and the key spaces that are used as they are."""
        made, world = list(self.index), self.world
        routes = (route for route in world.design.routes if route.link.component == self.name)
        if made and all(route.own_keys for route in routes):
            return [made]
        return [made, *(space.keys for space in world.keys.reaching(self.name))]

    def make_node(self, shard: Shard, label: str) -> Node:
        node = super().make_node(shard, label)
        fit_cores(self, node, "shards", self.settings.queue)
        return node

    def route(self, endpoint: str) -> Service:
        settings = self.settings
        writes = self._write_seconds("write")
        quorum = Quorum(self, writes) if self.replication.mode == "quorum" else None
        if endpoint == "write":
            write = quorum.writing() if quorum else self.writing(writes, takes_turns=True)
            return self._counted_as_write(self.salted(endpoint, write))
        seconds = self.seconds(endpoint, settings.read)
        if endpoint == STATEMENT:
            return Statements(self, seconds, writes).serve
        if query := settings.queries.get(endpoint):
            rows = self.rows * self.replication.factor / len(self.placement.shards)
            examining = query.examined(rows) * (settings.per_row or 0.0)
            seconds = map(examining.__add__, seconds)
        if query and query.scatter:
            services = self.reading(seconds, all_parts=True)
            return quorum.scattering(services) if quorum else self._scattering(services)
        services = self.reading(seconds)
        if quorum:
            return self.salted(endpoint, quorum.reading(services))
        return self.salted(endpoint, reading_by_key(self, settings.read_from, services))

    def change(self, settings: StoreSettings) -> None:
        super().change(settings)
        self._fit()
        if self._asked_at is None and settings.shards != len(self.shards):
            self._asked_at = self.env.now
            self.env.start(self._reshard(self.env.now))

    def settled(self) -> bool:
        # An attempt that its caller gave up on may still be about to take effect.
        working = (node for node in self.nodes if node.cores and node.cores.free < node.cores.size)
        return (
            self._asked_at is None
            and not (self.world.audit.has_writes and any(node.responsive for node in working))
            and all(monitor.settled() for monitor in self._monitors)
            and super().settled()
        )

    def finish(self) -> None:
        super().finish()
        has_reads = self.world.recorder.meter(self.name).offered > self._writes
        if has_reads and len(self.nodes) > len(self._all_shards):
            self.act("read_from")
        if self._asked_at is not None:
            self.world.recorder.counter(self.name, "migration_time").raise_to(self._asked_at, inf)

    def _counted_as_write(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            self._writes += 1.0
            return inner(request)

        return call

    def _first_shards(self, count: int) -> list[Shard]:
        while len(self._all_shards) < count:
            self._all_shards.append(shard := Shard(self, str(len(self._all_shards))))
            if failover := self.settings.failover:
                self._monitors.append(Monitor(self, shard, failover.detect))
        return self._all_shards[:count]

    def _fit(self) -> None:
        """Bring nodes and costs into line with the settings and the shards of the moment."""
        settings = self.settings
        for index, shard in enumerate(self._all_shards):
            in_service = index < len(self.shards)
            if in_service and len(shard.followers) != settings.replicas:
                shard.set_replicas(settings.replicas)
            shard.set_in_service(in_service)
        for node in self.nodes:
            node.provision(settings)
        nodes = len(self.shards) * (1 + settings.replicas)
        self.pay_for(nodes - self._paid)
        self._paid = nodes
        apply = self.replication.apply
        self.applies = self.seconds("apply", apply) if apply else self._write_seconds("apply")
        if self._asked_at is not None:
            self.copying_costs = self._copying_costs()

    def _write_seconds(self, stream: str) -> Iterator[float]:
        settings = self.settings
        row = self.seconds(stream, settings.write)
        index = self.seconds(f"{stream}.index", settings.index_write or settings.write)
        if not settings.indexes:
            return row
        return map(sum, zip(row, *[index] * settings.indexes, strict=False))

    def _copying_costs(self) -> tuple[float, float]:
        settings = self.settings
        if (given := settings.rebalance.per_row) is not None:
            return given, given
        read, write, index = (
            each.average() if each else 0.0
            for each in (settings.read, settings.write, settings.index_write or settings.write)
        )
        return read, write + settings.indexes * index

    def _scattering(self, services: ReplicaServices) -> Service:
        read_at = reading_at_shard(self, self.settings.read_from, services)
        branches: list[Service] = [partial(read_at, shard) for shard in self.shards]
        return fan_out(self.world, branches, len(branches), newest)

    def _reshard(self, asked_at: float) -> Task:
        """A change that comes during a migration waits for its end."""
        env, recorder = self.env, self.world.recorder
        while self.settings.shards != len(self.shards):
            old = self.placement
            new = self.placement.resized(self._first_shards(self.settings.shards))
            self._put_in_service(max(old.shards, new.shards, key=len))
            self.migration = migration = Migration(self, old, new)
            self.replica_set = migration.replica_set
            with self.world.sampler.in_real_time(f"{self.name} was rebalancing"):
                yield from migration.run()
            self.placement, self.replica_set, self.migration = new, new.replica_set, None
            self._put_in_service(new.shards)
            recorder.mark(
                f"{self.name} rebalanced to {len(new.shards)} shards", self.world.clock.now
            )
        recorder.counter(self.name, "migration_time").raise_to(asked_at, env.now - asked_at)
        self._asked_at = None

    def _put_in_service(self, shards: list[Shard]) -> None:
        self.share_out_calls()
        self.shards = shards
        self.change(self.settings)
