"""How busy a node's cores are."""

from sim.kernel import Environment
from sim.model.slots import Cores
from sim.recording.recorder import Level


class Usage:
    """Cores are live while their node is up and in service."""

    def __init__(self, env: Environment, cores: Cores) -> None:
        self._cores = cores
        self._live = Level(env.clock)
        self._in_service = self._shrunk = False
        self._overtime = self._last_excess = 0.0
        self.size = cores.size
        """How many cores the node should have."""
        self.requested: float | None = None
        """What counts as all of its CPU, if that is not its cores."""

    def resize(self, size: int, requested: float | None) -> None:
        self._shrunk = (self._shrunk or size < self.size) and not requested
        self.size, self.requested = size, requested

    def review(self, *, in_service: bool, down: bool) -> None:
        self._in_service = in_service
        self._live.set((self.requested or self._cores.size) if in_service and not down else 0)

    def live_seconds(self) -> float:
        """Read once a window. A core that is taken away stays live until its work is done."""
        busy, live = self._cores.work_done(), self._live.area()
        if self._shrunk and self._in_service:
            self._overtime += max(0.0, busy - live - self._last_excess)
        self._last_excess = busy - live
        return live + self._overtime
