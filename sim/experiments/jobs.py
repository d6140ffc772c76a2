"""One run to make, how any process makes it, and the interface of what makes many."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from sim.experiments.serialization import SerializedDesign, deserialize
from sim.recording.recording import Recording
from sim.scenario.design import Design
from sim.scenario.plugins import blaming_plugins


class Job(NamedTuple):
    design: Design
    run: int
    serialized: SerializedDesign | None = None
    """What another process gets in place of a design that has plugins."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (None if self.serialized else self.design, self.run, self.serialized)


Save = Callable[[int, Recording], None]


class Executor(Protocol):
    def run(
        self, jobs: Mapping[int, Job], save: Save, progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Recording]]:
        """Yield each job's number and recording, in any order.

        `save` gets them first, on any thread. `progress` gets how many runs' worth is done.
        """

    def close(self) -> None:
        """Abandon the jobs that are left."""


def perform(job: Job, progress: Callable[[float], None] | None = None) -> Recording:
    from sim.model import simulate

    design = deserialize(job.serialized) if job.serialized and not job.design else job.design
    if not design.custom:
        return simulate(design, job.run, progress)
    with blaming_plugins(f"A plugin failed in run {job.run + 1} of seed {design.seed}."):
        return simulate(design, job.run, progress)


@cache
def code_digest() -> str:
    """Differs wherever the same job might give another recording."""
    digest = hashlib.sha256(f"{sys.version_info[:2]} {np.__version__}".encode())
    package = Path(__file__).parents[1]
    for path in sorted(set(package.rglob("*.py")) - set(package.glob("examples/**/*.py"))):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
