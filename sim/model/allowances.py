"""Quotas that save up what is not used: rate limits, and a table's burst."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from sim.kernel import Task
from sim.model.resources import Quota
from sim.model.service import Request
from sim.recording.recording import Drift
from sim.recording.resources import NEAR, ResourceInfo
from sim.scenario import timing
from sim.scenario.design import Design

if TYPE_CHECKING:
    from sim.model.world import World

Rates = Mapping[str, float]
"""What each client asks for in a second."""

SURE = 2.5
"""Standard deviations of a measured load."""
_SLIGHT = 0.01
"""Of the duration. An allowance that is spent sooner needs no head start."""
_FEW_CALLS = 10
_SAME_LOAD = 0.02
"""An allowance that was left for one load will do for another that is this near."""


class Allowance(Quota):
    """What it has left depends on more of the past than a run can play.

    So it measures its load, and a subclass says in `leave_as` what a long time of that leaves.
    """

    def __init__(self, world: World, info: ResourceInfo, node: str, size: float = 0) -> None:
        super().__init__(world.recorder, info, node, size)
        self.world = world
        self.key = info.name, node
        self.settled_for: Rates = (world.opening.loads or {}).get(self.key, {})
        self.asked: dict[str, float] = defaultdict(float)
        """By client, since `Allowances.measure_afresh`."""
        self._owed = 0.0
        world.allowances.append(self)

    def ask(self, request: Request, amount: float = 1.0, *, queues: bool = False) -> int:
        self.asked[request.flow.client] += amount
        return Quota.ask(self, request, amount, queues=queues)

    def runs_out(self, rates: Rates) -> float | None:
        """The seconds that all of it lasts under this load; None for ever."""
        raise NotImplementedError

    def leave_as(self, rates: Rates) -> None:
        raise NotImplementedError

    def is_marked_by(self, rates: Rates) -> bool:
        """Whether a long time of this load leaves less of it, in a way that a run could meet."""
        lasts = self.runs_out(rates) or 0.0
        return lasts > _SLIGHT * self.world.design.duration and not self._is_behind_warming()

    def _is_behind_warming(self) -> bool:
        """The misses of a cache that is filling are no load that has gone on, or that will."""
        world, upstream = self.world, [self.info.component]
        for name in upstream:
            upstream += [
                each for each in world.traffic.callers.get(name, ()) if each not in upstream
            ]
        return any(world.components[e].is_warming() for e in upstream[1:] if e in world.components)

    def first_load(self, deviations: float) -> Rates:
        return self._load(timing.first_rate, deviations)

    def lasts_at(self, rates: Rates) -> float | None:
        """As `runs_out`, for these rates of the open loops themselves."""
        if not self.world.allowances.seconds():
            return None
        return self.runs_out(self._load(lambda _, client: rates.get(client, 0.0), 0))

    def unrest(self, memory: float) -> str:
        """Unless it is full or spent, what it has left goes by the clock of requests."""
        done, capacity, *_ = self.last_window()
        self._owed = max(0.0, self._owed + done - capacity)
        if self.size and self.is_only_refusing():
            self._owed = max(self._owed, self.size * (self.runs_out({"": 2 * self.size}) or 0.0))
            return ""
        is_low = self.size and self._owed > _FEW_CALLS + (1 - NEAR) * self.size * memory
        return f"the allowance of the {self.info.name} was not full" if is_low else ""

    def fast_forward(self) -> None:
        if self.is_marked_by(self._load(timing.lasting_rate, -SURE)):
            self.settled_for = self._load(timing.lasting_rate, 0)
            self.leave_as(self.settled_for)

    def drifts(self) -> Iterator[Drift]:
        rates, design = self._load(timing.lasting_rate, 0), self.world.design
        is_settled = sum(self.settled_for.values()) >= (1 - _SAME_LOAD) * sum(
            self._load(timing.lasting_rate, -SURE).values()
        )
        seconds = self.runs_out(rates) or 0.0
        if seconds > _SLIGHT * design.duration and not (self.settled_for and is_settled):
            yield self.drift(timing.last_change(design), seconds)

    def drift(self, since: float, seconds: float) -> Drift:
        """A longer run need not wait for it, since it has a `fast_forward` early on."""
        until = min(since + seconds, max(since, self.world.design.duration))
        return Drift(f"the allowance of the {self.info.name} runs down", until, due=True)

    def _load(self, open_rate: Callable[[Design, str], float], deviations: float) -> Rates:
        """An open loop's rate is known, so only the share of it that gets here is measured."""
        world, rates = self.world, {}
        for client, asked in self.asked.items():
            settings = world.design.clients.get(client)
            if settings is None or settings.requests or settings.replay:
                continue
            if not settings.rate:
                rate = (asked + deviations * math.sqrt(asked)) / world.allowances.seconds()
            elif offered := world.allowances.offered(client):
                each = asked / offered
                error = math.sqrt(each % 1 * (1 - each % 1) / offered)
                rate = (each + deviations * error) * open_rate(world.design, client)
            else:
                continue
            rates[client] = max(0.0, rate)
        return rates


class Allowances(list[Allowance]):
    """All those of a run, and the time over which they measure their loads."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._since = world.env.now
        self._offered_before: dict[str, float] = defaultdict(float)

    def measure_afresh(self) -> None:
        self._since = self._world.env.now
        self._offered_before |= {name: each.offered() for name, each in self._world.clients.items()}
        for allowance in self:
            allowance.asked.clear()

    def fast_forward(self, after: float) -> Task:
        self.measure_afresh()
        yield from self._world.clock.sleep(after)
        for allowance in self:
            allowance.fast_forward()

    def seconds(self) -> float:
        return self._world.env.now - self._since

    def offered(self, client: str) -> float:
        return self._world.clients[client].offered() - self._offered_before[client]
