"""What a replayed log holds, known before the run."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path


@dataclass(frozen=True)
class Survey:
    """The rank of each key and address, the most frequent first."""

    keys: dict[str | None, int]
    addresses: dict[str | None, int]


def survey(path: Path) -> Survey:
    status = path.stat()
    return _survey(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4)
def _survey(path: Path, *version: int) -> Survey:
    from sim.calibration import read_log

    keys: Counter[str | None] = Counter()
    addresses: Counter[str | None] = Counter()
    for entry in read_log(path):
        keys[entry.key] += 1
        addresses[entry.address] += 1
    return Survey(_ranks(keys), _ranks(addresses))


def _ranks(counts: Counter[str | None]) -> dict[str | None, int]:
    return {name: rank for rank, (name, _) in enumerate(counts.most_common())}
