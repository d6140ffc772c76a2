"""Runs on this machine: in this process, joined by loky's workers once there is enough to do."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, Pipe
from queue import Empty, SimpleQueue
from threading import Lock, Thread, get_ident

from sim.experiments.errors import WorkerLostError
from sim.experiments.jobs import Job, Save, perform
from sim.experiments.serialization import UnportableError
from sim.recording.recording import Recording

_WORTH_A_WORKER = 0.5
"""Seconds of waiting work for each worker, which is about what one takes to start."""

_spawning = Lock()


def default_jobs() -> int:
    """The cores that this process may use, shared out among pytest-xdist's workers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


class LocalExecutor:
    """A worker takes a job only once it is ready, so starting one never delays the answer."""

    def __init__(self, jobs: int) -> None:
        self._most_workers = jobs - 1
        self._waiting: SimpleQueue[tuple[int, Job, Save] | None] = SimpleQueue()
        self._finished: SimpleQueue[tuple[int, Recording] | BaseException] = SimpleQueue()
        self._feeders: list[Thread] = []
        self._feeder_by_pid: dict[int, int] = {}
        self._cleanup = ExitStack()

    def run(
        self, jobs: Mapping[int, Job], save: Save, progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Recording]]:
        for number, job in jobs.items():
            self._waiting.put((number, job, save))
        done = 0
        while done < len(jobs):
            with suppress(Empty):
                if self._finished.empty() and (item := self._waiting.get_nowait()):
                    self._run_here(*item, done, progress)
            finished = self._finished.get()
            if isinstance(finished, UnportableError):
                if self._most_workers:
                    finished.warn()
                self._most_workers = 0
            elif isinstance(finished, BaseException):
                raise finished
            else:
                done += 1
                progress(done + self._finished.qsize())
                yield finished

    def close(self) -> None:
        for _ in self._feeders:
            self._waiting.put(None)
        self._cleanup.close()
        for feeder in self._feeders:
            feeder.join()

    def _run_here(
        self, number: int, job: Job, save: Save, done: int, progress: Callable[[float], None]
    ) -> None:
        began: list[float] = []

        def advance(share: float) -> None:
            # Timed from the first report on, which leaves out imports.
            began.extend(() if began else (time.monotonic(), share))
            if (spent := time.monotonic() - began[0]) > 0.01 and share > began[1]:
                self._scale_up(spent / (share - began[1]))
            progress(done + self._finished.qsize() + share)

        save(number, recording := perform(job, advance))
        self._finished.put((number, recording))

    def _scale_up(self, seconds_each: float) -> None:
        waiting = self._waiting.qsize()
        wanted = min(self._most_workers, waiting, int(waiting * seconds_each / _WORTH_A_WORKER))
        if (more := wanted - len(self._feeders)) > 0:
            # A worker idles whenever its feeder waits for this thread to let go of the interpreter.
            self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(1e-4)
            # A further pool, since loky resizes one only after its running jobs have ended.
            pool = self._cleanup.enter_context(process_pool(more))
            for _ in range(more):
                feeder = Thread(target=self._feed, args=(pool,), daemon=True)
                feeder.start()
                self._feeders.append(feeder)

    def _feed(self, pool: futures.Executor) -> None:
        """Keeps one worker busy, from when one answers that no other feeder has claimed."""
        from loky.process_executor import TerminatedWorkerError

        try:
            me = get_ident()
            while self._feeder_by_pid.setdefault(pool.submit(os.getpid).result(), me) != me:
                time.sleep(0.05)
            while item := self._waiting.get():
                number, job, save = item
                save(number, recording := pool.submit(perform, job).result())
                self._finished.put((number, recording))
        except TerminatedWorkerError as error:
            status = ", ".join(re.findall(r"\((-?\d+)\)", str(error))) or "unknown"
            told = f"A worker process died (status {status}). If memory ran out, use fewer --jobs."
            self._finished.put(WorkerLostError(told))
        except BaseException as error:
            if isinstance(error, UnportableError):
                self._waiting.put(item)
            self._finished.put(error)


@contextmanager
def process_pool(workers: int) -> Iterator[futures.Executor]:
    """Unlike `multiprocessing`, loky neither forks nor imports the user's script again."""
    from loky import ProcessPoolExecutor

    # Set in this process, since loky's `env` option does not reach its resource trackers.
    environment = _environment(
        OPENBLAS_NUM_THREADS="1",
        LOKY_MAX_MEMORY_LEAK_SIZE="1e18",  # A large run after a small one is no leak.
        PYTHONSAFEPATH="1",  # Or a `queue.py` in the current folder would be imported.
        PYTHONFAULTHANDLER=os.getenv("PYTHONFAULTHANDLER", ""),  # loky's default is on.
        # After an abrupt exit a tracker frees the semaphores, which the user need not hear of.
        PYTHONWARNINGS=os.getenv("PYTHONWARNINGS", "") + ",ignore:resource_tracker",
    )
    ours, theirs = Pipe()
    with ours, theirs, ExitStack() as stack:
        with _spawning, environment, _sigint_blocked():
            pool = ProcessPoolExecutor(workers, initializer=_initialize, initargs=(theirs,))
            stack.callback(pool.shutdown, kill_workers=True)
            pool.submit(int)  # The first task starts the processes.
        yield pool


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Workers inherit the mask. Otherwise Ctrl-C prints a traceback from each that is starting."""
    with ExitStack() as stack:
        if os.name == "posix":
            resource_tracker.ensure_running()  # It would unblock the signal as it starts.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _initialize(parent: Connection) -> None:
    def exit_with_parent() -> None:
        with suppress(OSError):
            parent.poll(None)  # Nothing is ever sent, so this waits for the other end to close.
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the pool.
    Thread(target=exit_with_parent, daemon=True).start()
    if parent.fileno() != 1:  # As it can be if the parent's standard output is closed.
        os.dup2(2, 1)  # What plugins print must stay out of the parent's output.
    sys.stdout = sys.stderr  # Which buffers no line that a killed worker would lose.
    import sim.model  # noqa: F401  A worker is not ready until it has loaded the simulator.
