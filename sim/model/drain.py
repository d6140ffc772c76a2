"""After the duration: lets the measured work finish as it would have in a longer run."""

import math
from collections.abc import Callable

from sim.model.world import World


def drain(world: World) -> None:
    """The load goes on, unmeasured, so that the last requests and messages meet the same queues.

    It stops early only where it takes the system ever further behind. Calls that no client waits
    for have the rest of the time to end.
    """
    recorder, env, end = world.recorder, world.env, world.recorder.edges[-1]
    scopes = [flow.scope for group in world.clients.values() for flow in group.flows.values()]
    meters = [recorder.meter(name) for name in world.components]

    def pending(before: float) -> int:
        return sum(each.pending(before) for each in world.components.values())

    def measured() -> int:
        return sum(map(recorder.open_calls, scopes)) + pending(end)

    def under_way() -> int:
        return sum(recorder.meter(scope).open() for scope in scopes) + pending(math.inf)

    at_the_end, finishing = under_way(), _Finishing(world)

    def falls_behind() -> bool:
        return env.now > end + world.patience and under_way() > at_the_end

    advance_while(
        world, finishing.time_left(), lambda: finishing(measured()) and not falls_behind()
    )
    world.stop_load()
    advance_while(world, finishing.time_left(), lambda: finishing(measured()))
    advance_while(world, finishing.time_left(), lambda: finishing(sum(m.open() for m in meters)))
    recorder.close_meters()


class _Finishing:
    """Told how much is open, it says whether to wait on."""

    def __init__(self, world: World) -> None:
        self._env, self._patience = world.env, world.patience
        self._drain, self._end = world.design.drain, world.recorder.edges[-1]
        self._open, self._last_change = 0, world.env.now

    def time_left(self) -> float:
        return math.inf if self._drain is None else self._end + self._drain - self._env.now

    def __call__(self, still_open: int) -> bool:
        if still_open < self._open:
            self._last_change = self._env.now
        self._open = still_open
        return still_open > 0 and self._env.now < self._last_change + self._patience


def advance_while(world: World, longest: float, unfinished: Callable[[], bool]) -> None:
    env, began = world.env, world.env.now
    while env.now < began + longest and unfinished():
        env.advance(min(began + longest, env.now + max(0.02, (env.now - began) / 4)))
