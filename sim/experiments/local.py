"""Runs on this machine: in this process, joined by workers once there is enough to do."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from sim.experiments.jobs import Job, perform
from sim.experiments.parcels import UnportableError, tell_of
from sim.experiments.worker import Worker
from sim.recording.recording import Recording

_WORTH_A_WORKER = 0.5
"""Seconds of waiting work for each worker, which is about what one takes to start."""

Save = Callable[[int, Recording], None]


def default_jobs() -> int:
    """The cores that this process may use, shared out among pytest-xdist's workers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


class LocalMachine:
    """A worker takes a job only once it is ready, so starting one never delays the answer."""

    def __init__(self, jobs: int) -> None:
        self._most_workers = jobs - 1
        self._waiting: SimpleQueue[tuple[int, Job, Save] | None] = SimpleQueue()
        self._finished: SimpleQueue[tuple[int, Recording] | Exception] = SimpleQueue()
        self._workers: list[tuple[Worker, Thread]] = []
        self._shares: dict[int, float] = {}
        self._switch_interval = sys.getswitchinterval()

    def run(
        self, jobs: Mapping[int, Job], save: Save, progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Recording]]:
        """Yield each job's number and recording. `progress` gets how many runs' worth is done."""
        self._shares.clear()
        for number, job in jobs.items():
            self._waiting.put((number, job, save))
        for done in range(len(jobs)):

            def report(done: int = done) -> None:
                progress(done + sum(list(self._shares.values())))

            number, recording = self._next(report)
            self._shares.pop(number, None)
            yield number, recording

    def close(self) -> None:
        for worker, _ in self._workers:
            self._waiting.put(None)
            worker.kill()
        for worker, thread in self._workers:
            thread.join()
            worker.close()
        sys.setswitchinterval(self._switch_interval)

    def _next(self, report: Callable[[], None]) -> tuple[int, Recording]:
        while True:
            with suppress(Empty):
                if self._finished.empty() and (item := self._waiting.get_nowait()):
                    break
            report()
            try:
                finished = self._finished.get(timeout=0.1)
            except Empty:
                continue
            if isinstance(finished, Exception):
                raise finished
            return finished
        number, job, save = item
        began: list[float] = []

        def advance(share: float) -> None:
            # Timed from the first report on, which leaves out imports.
            self._shares[number] = share
            began.extend(() if began else (time.monotonic(), share))
            if (spent := time.monotonic() - began[0]) > 0.01 and share > began[1]:
                self._hire(spent / (share - began[1]))
            report()

        recording = perform(job, advance)
        save(number, recording)
        return number, recording

    def _hire(self, seconds_each: float) -> None:
        waiting = self._waiting.qsize()
        wanted = min(self._most_workers, waiting, int(waiting * seconds_each / _WORTH_A_WORKER))
        while len(self._workers) < wanted:
            # A worker idles whenever its thread waits for this one to let go of the interpreter.
            sys.setswitchinterval(1e-4)
            worker = Worker()
            thread = Thread(target=self._feed, args=(worker,), daemon=True)
            thread.start()
            self._workers.append((worker, thread))

    def _feed(self, worker: Worker) -> None:
        try:
            worker.wait_until_ready()
            while item := self._waiting.get():
                number, job, save = item
                recording = worker.perform(job, partial(self._shares.__setitem__, number))
                save(number, recording)
                self._finished.put((number, recording))
        except UnportableError as error:
            self._waiting.put(item)
            if self._most_workers:
                self._most_workers = 0
                tell_of(error)
        except Exception as error:
            self._finished.put(error)
