"""Makes sure that workers take part in a job, however small it is."""

from contextlib import contextmanager
from time import sleep
from unittest.mock import patch

from sim.experiments.local import LocalExecutor


@contextmanager
def waiting_for_workers(then=lambda: None):
    """Before its first run, this process starts its workers and waits until one reports back."""
    run_here = LocalExecutor._run_here

    def late(executor, *arguments):
        if not executor._feeders:
            executor._scale_up(seconds_each=60)
            for _ in range(6000):
                if not executor._finished.empty():
                    break
                sleep(0.01)
            else:
                raise TimeoutError("no worker reported back")
            then()
        run_here(executor, *arguments)

    with patch.object(LocalExecutor, "_run_here", late):
        yield
