"""The SimPy environment, tasks, timers and random streams."""

from sim.kernel.environment import Environment, Task, Work
from sim.kernel.streams import Streams
from sim.kernel.waiting import Expiry, Race, Signal

__all__ = ["Environment", "Expiry", "Race", "Signal", "Streams", "Task", "Work"]
