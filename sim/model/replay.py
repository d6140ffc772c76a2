"""What a replayed log holds, known before the run."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sim.files import file_version
from sim.scenario.design import Design


@dataclass(frozen=True)
class Survey:
    """The rank of each key and address, the most frequent first."""

    keys: dict[str | None, int]
    addresses: dict[str | None, int]
    requests: int
    length: float
    """The seconds until one more request would have been due."""


def survey(path: Path) -> Survey:
    return _survey(path, file_version(path))


@lru_cache(maxsize=4)
def _survey(path: Path, version: object) -> Survey:
    from sim.calibration import read_log

    keys: Counter[str | None] = Counter()
    addresses: Counter[str | None] = Counter()
    last = 0.0
    for entry in read_log(path):
        last = entry.time
        keys[entry.key] += 1
        addresses[entry.address] += 1
    return Survey(
        _ranks(keys),
        _ranks(addresses),
        keys.total(),
        last * keys.total() / max(1, keys.total() - 1),
    )


def end_of_load(design: Design) -> float | None:
    """When the last log runs out, if logs are all the load and that is within the measured time."""
    logs = [each.replay for each in design.clients.values()]
    end = max(survey(e.path).length / e.speed if e else math.inf for e in logs) / design.load_factor
    return end if design.warmup < end < design.duration else None


def _ranks(counts: Counter[str | None]) -> dict[str | None, int]:
    return {name: rank for rank, (name, _) in enumerate(counts.most_common())}
