"""A stable sort of more requests than fit in memory."""

import heapq
import operator
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TypeVar

RUN_BYTES = 32_000_000
BLOCKS_PER_RUN = 400

_Fields = TypeVar("_Fields", bound=tuple[str | None, ...])
_by_time = operator.itemgetter(0)


def sort_on_disk(rows: Iterable[tuple[float, _Fields]]) -> Iterator[tuple[float, _Fields]]:
    """Yields (time, fields) by time. Sorted runs of about RUN_BYTES go to a private file."""
    runs: list[Iterable[tuple[float, _Fields]]] = []
    run: list[tuple[float, _Fields]] = []
    size = 0
    with tempfile.TemporaryFile() as file:
        for row in rows:
            run.append(row)
            size += 350 + sum(map(len, filter(None, row[1])))
            if size >= RUN_BYTES:
                run.sort(key=_by_time)
                start, block = file.tell(), len(run) // BLOCKS_PER_RUN + 1
                for first in range(0, len(run), block):
                    pickle.dump(run[first : first + block], file)
                runs.append(_read_run(file, start, file.tell()))
                run, size = [], 0
        run.sort(key=_by_time)
        yield from heapq.merge(*runs, run, key=_by_time)


def _read_run(file: IO[bytes], position: int, end: int) -> Iterator[tuple[float, _Fields]]:
    while position < end:
        file.seek(position)
        block = pickle.load(file)
        position = file.tell()
        yield from block
