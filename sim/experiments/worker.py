"""A process that makes runs for its parent, which talks to it in pickles over pipes.

Unlike `multiprocessing`, this neither forks nor imports the user's script again, so it works in a
script without a `__main__` guard, in a notebook and in a process that has threads.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from sim.errors import InputError
from sim.experiments.errors import WorkerLostError
from sim.experiments.jobs import Job, perform
from sim.recording.recording import Recording


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


class Worker:
    """The parent's end."""

    def __init__(self) -> None:
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
        )

    def wait_until_ready(self) -> None:
        self._ask(None, lambda share: None)

    def perform(self, job: Job, progress: Callable[[float], None]) -> Recording:
        recording: Recording = self._ask(job, progress)
        return recording

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def _ask(self, request: object, progress: Callable[[float], None]) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            _send(self._process.stdin, request)
            while isinstance(reply := pickle.load(self._process.stdout), float):
                progress(reply)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.kill()
            raise WorkerLostError(
                f"A worker process died (status {self._process.returncode}). "
                "If memory ran out, use fewer --jobs."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def serve() -> None:
    """The worker's end. It stops at the first read or write after its parent has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What custom code prints must stay out of the pipe.
    import sim.model  # noqa: F401  A worker is not ready until it has loaded the simulator.

    reported = time.monotonic()

    def report(share: float) -> None:
        nonlocal reported
        if time.monotonic() > reported + 0.1:
            reported = time.monotonic()
            _send(replies, float(share))

    while True:
        try:
            job = pickle.load(sys.stdin.buffer)
            reply: object = perform(job, report) if job else None
        except (EOFError, BrokenPipeError):
            os._exit(0)
        except InputError as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
        try:
            _send(replies, reply)
        except OSError:
            os._exit(0)
