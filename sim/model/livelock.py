"""Stops a run whose loops would outlast anyone's patience.

Closed loops, retries and redeliveries go as fast as their answers come, so the file cannot tell
how much work they make.
"""

from collections import Counter

from sim.errors import InputError
from sim.kernel import Environment
from sim.scenario.design import Design
from sim.scenario.limits import MOST_WORK
from sim.units import format_duration

TURNS_JUDGED = 300_000
_TURNS_FOR_EACH_IN_FLIGHT = 20
_REMEDIES = {
    "requests": "Give it a think time, or give its target a network delay",
    "retries": "Give them a backoff, or fewer attempts",
    "redeliveries": "Give it a dead_letter, or a longer visibility_timeout",
}


class LivelockGuard:
    def __init__(self, design: Design, env: Environment, played: float) -> None:
        """`played` is the seconds that the run is expected to simulate."""
        self._design, self._env = design, env
        self._played = played
        self.most_in_flight = 0
        """A crowd may all take a few turns at one instant, which is no loop."""
        self._since, self._turns = env.now, 0
        self._loops: Counter[tuple[str, str]] = Counter()

    def turn(self, owner: str, loop: str) -> None:
        """Raises InputError if, at the recent pace, the run would pass the limit on its work."""
        self._turns += 1
        if self._turns % 97:  # A sample is enough to name the culprit.
            return
        self._loops[owner, loop] += 1
        if self._turns < TURNS_JUDGED + _TURNS_FOR_EACH_IN_FLIGHT * self.most_in_flight:
            return
        now, elapsed = self._env.now, self._env.now - self._since
        if self._turns * self._played > MOST_WORK * elapsed:
            (owner, loop), _ = self._loops.most_common(1)[0]
            raise InputError(
                f"{'.'.join(self._design.place_of(owner))}: at {format_duration(now)} its {loop}"
                f" come so fast that time all but stands still, and the run would take more than"
                f" {MOST_WORK:.0e} steps. {_REMEDIES[loop]}."
            )
        self._since, self._turns = now, 0
        self._loops.clear()
