"""Clients: where requests come from, and where their outcomes are counted."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from itertools import count, islice, repeat
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from sim.errors import InputError
from sim.kernel import Task, Work
from sim.model.arrivals import Arrivals
from sim.model.calls import connect
from sim.model.node import Node
from sim.model.replay import survey
from sim.model.service import OPEN, PACED, Reply, Request, Service
from sim.recording.traces import TraceSample
from sim.scenario.calls import Link, split_target
from sim.scenario.clients import SESSION_SPACE, SHARED, Client, Priority, Replay
from sim.scenario.effort import Effort
from sim.scenario.events import HotKey
from sim.scenario.limits import LONGEST_DURATION
from sim.scenario.sampling import cut
from sim.scenario.timing import first_rate
from sim.scenario.traffic import Stretch
from sim.scenario.wiring import goes_by_caller, needs_keys

if TYPE_CHECKING:
    from sim.model.world import World

TRACES_PER_RUN = 600
TRACED_RUNS = 5
_TRACED_STEPS = 300_000
_ROUNDS = 4096


class Flow:
    """The requests that one client sends to one endpoint."""

    call: Service

    def __init__(self, world: World, client: str, endpoint: str) -> None:
        self.client = client
        self.endpoint = endpoint
        self.scope = f"{client}.{endpoint}"
        self._recorder = world.recorder
        self._settings = settings = world.design.clients.get(client)
        self.rank: int = get_args(Priority).index(settings.priority if settings else "normal")
        """Of its priority: 0 is the highest."""

    def count(self, series: str, request: Request, amount: float = 1.0) -> None:
        """Add to a series, in the window in which the request was offered."""
        self._recorder.counter(self.scope, series).add(request.start, amount)

    def identity(self, kind: str, session: int | None) -> Hashable:
        """The API key, the address or the session that a request comes with."""
        shared = getattr(self._settings, SHARED.get(kind, ""), None)
        if isinstance(shared, str):
            return shared
        if session is None:
            return self.client, 0
        return (self.client, session % shared) if shared else session


class ClientGroup:
    def __init__(self, world: World, name: str, settings: Client) -> None:
        self._world = world
        self._env = world.env
        self.name = name
        self.settings = settings
        zones = world.design.zones_of(name)
        places = [(zone,) for zone in zones] if settings.zones else [zones]
        self.nodes = [Node(world, name, name, zones=place) for place in places]
        for node in self.nodes:
            node.can_halt = False  # Users outlast their zone.
        self.flows = {each: Flow(world, name, each) for each in world.design.client_endpoints(name)}
        self.hot_shares: list[float] = []
        self.hot_requests = 0
        self.stopped = False
        design = world.design
        self._space = world.keys.space(settings.key_space, name) if settings.key_space else None
        self._sessions = world.keys.space(SESSION_SPACE, name)
        self._keys: Iterator[Any] = self._space.draws(name) if self._space else repeat(None)
        self._users: set[int] = set()
        expected = sum(each.expected_arrivals for each in design.load(name, design.duration))
        expected *= world.expected_share
        affordable = 1 + int(_TRACED_STEPS / Effort(design).of_client(name))
        size = (
            min(TRACES_PER_RUN, affordable) if world.run < TRACED_RUNS and design.is_traced else 0
        )
        self.traces = TraceSample(world.env, size, expected)

    def start(self) -> None:
        self.change(self.settings)
        design, lead_in = self._world.design, self._world.opening.lead_in
        if replay := self.settings.replay:
            self._env.start(self._replay(replay))
            if lead_in:
                self._env.start(self._replay(replay, lead_in))
        elif self.settings.rate:
            self._env.start(
                self._open_loop(self.name, design.load(self.name, LONGEST_DURATION * 2))
            )
            if rate := lead_in and first_rate(design, self.name):
                # A whole number of gaps keeps even arrivals in step with those from time 0.
                even = self.settings.arrivals == "even"
                start = -math.floor(lead_in * rate) / rate if even else -lead_in
                before = [Stretch(start, 0.0, rate, rate)] if start else []
                self._env.start(self._open_loop(f"{self.name}.lead_in", iter(before)))

    def offered(self) -> float:
        return sum(self._world.recorder.meter(flow.scope).offered for flow in self.flows.values())

    def change(self, settings: Client) -> None:
        self.settings = settings
        world, (component, _) = self._world, split_target(settings.to)
        for endpoint, flow in self.flows.items():
            link = Link(("to",), component, endpoint, settings)
            service = _from_any([connect(world, node, link, self.name) for node in self.nodes])
            service = world.handlers.at_client(service) if world.handlers else service
            meter = world.recorder.meter(flow.scope)
            service = self._keyed(world.network.ingress(self.name, meter, service))
            flow.call = self._sampled(service)
        self._next_flows = self._mix(self.name)
        if settings.think:
            self._thinking = world.durations(f"{self.name}.think", settings.think)
        else:
            self._thinking = repeat(0.0)
        self._user_count = world.design.scaled_users(settings.users) if settings.users else 0
        joining = [user for user in range(self._user_count) if user not in self._users]
        self._users.update(joining)
        for user, pause in zip(joining, self._first_pauses(len(joining)), strict=True):
            self._env.start(self._closed_loop(user, pause))

    def _first_pauses(self, users: int) -> list[float]:
        """A batch starts together. Other users are somewhere in their round of thinking and asking.

        A random moment is likelier to fall in a long round, so moments are drawn, and not rounds.
        """
        world, now, think = self._world, self._env.now, self.settings.think
        if self.settings.requests or not users:
            return [max(0.0, -now) + pause for pause in islice(self._thinking, users)]
        rng = world.streams.generator(f"{self.name}.first_pauses.{max(0.0, now)}")
        rounds = think.checked_sample(rng, _ROUNDS) if think else np.zeros(_ROUNDS)
        asking = min(world.opening.call_times[self.name].mean, max(0.0, -now))
        ends = np.cumsum(rounds + asking)
        moments = rng.uniform(0, ends[-1], users)
        pauses: list[float] = (ends[ends.searchsorted(moments)] - moments).tolist()
        return pauses

    def _mix(self, stream: str) -> Iterator[Flow]:
        if not (mix := self.settings.mix):
            return repeat(next(iter(self.flows.values())))
        flows = [self.flows[each] for each in mix]
        indexes = self._world.choices(f"{stream}.mix", dict(enumerate(mix.values())))
        return map(flows.__getitem__, indexes)

    def _keyed(self, inner: Service) -> Service:
        """Settles the key of a request that has just been made."""
        design, space = self._world.design, self._space
        if space is None:
            return inner
        by_session = space is self._sessions
        has_hot_key = any(isinstance(each, HotKey) for each in design.events)
        uniforms = self._world.streams.uniforms(f"{self.name}.hot_key")
        # Only where a step asks for the client's own space must the key be found again.
        notes_key = any(each.link.key_space == self.settings.key_space for each in design.routes)
        if not (by_session or has_hot_key or notes_key):
            return inner

        def call(request: Request) -> Work[Reply]:
            if by_session:
                request.key = request.session
            if has_hot_key and self.hot_shares and next(uniforms) < max(self.hot_shares):
                request.key = space.keys[-1]
                self.hot_requests += 1
            if notes_key:
                request.notes[space, ()] = request.key
            return inner(request)

        return call

    def _sampled(self, inner: Service) -> Service:
        env, traces = self._env, self.traces
        if not traces.share:
            return inner
        uniforms = self._world.streams.uniforms(f"{self.name}.traces")

        def follow(request: Request, drawn: float) -> Work[Reply]:
            followed = traces.follow(request.flow.scope, drawn)
            request.trace = followed.trace
            reply = yield from inner(request)
            followed.end, followed.outcome = env.now, reply.outcome
            return reply

        def call(request: Request) -> Work[Reply]:
            drawn = next(uniforms) if env.now >= 0.0 else 1.0
            return follow(request, drawn) if drawn < traces.share else inner(request)

        return call

    def _open_loop(self, stream: str, load: Iterator[Stretch]) -> Task:
        """The lead-in has its own streams, so that variants still get the same requests."""
        world, env = self._world, self._env
        poisson = self.settings.arrivals == "poisson"
        rng = world.streams.generator(f"{stream}.arrivals") if poisson else None
        sessions = self._sessions.draws(stream) if self._sessions.count else repeat(None)
        keys = self._space.draws(stream) if self._space else repeat(None)
        earlier = None if stream == self.name else self._mix(stream)
        start = env.start
        arrivals, clock, plan = Arrivals(rng), world.clock, world.sampler.plan
        for since, until, *rates in cut(load, plan.edges) if plan else load:
            if since >= clock.horizon:
                yield from clock.sleep_until(since)
            for times in arrivals.within(Stretch(clock.played(since), clock.played(until), *rates)):
                for time, key, session in zip(times, keys, sessions, strict=False):
                    yield time - env.now
                    if self.stopped:
                        return
                    flow = next(earlier or self._next_flows)
                    start(flow.call(Request(flow, env.now, key, session, OPEN)))
                world.count_work(len(times))

    def _closed_loop(self, user: int, pause: float) -> Task:
        """A user who gives up on work and asks for more is not held back by its backlog."""
        source = PACED
        for turn in islice(count(), self.settings.requests):
            yield next(self._thinking) if turn else pause
            if self.stopped or user >= self._user_count:
                self._users.remove(user)
                return
            self._world.livelock.turn(self.name, "requests")
            self._world.count_work(1)
            flow, session = next(self._next_flows), self._sessions.first + user
            request = Request(flow, self._env.now, next(self._keys), session, source)
            yield from flow.call(request)
            source = OPEN if request.left_work_behind else PACED

    def _replay(self, replay: Replay, earlier: float = 0.0) -> Task:
        """With `earlier`, the log's first requests come before time 0, at its mean rate."""
        from sim.calibration import RouteMap, read_log

        env, log, settings = self._env, survey(replay.path), self.settings
        if None in log.keys and not settings.keys and needs_keys(self._world.design, self.name):
            raise InputError(
                f"clients.{self.name}: {replay.file} has requests with no key, and results depend"
                " on keys here. Fill in its key column, or give the client keys to draw from."
            )
        if None in log.addresses and goes_by_caller(self._world.design, self.name):
            raise InputError(
                f"clients.{self.name}: {replay.file} has requests with no address, and results"
                " depend on who is asking here. Add an address column, or give the client sessions."
            )
        sessions = self._sessions.draws(self.name)
        speed = replay.speed * self._world.design.load_factor
        routes = RouteMap(replay.routes or _implied_routes(list(self.flows)))
        gap = max(log.length / speed, self._world.design.duration) / log.requests
        for index, entry in enumerate(read_log(replay.path)):
            if (endpoint := routes.endpoint(entry)) is None:
                continue
            time = gap * (index - earlier // gap) if earlier else entry.time / speed
            if earlier and time >= 0:
                return
            yield from env.sleep_until(time)
            if self.stopped:
                return
            assert self._space is not None
            key = next(self._keys) if settings.keys else self._space.first + log.keys[entry.key]
            known = self._sessions.first + log.addresses[entry.address] % self._sessions.count
            session = next(sessions) if entry.address is None else known
            flow = self.flows[endpoint]
            env.start(flow.call(Request(flow, env.now, key, session, OPEN)))
            self._world.count_work(1)
        self._world.recorder.counter(self.name, "log_ended").add(env.now)


def _from_any(services: list[Service]) -> Service:
    """One for each zone. A session stays in its zone, and other requests take them in turn."""
    if len(services) == 1:
        return services[0]
    turns = count()

    def call(request: Request) -> Work[Reply]:
        turn = next(turns) if request.session is None else request.session
        return services[turn % len(services)](request)

    return call


def _implied_routes(endpoints: list[str]) -> dict[str, str | None]:
    """Everything goes to an only endpoint. Otherwise the log must name the endpoints itself."""
    return {"*": endpoints[0]} if len(endpoints) == 1 else {each: each for each in endpoints}
