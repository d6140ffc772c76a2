"""What one calling node knows of a callee's nodes: which are healthy, and which are ejected."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from sim.algorithms import OutlierDetector
from sim.kernel import Task
from sim.model.pickers import is_near
from sim.model.service import Reply, is_server_error
from sim.scenario.calls import Link
from sim.scenario.routing import HealthCheck
from sim.scenario.safeguards import option_key
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.fleet import Fleet, Member
    from sim.model.node import Node


def by_name(members: Iterable[Member]) -> dict[str, Member]:
    return {member.node.name: member for member in members}


class View:
    """It lasts until the node loses its memory.

    `offset` is how far through the list it starts, so that callers do not take turns in step.
    """

    def __init__(self, node: Node, backend: Fleet[Any], link: Link, offset: float) -> None:
        self.node, self.backend = node, backend
        self._world, self._env, self._offset = backend.world, node.env, offset
        self._link, self._rules = link, link.options.ejection
        self.usable: dict[str, Member] = {}
        """Those that are given calls, by name."""
        self.preferred = self.usable
        """Those of them that `prefer_zone` tries first."""
        self.watchers: list[Callable[[], None]] = []
        """Called when these change."""
        self._forget()
        node.on_wipe.append(self._forget)
        backend.watchers.append(self.refresh)
        if self._rules and self._rules.success_rate:
            self._env.start(self._sweep())
        if link.options.health_check:
            self._env.start(self._check(link.options.health_check))

    def refresh(self) -> None:
        ready, rules = self.backend.ready, self._rules
        first = int(self._offset * len(ready))
        ready = ready[first:] + ready[:first]
        out = self._unhealthy.union(self._ejected)
        healthy = list(filterfalse(out.__contains__, ready)) if out else ready
        self.panics = bool(rules and len(healthy) < rules.panic_threshold * len(ready) - 1e-9)
        self.usable.clear()
        self.usable.update(by_name(ready if self.panics else healthy))
        if self._link.options.prefer_zone:
            near = by_name(m for m in healthy if is_near(m.node, self.node))
            self.preferred = self.usable if self.panics or not near else near
        for watcher in self.watchers:
            watcher()

    def needlessly_out(self) -> int:
        """The nodes that could serve, and are given no calls."""
        out = (m for m in {*self._unhealthy, *self._ejected} if m.node.name not in self.usable)
        return sum(m.node.responsive and m.state == "ready" for m in out)

    def observe(self, member: Member, reply: Reply) -> None:
        assert self._outliers is not None
        healthy = reply.ok or not is_server_error(reply)
        if seconds := self._outliers.record(member.node.name, healthy, len(self.backend.ready)):
            self._env.start(self._eject(member, seconds))

    def _forget(self) -> None:
        self._outliers = self._rules.build(self._env.clock) if self._rules else None
        self._unhealthy: set[Member] = set()
        self._ejected: dict[Member, object] = {}
        """Each with a token of its latest ejection."""
        self._contrary_probes: dict[Member, int] = {}
        self.refresh()

    def _act(self, option: str) -> None:
        self._world.act(option_key(self.node.owner, self._link, option))

    def _phase(self, option: str) -> float:
        """Faults begin at round times, which probes and sweeps must not be in step with."""
        return next(self._world.streams.uniforms(f"{self.node.owner}.{option}"))

    def _eject(self, member: Member, seconds: float) -> Task:
        ejected = self._ejected
        self._world.recorder.counter(self.node.owner, "ejections").add(self._env.now)
        self._act("ejection")
        ejected[member] = this = object()
        self.refresh()
        # Unless probes keep it out too, it comes back to fail again, and ever less often.
        with self._world.sampler.in_real_time(
            f"a node of {self.backend.name} was ejected", lambda: member not in self._unhealthy
        ):
            yield seconds
        if ejected.get(member) is this:
            del ejected[member]
            self.refresh()

    def _sweep(self) -> Task:
        yield OutlierDetector.interval * self._phase("ejection")
        while self._outliers:
            found = self._outliers.sweep(len(self.backend.ready)) if self.node.responsive else {}
            for member in self.backend.members if found else ():
                if seconds := found.get(member.node.name):
                    self._env.start(self._eject(member, seconds))
            yield OutlierDetector.interval

    def _reinstate(self, member: Member) -> None:
        ends = self._rules and self._rules.until_healthy
        if ends and self._outliers and self._ejected.pop(member, None):
            self._act("health_check")
            self._outliers.reinstate(member.node.name)
            self.refresh()

    def _check(self, check: HealthCheck) -> Task:
        yield check.every * self._phase("health_check")
        while True:
            for place in self.backend.places if self.node.responsive else ():
                self._env.start(self._probe(place, check))
            yield check.every

    def _in_doubt(self) -> list[Member]:
        """A probe of any other node would change nothing."""
        if not self._world.network.is_sound:
            return self.backend.ready
        known = (self._unhealthy ^ self.backend.halted).union(self._ejected, self._contrary_probes)
        return list(filter(known.__contains__, self.backend.ready)) if known else []

    def _probe(self, place: Place, check: HealthCheck) -> Task:
        network, crashes = self._world.network, self.node.crashes
        distance = partial(network.distance, self.node.zones, place)
        if there := distance():
            yield there
        if not (members := [each for each in self._in_doubt() if each.node.zones == place]):
            return
        answers = [
            m.node.responsive
            and all(network.delivers(self.node, m.node) for _ in ("there", "back"))
            for m in members
        ]
        if back := distance():
            yield back
        probed = zip(members, answers, strict=True) if self.node.crashes == crashes else ()
        if turned := {member for member, good in probed if self._turns_over(member, good, check)}:
            self._act("health_check")
            self._unhealthy ^= turned
            self.refresh()

    def _turns_over(self, member: Member, good: bool, check: HealthCheck) -> bool:
        """Whether a probe changes what is thought of a node."""
        contrary = self._contrary_probes.pop(member, 0) + 1
        if good and member not in self._unhealthy:
            self._reinstate(member)
        if good != (member in self._unhealthy):
            return False
        if contrary < (check.healthy_after if good else check.unhealthy_after):
            self._contrary_probes[member] = contrary
            return False
        if good:
            self._reinstate(member)
        return True
