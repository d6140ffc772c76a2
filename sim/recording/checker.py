"""Judges a data set by what callers were told, what was committed and what is finally held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, partial
from math import inf
from operator import attrgetter

from sim.recording.recorder import Counter, Recorder
from sim.recording.sessions import BLANK, Note, SessionNotes
from sim.recording.traces import Clock

VersionOf = Callable[[Hashable], int]
Expectation = tuple[float, int, float, Note]
"""As a read begins: the time, the key's newest version and its time, and the session's note."""

_FEWEST_ACKS_TO_PRUNE = 6


class LogicalWrite:
    """One logical write, over all its attempts, for a request that was offered at `start`."""

    __slots__ = (
        "acknowledged_at", "began", "callers", "checker", "effects", "elsewhere", "ended", "key",
        "overwritten_by", "scope", "session", "start", "undone", "version", "writes",
    )  # fmt: skip

    version: int
    """Once it is acknowledged: the version that its caller was first told of."""
    writes: int
    """Likewise: how many it stands for, with the older ones that have been pruned."""

    def __init__(
        self,
        checker: Checker,
        key: Hashable,
        scope: str,
        start: float,
        session: int | None,
        began: float,
    ) -> None:
        self.checker = checker
        self.key = key
        self.scope = scope
        self.start = start
        self.session = session
        self.began = began
        self.callers = 1
        """How many wait for it now."""
        self.ended = inf
        self.effects = 0
        self.elsewhere = 0
        """Its effects in other stores, which a cache fell back on."""
        self.acknowledged_at: float | None = None
        self.undone = False
        """Whether a failover has discarded every effect that it had."""
        self.overwritten_by: tuple[LogicalWrite, float] | None = None
        """A late attempt that replaced it before it was acknowledged."""


class _History:
    """What is remembered of one key."""

    __slots__ = ("acks", "newest", "newest_at", "prune_at", "writer")

    def __init__(self) -> None:
        self.newest = 0
        """The newest version that has been acknowledged."""
        self.newest_at = 0.0
        self.writer: LogicalWrite | None = None
        self.acks: list[LogicalWrite] = []
        self.prune_at = _FEWEST_ACKS_TO_PRUNE


_UNWRITTEN = _History()


class Checker:
    """Memory follows the keys written, and the sessions that have touched each.

    `safe` gives the version of a key that no fault should take away. It only guides forgetting.
    """

    def __init__(self, name: str, recorder: Recorder, clock: Clock, safe: VersionOf) -> None:
        self.name = name
        self._recorder = recorder
        self._clock = clock
        self._safe = safe
        self._stalest = 0.0
        self._keys: dict[Hashable, _History] = defaultdict(_History)
        self._sessions = SessionNotes()
        self._diverted: dict[Hashable, set[VersionOf]] = {}
        self._reads = self._by_scope("reads")
        self._own_reads = self._by_scope("own_reads")
        self._repeat_reads = self._by_scope("repeat_reads")

    def take_stalest(self) -> float:
        """The age of the oldest write that a read has missed, since this was last asked."""
        stalest, self._stalest = self._stalest, 0.0
        return stalest

    def begin_read(self, key: Hashable, session: int | None) -> Expectation:
        history = self._keys.get(key, _UNWRITTEN)
        note = BLANK if session is None else self._sessions.get(session, key)
        return self._clock.now, history.newest, history.newest_at, note

    def end_read(
        self,
        key: Hashable,
        session: int | None,
        scope: str,
        start: float,
        expected: Expectation,
        version: int,
    ) -> None:
        """A read was served with `version`."""
        began, newest, newest_at, (wrote, saw) = expected
        self._reads(scope).add(start)
        metric = "stale_read_ratio"
        if version < newest:
            self._stalest = max(self._stalest, began - newest_at)
            if self._count_violation(metric, "stale_reads", scope, start):
                known = f"version {newest} was acknowledged at {self._time(newest_at)}"
                self._tell_of_read(metric, key, known, scope, began, version)
        if wrote:
            self._own_reads(scope).add(start)
            metric = "read_your_writes_violations"
            if version < wrote and self._count_violation(metric, "own_writes_missed", scope, start):
                known = f"a session was told that it had written version {wrote}"
                self._tell_of_read(metric, key, known, scope, began, version)
        if saw:
            self._repeat_reads(scope).add(start)
            metric = "monotonic_read_violations"
            if version < saw and self._count_violation(metric, "backward_reads", scope, start):
                known = f"a session had read version {saw}"
                self._tell_of_read(metric, key, known, scope, began, version)
        if version > saw and session is not None:
            self._sessions.add(session, key, 0, version)

    def end_write(self, logical: LogicalWrite, version: int | None) -> None:
        """One of its callers was told of success with `version`, or else of failure."""
        logical.callers -= 1
        logical.ended = now = self._clock.now
        if version is None:
            return
        history = self._keys[logical.key]
        if version > history.newest:
            history.newest, history.newest_at = version, now
        if logical.session is not None:
            self._sessions.add(logical.session, logical.key, version, 0)
        if logical.acknowledged_at is None:
            logical.acknowledged_at, logical.version, logical.writes = now, version, 1
            if logical.undone:
                self._count_discarded(logical, 1)
            history.acks.append(logical)
            if len(history.acks) >= history.prune_at:
                self._prune(logical.key, history)
            if logical.overwritten_by:
                self._reordered(logical, *logical.overwritten_by)
                logical.overwritten_by = None

    def committed(self, logical: LogicalWrite) -> None:
        """A store has made an attempt take effect."""
        history = self._keys[logical.key]
        other, history.writer = history.writer, logical
        if logical.effects:
            self._recorder.counter(logical.scope, "duplicate_writes").add(max(0.0, logical.start))
            self._tell(
                "duplicate_writes", logical.key,
                f"{logical.scope} began a write at {self._time(logical.began)}, which took effect",
                f"another attempt of the same write took effect at {self._time(self._clock.now)}",
            )  # fmt: skip
        # Writes that overlap may take effect in either order, so a first effect is seldom late.
        if (
            other
            and (logical.effects or (not logical.callers and logical.ended < other.began))
            and other is not logical
            and logical.key is not None
        ):
            if other.acknowledged_at is None:
                other.overwritten_by = logical, self._clock.now
            else:
                self._reordered(other, logical, self._clock.now)
        logical.effects += 1
        if logical.undone:
            self._review(logical)

    def diverted(self, logical: LogicalWrite, held: VersionOf, effects: int) -> None:
        """Another store has made an attempt take effect (1), or has undone one (-1)."""
        self._diverted.setdefault(logical.key, set()).add(held)
        logical.elsewhere += effects
        self._review(logical)

    def revoked(self, logical: LogicalWrite) -> None:
        """A failover has discarded one of its effects, so another attempt repeats nothing."""
        logical.effects -= 1
        if logical.effects:
            self._recorder.counter(logical.scope, "duplicate_writes").add(logical.start, -1)
        history = self._keys[logical.key]
        if history.writer is logical:
            history.writer = None
        self._review(logical)

    def _review(self, logical: LogicalWrite) -> None:
        was, logical.undone = logical.undone, not (logical.effects or logical.elsewhere)
        if logical.acknowledged_at is not None and logical.undone != was:
            self._count_discarded(logical, 1 if logical.undone else -1)

    def _count_discarded(self, logical: LogicalWrite, change: int) -> None:
        self._recorder.counter(logical.scope, "discarded_writes").add(
            max(0.0, logical.start), change
        )
        self._tell(
            "discarded_writes", logical.key,
            f"{logical.scope} began a write at {self._time(logical.began)}, which was acknowledged",
            f"a failover had discarded it by {self._time(self._clock.now)}",
        )  # fmt: skip

    def finish(self, held: VersionOf) -> None:
        """Count the acknowledged writes that are newer than what the store is left with."""
        lost: list[LogicalWrite] = []
        for key, history in self._keys.items():
            if (version := held(key)) < history.newest:
                version = max([version, *(other(key) for other in self._diverted.get(key, ()))])
                lost += [ack for ack in history.acks if ack.version > version]
        # Freed now, it costs far less than the collector would take to find it.
        self._keys.clear()
        for ack in lost:
            self._recorder.counter(ack.scope, "lost_writes").add(max(0.0, ack.start), ack.writes)
        if lost:
            ack = min(lost, key=attrgetter("acknowledged_at"))
            self._tell(
                "lost_writes", ack.key,
                f"{ack.scope} was told at {self._time(ack.acknowledged_at or 0.0)}"
                f" that it had written version {ack.version}",
                f"in the end the store holds version {held(ack.key)}",
            )  # fmt: skip

    def _prune(self, key: Hashable, history: _History) -> None:
        """The newest of the writes that are safe stands for them all."""
        safe, acks, writes, successor = self._safe(key), [], 0, None
        for ack in history.acks:
            if ack.version > safe:
                acks.append(ack)
            # A write from after the last window is never counted, so it must not stand for others.
            elif ack.start < self._recorder.edges[-1]:
                writes += ack.writes
                successor = successor if successor and successor.version > ack.version else ack
        if successor:
            successor.writes = writes
            acks.append(successor)
        history.acks, history.prune_at = acks, _FEWEST_ACKS_TO_PRUNE + 2 * len(acks)

    def _by_scope(self, series: str) -> Callable[[str], Counter]:
        return cache(partial(self._recorder.counter, name=series))

    def _count_violation(self, metric: str, series: str, scope: str, start: float) -> bool:
        """Count a violation, and say whether evidence of one is still wanted."""
        self._recorder.counter(scope, series).add(start)
        return metric not in self._recorder.recording.evidence

    def _reordered(self, newer: LogicalWrite, late: LogicalWrite, at: float) -> None:
        self._recorder.counter(late.scope, "reordered_writes").add(max(0.0, late.start))
        self._tell(
            "reordered_writes", late.key,
            f"{late.scope} began a write at {self._time(late.began)}",
            f"{newer.scope} began another at {self._time(newer.began)}, which was acknowledged",
            f"a late attempt of the first overwrote it at {self._time(at)}",
        )  # fmt: skip

    def _tell_of_read(
        self, metric: str, key: Hashable, known: str, scope: str, began: float, version: int
    ) -> None:
        then = f"{scope} then began a read at {self._time(began)}"
        self._tell(
            metric, key, known, then, f"it got version {version} at {self._time(self._clock.now)}"
        )

    def _tell(self, metric: str, key: Hashable, *lines: str) -> None:
        self._recorder.recording.evidence.setdefault(metric, [f"key {key} of {self.name}", *lines])

    def _time(self, played: float) -> str:
        return f"{self._recorder.scenario_time(played):.6f}s"
