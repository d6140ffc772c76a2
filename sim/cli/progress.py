"""Tells how long a command will take: beside a bar in a terminal, and otherwise in a line."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import typer

from sim.experiments.forecast import Forecast, pilot_pace, rounds, work_of_run
from sim.scenario.design import Design

if TYPE_CHECKING:
    from sim.experiments.runner import Runner

LONG = 60.0
"""Seconds. A shorter wait is not announced."""
_SURELY_SHORT = 1_000_000
"""Steps, for which `sim check` does not even load the simulator."""
_SEARCH_RUNS = 30
"""An example, of the usual size."""
_GROWTH = 3
"""How many times as long it must turn out, to be announced again."""
_REFRESH = 0.2


def roughly(seconds: float) -> str:
    """No more exact than an estimate is."""
    unit, size = ("h", 3600) if seconds >= 5400 else ("min", 60) if seconds >= 90 else ("s", 1)
    return f"{float(f'{seconds / size:.{1 if seconds < 10 else 2}g}'):g}{unit}"


def _describe_pace(each: float, lanes: int) -> str:
    return f"A run takes about {roughly(each)}" + f", and {lanes} go at once" * (lanes > 1) + "."


def _describe_search(each: float, lanes: int) -> str:
    example = roughly(each * rounds(_SEARCH_RUNS, lanes))
    return f"A search makes runs until it has its answer: {_SEARCH_RUNS} would take {example}."


def _describe_more(design: Design) -> str:
    """What the first runs may call for."""
    from sim.experiments.runner import looks

    counts = looks(design)
    more = f"up to {counts[-1]} runs of a design, or " * (len(counts) > 1)
    return f"A verdict in doubt can take {more}a longer run." * bool(design.slos)


def describe_times(design: Design, variants: int) -> str:
    """For `sim check`, which runs none of the user's code. Empty unless it will take long."""
    work = work_of_run(design)
    repeats = variants * (1 if design.runs == "auto" else design.runs)
    if design.custom or design.handlers or work * repeats < _SURELY_SHORT:
        return ""
    from sim.experiments.local import default_jobs
    from sim.experiments.runner import looks
    from sim.results.wording import plural

    runs, lanes = looks(design)[0], default_jobs()
    each = work * (pilot_pace(design) or 0.0)
    one, every = (each * rounds(count, lanes) for count in (runs, runs * variants))
    if every < LONG:
        return ""
    compare = f", and sim compare about {roughly(every)}" * (variants > 1)
    sentences = [
        f"On this machine sim run takes about {roughly(one)} for {plural(runs, 'run')}{compare}.",
        _describe_more(design),
        _describe_search(each, lanes) * bool(design.slos),
    ]
    return " ".join(filter(None, sentences))


class Announcer:
    """Says how long it will take, once that is known to be long."""

    def __init__(self, forecast: Forecast, say: Callable[[str], None], *, is_search: bool) -> None:
        self._forecast, self._say, self._is_search = forecast, say, is_search
        self._least = LONG

    def update(self, left: float) -> None:
        forecast = self._forecast
        each, lanes = forecast.seconds_each() or 0.0, forecast.lanes
        likely = max(left, each * rounds(_SEARCH_RUNS, lanes) * self._is_search)
        if likely < self._least:
            return
        self._least = _GROWTH * likely
        if left < likely:
            self._say(f"{_describe_pace(each, lanes)} {_describe_search(each, lanes)}")
            return
        more = _describe_more(next(iter(forecast.designs.values())))
        more = "The search may then ask for more." if self._is_search else more
        self._say(f"About {roughly(left)} to go. {_describe_pace(each, lanes)} {more}".strip())


@contextmanager
def showing_progress(runner: "Runner", *, is_search: bool = False) -> Iterator[None]:
    bar, last = None, -math.inf

    def say(line: str) -> None:
        if bar:
            bar.console.print(line, markup=False, highlight=False)
        else:
            typer.echo(line, err=True)

    def update(done: float, total: int) -> None:
        nonlocal last
        if time.monotonic() < last + _REFRESH:
            return
        if (left := runner.forecast.seconds_left()) is not None:
            announcer.update(left)
        if bar:
            ahead = f"about {roughly(max(1, left))} left{' for these' * is_search}" if left else ""
            total += len(runner.forecast.later)
            bar.update(task, completed=done, total=total, description=ahead, visible=True)
        last = time.monotonic()

    announcer = Announcer(runner.forecast, say, is_search=is_search)
    runner.progress = update
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            counts = "{task.completed:.0f} of {task.total:.0f} runs" + " so far" * is_search
            columns = ("Simulating", BarColumn(20), counts, "{task.description}")
            bar = Progress(*columns, console=Console(stderr=True), transient=True)
            task = stack.enter_context(bar).add_task("", total=1, visible=False)
        yield
