"""One run to make, and what any process needs in order to make it."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sim
from sim.experiments.parcels import Parcel, unpack
from sim.recording.recording import Recording
from sim.scenario.design import Design
from sim.scenario.plugins import blaming_plugins


class Job(NamedTuple):
    design: Design
    run: int
    parcel: Parcel | None = None
    """What another process gets in place of a design that has plugins."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (None if self.parcel else self.design, self.run, self.parcel)


def perform(job: Job, progress: Callable[[float], None] | None = None) -> Recording:
    from sim.model import simulate

    design = unpack(job.parcel) if job.parcel and not job.design else job.design
    if not design.custom:
        return simulate(design, job.run, progress)
    with blaming_plugins(f"A plugin failed in run {job.run + 1} of seed {design.seed}."):
        return simulate(design, job.run, progress)


@cache
def code_digest() -> str:
    """Differs wherever the same job might give another recording."""
    digest = hashlib.sha256(f"{sys.version_info[:2]} {np.__version__}".encode())
    package = Path(sim.__file__).parent
    for path in sorted(set(package.rglob("*.py")) - set(package.glob("examples/**/*.py"))):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
