"""Runs on a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from itertools import islice
from threading import Lock
from typing import Any

from sim.errors import InputError
from sim.experiments.errors import WorkerLostError
from sim.experiments.jobs import Job, Save, code_digest, perform
from sim.experiments.serialization import UnportableError
from sim.recording.recording import Recording

_one_at_a_time = Lock()


def _perform_remotely(digest: str, job: bytes) -> bytes:
    if digest != code_digest():
        raise InputError(
            "the cluster's workers have another version of Windtunnel, NumPy or Python than this "
            "machine, so their results could differ: install the same ones"
        )
    # A worker's threads share one interpreter: they would gain nothing by taking turns.
    with _one_at_a_time:
        return pickle.dumps(perform(pickle.loads(job)), pickle.HIGHEST_PROTOCOL)


class DaskExecutor:
    """Dask itself repeats the runs of a worker that dies."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("a cluster needs Dask: pip install 'dask[distributed]'") from None
        self._address = address
        self._dask: Any = distributed
        self._warned = False
        try:
            self._client = self._dask.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def run(
        self, jobs: Mapping[int, Job], save: Save, progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Recording]]:
        """Few jobs are out at a time, so that results never pile up."""
        waiting, out = iter(jobs.items()), dict[Any, int]()
        finished = self._dask.as_completed(loop=self._client.loop)
        for done in range(len(jobs)):
            try:
                room = 2 * sum(self._client.nthreads().values()) + 2 - len(out)
                for number, job in islice(waiting, max(room, 0)):
                    arguments = code_digest(), pickle.dumps(job)
                    future = self._client.submit(_perform_remotely, *arguments, pure=False)
                    out[future] = number
                    finished.add(future)
                future = next(finished)
                number = out.pop(future)
                recording = pickle.loads(future.result())
            except UnportableError as error:
                if not self._warned:
                    self._warned = True
                    error.warn()
                recording = perform(jobs[number])
            except (self._dask.KilledWorker, CancelledError, OSError) as error:
                raise WorkerLostError(
                    f"The cluster at {self._address} lost a run ({type(error).__name__})."
                ) from None
            future.release()
            save(number, recording)
            progress(done + 1)
            yield number, recording

    def close(self) -> None:
        self._client.close()
