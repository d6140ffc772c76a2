"""The SimPy environment, tasks, timers and random streams."""

from sim.kernel.environment import Environment, Work, calling
from sim.kernel.scenario_clock import ScenarioClock
from sim.kernel.streams import Streams
from sim.kernel.timeline import Task
from sim.kernel.waiting import Expiry, Race, Signal

__all__ = [
    "Environment",
    "Expiry",
    "Race",
    "ScenarioClock",
    "Signal",
    "Streams",
    "Task",
    "Work",
    "calling",
]
