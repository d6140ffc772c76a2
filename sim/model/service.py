"""The one interface of the model: a service takes a request and works towards a reply."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import floor, inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from sim.kernel import Work
from sim.recording.recording import Cause, Reason
from sim.recording.traces import Trace
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.clients import Flow
    from sim.model.node import Node

T = TypeVar("T")
Outcome = Literal["served", "failed", "timed_out", "rejected"]

OPEN, PACED, MESSAGE = range(SOURCES := 3)
"""What a request's source does when the system falls behind.

An open one sends on. A paced one waits before it sends more, as a closed loop does. A message
at its first delivery is open, and may come back even from where it is refused.
"""
_ABANDONED, _DROPS = "abandoned", "drops"


class Reply:
    """How a call ended. Failures are replies: an exception is a bug, and stops the run.

    Replies are never changed, so a store or a cache can hold one and hand it to every reader.
    """

    __slots__ = ("ok", "outcome", "promises", "size", "status", "value", "version")

    def __init__(
        self,
        outcome: Outcome = "served",
        version: int = 0,
        value: Any = None,
        size: float = 0.0,
        status: int = 200,
    ) -> None:
        self.outcome = outcome
        self.ok = outcome == "served"
        self.version = version
        self.value = value
        self.status = status
        """From 400 on, a served reply is a correct refusal."""
        self.promises: tuple[tuple[Hashable, float], ...] = ()
        self.size = size
        """In bytes, where a handler gave one."""


class Refusal(Reply):
    """A reply that is not served, and says why. `by` is the component that refused the call."""

    __slots__ = ("cause",)

    def __init__(self, outcome: Outcome, reason: Reason, by: str = "") -> None:
        super().__init__(outcome)
        self.cause = Cause(reason, by)


class Unversioned(Reply):
    """A served reply that says nothing of the key's data, and so is neither fresh nor stale."""

    __slots__ = ()


def with_cause(reply: Reply, by: str) -> Refusal:
    """An unserved reply with its cause, which lies with `by` unless it names another."""
    if not isinstance(reply, Refusal):
        refusal = Refusal(reply.outcome, "timeout" if reply.outcome == "timed_out" else "error", by)
        refusal.value, refusal.status, refusal.size = reply.value, reply.status, reply.size
        return refusal
    return reply if reply.cause.by else Refusal(reply.outcome, reply.cause.reason, by)


def is_server_error(reply: Reply) -> bool:
    """Whether an unserved reply would be a 5xx, and not the caller's fault as a 429 is."""
    is_limited = isinstance(reply, Refusal) and reply.cause.reason in ("rate_limit", "throttled")
    return not is_limited and not 400 <= reply.status < 500


OK = Reply()
IGNORED = Unversioned()
"""Stands in for a failure under `fallback: ignore`."""
FAILED = Reply("failed")
TIMED_OUT = Reply("timed_out")
QUEUE_FULL = Refusal("rejected", "full_queue")
NO_NODE = Refusal("failed", "no_node")


@dataclass(slots=True)
class Call:
    """One caller's call, as its callee may know it."""

    callee: str
    is_given_up: Callable[[], bool] = bool


_NO_CALL = Call("")
_blank = object.__new__


class Sender(NamedTuple):
    """The caller, as the network and the callee see it."""

    node: Node
    zones: Place
    prefers_zone: bool
    connections: float
    """The most that it has open to the callee."""
    gives_up_at: float = inf

    @property
    def role(self) -> str:
        return self.node.role


class Cancellation:
    """Tells all work for one copy of a hedged call that another copy has won."""

    def __init__(self, within: Cancellation | None) -> None:
        self.is_done: bool = bool(within and within.is_done)
        self.listeners: list[Callable[[], None]] = []
        if within:
            within.listeners.append(self.cancel)

    def cancel(self) -> None:
        self.is_done = True
        while self.listeners:
            self.listeners.pop()()


class Request:
    """A client's request, as one call sees it. To alter one for a call, alter a `copy`."""

    def __init__(
        self, flow: Flow, start: float, key: Any, session: int | None, source: int = OPEN
    ) -> None:
        self.flow = flow
        self.source = source
        self.start = start
        self.key = key
        self.session = session
        self.trace: Trace | None = None
        self.deadline = inf
        """When a caller that propagates its deadline gives up."""
        self.cancellation: Cancellation | None = None
        self.call = _NO_CALL
        """The latest that has retries, hedges or a caller who fills a cache."""
        self.tried: Any = None
        """A list of the nodes that the attempts of that `call` have gone to, if it has a choice."""
        self.sender: Sender | None = None
        """Set only in scenarios with zones or a partition."""
        self.repeat: tuple[int | str, ...] = ()
        """Tells apart the times that it reaches one step: by the repeats and calls on the way."""
        self.payload: Any = None
        """What the callee needs besides the key."""
        self.notes: dict[Any, Any] = {}
        """Shared by all copies, calls and retries of the client's request."""

    def abandon(self) -> None:
        """A caller has stopped waiting for the work that this `followed` request was given to."""
        self.notes[_ABANDONED] = True
        if self.trace is not None:
            self.trace.give_up("cancelled" if self.is_cancelled else "timed_out")

    @property
    def left_work_behind(self) -> bool:
        return _ABANDONED in self.notes

    @property
    def drops(self) -> list[Any] | None:
        """Where resources note what they turn away, for a queue that may deliver it again."""
        return self.notes.get(_DROPS)

    def note_drops(self) -> list[Any]:
        self.notes[_DROPS] = drops = list[Any]()
        return drops

    def detached(self) -> Request:
        """A copy for work that goes on by itself, after the request has been answered."""
        twin = self.copy()
        twin.trace, twin.source = None, OPEN
        twin.outlive_callers()
        return twin

    def outlive_callers(self) -> None:
        self.deadline, self.cancellation, self.call = inf, None, _NO_CALL

    @property
    def is_cancelled(self) -> bool:
        return self.cancellation is not None and self.cancellation.is_done

    def copy(self) -> Request:
        twin = _blank(Request)
        twin.flow = self.flow
        twin.source = self.source
        twin.start = self.start
        twin.key = self.key
        twin.session = self.session
        twin.trace = self.trace
        twin.deadline = self.deadline
        twin.cancellation = self.cancellation
        twin.call = self.call
        twin.tried = self.tried
        twin.sender = self.sender
        twin.repeat = self.repeat
        twin.payload = self.payload
        twin.notes = self.notes
        return twin

    def fork(self) -> Request:
        """The request for work that runs in a task of its own."""
        if self.trace is None:
            return self
        twin = self.copy()
        twin.trace = self.trace.fork()
        return twin

    def followed(self) -> Request:
        """A fork that this request now waits for."""
        if self.trace is None:
            return self
        twin = self.copy()
        twin.trace = self.trace.followed()
        return twin


Service = Callable[[Request], Work[Reply]]
"""Call it as `reply = yield from service(request)`."""


def untried(nodes: Sequence[T], tried: list[T], uniform: float) -> T:
    """One at random, and one that the call has not been to while there is any."""
    if tried:
        nodes = [each for each in nodes if each not in tried] or nodes
    tried.append(chosen := nodes[floor(uniform * len(nodes))])
    return chosen


def at_once(reply: Reply) -> Work[Reply]:
    return reply
    yield


def never() -> Work[Reply]:
    """A lost message: nothing will wake this."""
    yield None
    raise AssertionError("a lost message was woken")
