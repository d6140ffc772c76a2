"""Exclusive locks by key, given in order of asking."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from sim.kernel import Signal
from sim.model.resources import Resource
from sim.model.service import Request
from sim.recording.resources import ResourceInfo

if TYPE_CHECKING:
    from sim.model.world import World

Owner = TypeVar("Owner")
_NO_KEY = object()


@dataclass(slots=True)
class Claim(Generic[Owner]):
    owner: Owner
    account: int | None
    granted: Signal | None = None
    """For one that had to wait. It is also sent if the claim is withdrawn."""
    since: float = 0.0


class Locks(Resource, Generic[Owner]):
    """Each key is a resource of its own, so this records one: that with the longest queue.

    A claim counts only if its key was that one already, or the busiest of many idle keys would
    seem full by chance.
    """

    def __init__(self, world: World, info: ResourceInfo, node: str) -> None:
        super().__init__(world.recorder, info, node, 1)
        self._env = world.env
        self.held: dict[Hashable, Claim[Owner]] = {}
        self._queues: dict[Hashable, OrderedDict[Owner, Claim[Owner]]] = {}
        self._hottest: Hashable = _NO_KEY
        world.queues.append((f"{node}'s {info.kind}", self))

    def acquire(self, key: Hashable, owner: Owner, request: Request) -> Signal | None:
        """What to wait for, unless the lock is now held. Asking again joins the same wait."""
        if key in self._queues and (earlier := self._queues[key].get(owner)):
            claim = earlier
        else:
            claim = Claim(owner, self.account + request.source if key == self._hottest else None)
            if claim.account is not None:
                self.arrive(claim.account)
            if key not in self.held:
                self._grant(key, claim)
                return None
            claim.granted = Signal(self._env)
            queue = self._queues.setdefault(key, OrderedDict())
            queue[owner] = claim
            self.queued.add(1)
            if len(queue) > len(self._queues.get(self._hottest, ())):
                self._hottest = key
                self.in_use.set(1)
        if request.trace is not None:
            request.trace.enter(self.info.component, "lock")
        return claim.granted

    def withdraw(self, key: Hashable, owner: Owner) -> None:
        """Stop waiting."""
        if (account := self._dequeue(key, owner).account) is not None:
            self.drop(account, None)

    def release(self, key: Hashable) -> Owner | None:
        """Gives the next owner."""
        claim = self.held.pop(key)
        if claim.account is not None:
            self.charge(claim.account, self._env.now - claim.since)
        if key in self._queues:
            self._grant(key, claim := self._dequeue(key, next(iter(self._queues[key]))))
            return claim.owner
        if key == self._hottest:
            self.in_use.set(0)
        return None

    def reset(self) -> None:
        """Forget all holders and waiters, who must never be heard from again."""
        self.held.clear()
        self._queues.clear()
        self.in_use.set(0)
        self.queued.set(0)

    def _grant(self, key: Hashable, claim: Claim[Owner]) -> None:
        self.held[key], claim.since = claim, self._env.now
        if claim.account is not None:
            claim.account = self.begin(claim.account)
        if key == self._hottest:
            self.in_use.set(1)

    def _dequeue(self, key: Hashable, owner: Owner) -> Claim[Owner]:
        claim = self._queues[key].pop(owner)
        if not self._queues[key]:
            del self._queues[key]
        self.queued.add(-1)
        assert claim.granted is not None
        claim.granted.send()
        return claim
