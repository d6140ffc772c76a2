"""Where a sample of requests spend their time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sim.recording.recording import Activity, SampledRequest, Span


class Trace:
    """What one task does for a request. Work that runs beside it gets a `fork`."""

    __slots__ = ("_clock", "_halts", "_steps", "attempt")

    def __init__(self, clock: Callable[[], float], attempt: int = 1) -> None:
        self._clock = clock
        self._steps: list[tuple[float, Trace | tuple[str, Activity, int]]] = []
        self._halts: tuple[Span, ...] = ()
        self.attempt = attempt

    def enter(self, component: str, activity: Activity) -> None:
        """The request does this from now until it does something else."""
        self._steps.append((self._clock(), (component, activity, self.attempt)))

    def fork(self) -> "Trace":
        return Trace(self._clock, self.attempt)

    def follow(self, fork: "Trace", since: float | None = None) -> None:
        """The request waits for what `fork` does."""
        self._steps.append((self._clock() if since is None else since, fork))

    def halt(self, component: str) -> None:
        """Whatever the request seems to do until `resume`, a paused node holds it."""
        self._halts += (Span(component, "paused", self._clock(), math.inf, self.attempt),)

    def resume(self, component: str) -> None:
        self._halts = tuple(
            each._replace(end=min(each.end, self._clock())) if each.component == component else each
            for each in self._halts
        )

    def spans(self, until: float) -> list[Span]:
        spans: list[Span] = []
        end = until
        for start, step in reversed(self._steps):
            if start < end:
                if isinstance(step, Trace):
                    spans += reversed(step.spans(end))
                else:
                    spans.append(Span(step[0], step[1], start, end, step[2]))
            end = start if start < until else until
        spans.reverse()
        for halt in self._halts:
            before = [each._replace(end=min(each.end, halt.start)) for each in spans]
            after = [each._replace(start=max(each.start, halt.end)) for each in spans]
            held = halt._replace(end=min(halt.end, until))
            spans = [each for each in (*before, held, *after) if each.start < each.end]
        return spans


@dataclass(slots=True)
class Followed:
    draw: float
    scope: str
    start: float
    trace: Trace
    end: float | None = None
    outcome: Any = "unfinished"


class TraceSample:
    """A uniform sample of bounded size: a request is in it while its draw is below `share`."""

    def __init__(self, clock: Callable[[], float], size: int, expected: float) -> None:
        self._clock = clock
        self._size = size
        self._followed: list[Followed] = []
        self.share = size / max(size, expected, 1)

    def follow(self, scope: str, draw: float) -> Followed:
        followed = Followed(draw, scope, self._clock(), Trace(self._clock))
        self._followed.append(followed)
        if len(self._followed) > 2 * self._size:
            self.share /= 2
            self._followed = [each for each in self._followed if each.draw < self.share]
        return followed

    def finish(self, duration: float) -> Iterator[SampledRequest]:
        """The traces are let go, which spares the collector a walk over them."""
        followed, self._followed = self._followed, []
        for each in followed:
            if each.start < duration:
                end = self._clock() if each.end is None else each.end
                spans = each.trace.spans(end)
                yield SampledRequest(
                    each.scope, each.start, end, each.outcome, spans, 1 / self.share
                )
