"""Windtunnel tests a system design before it is built."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sim.errors import InputError as InputError
    from sim.experiments.study import compare as compare
    from sim.experiments.study import run as run
    from sim.results.comparison import Comparison as Comparison
    from sim.results.document import read_document as read_document
    from sim.results.result import Result as Result
    from sim.scenario import Scenario as Scenario

__version__ = "0.1.0"

# Imported on first use, so that `sim.algorithms` and `sim --help` load no simulator.
_HOMES = {
    "Comparison": "sim.results.comparison",
    "InputError": "sim.errors",
    "Result": "sim.results.result",
    "Scenario": "sim.scenario",
    "compare": "sim.experiments.study",
    "read_document": "sim.results.document",
    "run": "sim.experiments.study",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'sim' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*_HOMES, "__version__"]
