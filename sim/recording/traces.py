"""Where a sample of requests spend their time, and the calls that they lead to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from sim.recording.recording import Activity, BareSpan, SampledRequest, Span

_END, _OUTCOME = 4, 5
_Attempt = list[Any]
"""The fields of an `Attempt`, of which the end and the outcome are filled in later."""
_Place = tuple[int | None, int, tuple[list[_Attempt], ...]]
"""The index of the call that a task serves and `Trace.attempt` as that began, and then for each
wait since then that may be given up, the calls that it is for."""


class Clock(Protocol):
    now: float


class Trace:
    """What one task does for a request. Work that runs beside it gets a `fork`."""

    __slots__ = ("_awaited", "_clock", "_halts", "_place", "_steps", "attempt", "calls")

    _awaited: list[_Attempt]

    def __init__(
        self, clock: Clock, calls: list[_Attempt], place: _Place = (None, 1, ()), attempt: int = 1
    ) -> None:
        self._clock = clock
        self._steps: list[tuple[float, Any, Activity | None, int]] = []
        """When each began, and then its component and activity, or else a fork."""
        self._halts: tuple[Span, ...] = ()
        self._place = place
        self.calls = calls
        """Of the whole request, in the order in which they began."""
        self.attempt = attempt
        """One more than the repeats of all the calls that it is within."""

    def enter(self, component: str, activity: Activity) -> None:
        """The request does this from now until it does something else."""
        self._steps.append((self._clock.now, component, activity, self.attempt))

    def begin_call(self, component: str, endpoint: str) -> tuple[_Attempt, _Place]:
        """Gives what `end_call` needs."""
        parent, first, waits = place = self._place
        attempt = self.attempt - first + 1
        call = [parent, component, endpoint, self._clock.now, None, "unfinished", attempt]
        self._place = len(self.calls), self.attempt, ()
        self.calls.append(call)
        for awaited in waits:
            awaited.append(call)
        return call, place

    def end_call(self, begun: tuple[_Attempt, _Place], outcome: str) -> None:
        call, self._place = begun
        if call[_END] is None:
            call[_END], call[_OUTCOME] = self._clock.now, outcome

    def fork(self) -> "Trace":
        return Trace(self._clock, self.calls, self._place, self.attempt)

    def followed(self) -> "Trace":
        """A fork that the request waits for from now, and may `give_up` on."""
        parent, first, waits = self._place
        awaited: list[_Attempt] = []
        fork = Trace(self._clock, self.calls, (parent, first, (*waits, awaited)), self.attempt)
        fork._awaited = awaited
        self._steps.append((self._clock.now, fork, None, 0))
        return fork

    def follow(self, fork: "Trace", since: float) -> None:
        """It turns out that the request has been waiting for what `fork` does."""
        self._steps.append((since, fork, None, 0))

    def give_up(self, outcome: str) -> None:
        """For their caller, the calls that this fork has open end now. Their callees work on."""
        for call in self._awaited:
            if call[_END] is None:
                call[_END], call[_OUTCOME] = self._clock.now, outcome

    def halt(self, component: str) -> None:
        """Whatever the request seems to do until `resume`, a paused node holds it."""
        self._halts += (Span(component, "paused", self._clock.now, math.inf, self.attempt),)

    def resume(self, component: str) -> None:
        if self._halts:
            self._halts = tuple(
                e._replace(end=min(e.end, self._clock.now)) if e.component == component else e
                for e in self._halts
            )

    def path(self, until: float) -> list[BareSpan]:
        """The critical one."""
        spans: list[BareSpan] = []
        self._add_latest_first(spans, until)
        spans.reverse()
        return spans

    def _add_latest_first(self, spans: list[BareSpan], until: float) -> None:
        first, end = len(spans), until
        for start, what, activity, attempt in reversed(self._steps):
            if start < end:
                if activity is None:
                    what._add_latest_first(spans, end)
                else:
                    spans.append((what, activity, start, end, attempt))
            end = start if start < until else until
        for halt in self._halts:
            own = list(map(Span._make, spans[first:]))
            after = [each._replace(start=max(each.start, halt.end)) for each in own]
            before = [each._replace(end=min(each.end, halt.start)) for each in own]
            held = halt._replace(end=min(halt.end, until))
            spans[first:] = [each for each in (*after, held, *before) if each.start < each.end]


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

    def __init__(self, clock: Clock, size: int, expected: float) -> None:
        self._clock = clock
        self._size = size
        self._followed: list[Followed] = []
        self.share = size / max(size, expected, 1)

    def follow(self, scope: str, draw: float) -> Followed:
        followed = Followed(draw, scope, self._clock.now, Trace(self._clock, []))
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
                end = self._clock.now if each.end is None else each.end
                path, calls = each.trace.path(end), list(map(tuple, each.trace.calls))
                yield SampledRequest(
                    each.scope, each.start, end, each.outcome, path, 1 / self.share, calls
                )
