"""Judges a data set by what callers were told, what was committed and what is finally held."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from sim.recording.recorder import Recorder

VersionOf = Callable[[Hashable], int]
Expectation = tuple[float, "Ack | None", int, int]
"""As a read begins: the time, the key's newest write, and what its session wrote and saw."""

_MOST_SESSION_NOTES = 100_000
_FEWEST_ACKS_TO_PRUNE = 4
_SESSION_BITS = 256


class Ack(NamedTuple):
    """A write that its caller was told had succeeded, for a request offered at `start`."""

    version: int
    at: float
    scope: str
    start: float


@dataclass(slots=True, eq=False)
class Intent:
    """One logical write, over all its attempts."""

    key: Hashable
    scope: str
    start: float
    session: int | None
    began: float
    callers: int = 0
    """How many wait for it now."""
    ended: float = inf
    effects: int = 0
    elsewhere: int = 0
    """Its effects in other stores, which a cache fell back on."""
    acknowledged: bool = False
    undone: bool = False
    """Whether a failover has discarded every effect that it had."""
    overwritten_by: "tuple[Intent, float] | None" = None
    """A late attempt that replaced it before it was acknowledged."""


@dataclass(slots=True)
class _History:
    """What is remembered of one key."""

    newest: Ack | None = None
    writer: Intent | None = None
    acks: list[Ack] = field(default_factory=list)
    prune_at: int = _FEWEST_ACKS_TO_PRUNE
    pruned: int = 0
    last_pruned: Ack | None = None
    forgotten: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The newest version that forgotten sessions wrote, a bit for each; likewise for reads."""


class Checker:
    """Memory follows the keys written. What it forgets can raise a count, but never lower one.

    `safe` gives the version of a key that no fault should take away. It only guides forgetting.
    """

    def __init__(
        self, name: str, recorder: Recorder, clock: Callable[[], float], safe: VersionOf
    ) -> None:
        self._name = name
        self._recorder = recorder
        self._clock = clock
        self._safe = safe
        self._keys: dict[Hashable, _History] = defaultdict(_History)
        self._sessions: dict[tuple[int, Hashable], tuple[int, int]] = {}
        self._forget_at = 0
        self._diverted: dict[Hashable, set[VersionOf]] = {}
        self._lately_stale: set[Hashable] = set()

    def begin_read(self, key: Hashable, session: int | None) -> Expectation:
        history = self._keys.get(key)
        if history is None:
            return 0.0, None, 0, 0
        if session is None:
            return self._clock(), history.newest, 0, 0
        wrote, saw = self._sessions.get((session, key), (0, 0))
        most_written, writers, most_seen, readers = history.forgotten
        bit = session % _SESSION_BITS
        wrote = wrote or (most_written if writers >> bit & 1 else 0)
        saw = saw or (most_seen if readers >> bit & 1 else 0)
        return self._clock(), history.newest, wrote, saw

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
        began, newest, wrote, saw = expected
        counter = self._recorder.counter
        counter(scope, "reads").add(start)
        if newest and version < newest.version:
            self._lately_stale.add(key)
            counter(scope, "stale_reads").add(start)
            known = f"version {newest.version} was acknowledged at {newest.at:.6f}s"
            self._tell_of_read("stale_read_ratio", key, known, scope, began, version)
        if wrote:
            counter(scope, "own_reads").add(start)
            if version < wrote:
                counter(scope, "own_writes_missed").add(start)
                known = f"a session was told that it had written version {wrote}"
                self._tell_of_read("read_your_writes_violations", key, known, scope, began, version)
        if saw:
            counter(scope, "repeat_reads").add(start)
            if version < saw:
                counter(scope, "backward_reads").add(start)
                known = f"a session had read version {saw}"
                self._tell_of_read("monotonic_read_violations", key, known, scope, began, version)
        if session is not None and version > saw:
            if key not in self._keys:
                self._keys[key] = _History()
            self._note(session, key, 0, version)

    def begin_write(self, intent: Intent) -> None:
        intent.callers += 1

    def end_write(self, intent: Intent, version: int | None) -> None:
        """Its caller was told of success with `version`, or else of failure."""
        intent.callers -= 1
        intent.ended = now = self._clock()
        if version is None:
            return
        history, ack = self._keys[intent.key], Ack(version, now, intent.scope, intent.start)
        if history.newest is None or version > history.newest.version:
            history.newest = ack
        if intent.session is not None:
            self._note(intent.session, intent.key, version, 0)
        if not intent.acknowledged:
            intent.acknowledged = True
            if intent.undone:
                self._count_discarded(intent, 1)
            history.acks.append(ack)
            if len(history.acks) >= history.prune_at:
                self._prune(intent.key, history)
            if intent.overwritten_by:
                self._reordered(intent, *intent.overwritten_by)
                intent.overwritten_by = None

    def committed(self, intent: Intent) -> None:
        """A store has made an attempt take effect."""
        history, now = self._keys[intent.key], self._clock()
        other, history.writer = history.writer, intent
        if intent.effects:
            self._recorder.counter(intent.scope, "duplicate_writes").add(intent.start)
            self._tell(
                "duplicate_writes", intent.key,
                f"{intent.scope} began a write at {intent.began:.6f}s, which took effect",
                f"another attempt of the same write took effect at {now:.6f}s",
            )  # fmt: skip
        # Writes that overlap may take effect in either order, so a first effect is seldom late.
        if other and other is not intent and intent.key is not None:
            given_up_before = not intent.callers and intent.ended < other.began
            if intent.effects or given_up_before:
                if other.acknowledged:
                    self._reordered(other, intent, now)
                else:
                    other.overwritten_by = intent, now
        intent.effects += 1
        if intent.undone:
            self._review(intent)

    def diverted(self, intent: Intent, held: VersionOf, effects: int) -> None:
        """Another store has made an attempt take effect (1), or has undone one (-1)."""
        self._diverted.setdefault(intent.key, set()).add(held)
        intent.elsewhere += effects
        self._review(intent)

    def revoked(self, intent: Intent) -> None:
        """A failover has discarded one of its effects, so another attempt repeats nothing."""
        intent.effects -= 1
        if intent.effects:
            self._recorder.counter(intent.scope, "duplicate_writes").add(intent.start, -1)
        history = self._keys[intent.key]
        if history.writer is intent:
            history.writer = None
        self._review(intent)

    def _review(self, intent: Intent) -> None:
        was, intent.undone = intent.undone, not (intent.effects or intent.elsewhere)
        if intent.acknowledged and intent.undone != was:
            self._count_discarded(intent, 1 if intent.undone else -1)

    def _count_discarded(self, intent: Intent, change: int) -> None:
        self._recorder.counter(intent.scope, "discarded_writes").add(intent.start, change)
        self._tell(
            "discarded_writes", intent.key,
            f"{intent.scope} began a write at {intent.began:.6f}s, which was acknowledged",
            f"a failover had discarded it by {self._clock():.6f}s",
        )  # fmt: skip

    def finish(self, held: VersionOf) -> None:
        """Count the acknowledged writes that are newer than what the store is left with."""
        first: tuple[Ack, Hashable] | None = None
        for key, history in self._keys.items():
            version = held(key)
            for elsewhere in self._diverted.get(key, ()):
                version = max(version, elsewhere(key))
            if history.newest is None or history.newest.version <= version:
                continue
            for ack, writes in [(history.last_pruned, history.pruned)] + [
                (each, 1) for each in history.acks
            ]:
                if ack and ack.version > version:
                    self._recorder.counter(ack.scope, "lost_writes").add(ack.start, writes)
                    if first is None or ack.at < first[0].at:
                        first = ack, key
        if first:
            ack, key = first
            self._tell(
                "lost_writes", key,
                f"{ack.scope} was told at {ack.at:.6f}s that it had written version {ack.version}",
                f"in the end the store holds version {held(key)}",
            )  # fmt: skip

    def _prune(self, key: Hashable, history: _History) -> None:
        safe, end = self._safe(key), self._recorder.recording.edges[-1]
        # A write from after the last window is never counted, so it must not stand for others.
        old = [ack for ack in history.acks if ack.version <= safe and ack.start < end]
        history.acks = [ack for ack in history.acks if ack.version > safe]
        history.pruned += len(old)
        history.last_pruned = max(filter(None, [history.last_pruned, *old]), default=None)
        history.prune_at = _FEWEST_ACKS_TO_PRUNE + 2 * len(history.acks)

    def _note(self, session: int, key: Hashable, wrote: int, saw: int) -> None:
        had_written, had_seen = self._sessions.pop((session, key), (0, 0))
        self._sessions[session, key] = max(wrote, had_written), max(saw, had_seen)
        if len(self._sessions) > max(_MOST_SESSION_NOTES, self._forget_at):
            self._forget_sessions()

    def _forget_sessions(self) -> None:
        """Blur the older half of the notes, but none that a stale or lagging copy could violate."""
        safe = cache(self._safe)
        for session, key in list(islice(self._sessions, len(self._sessions) // 2)):
            wrote, saw = self._sessions[session, key]
            if key in self._lately_stale or max(wrote, saw) > safe(key):
                continue
            del self._sessions[session, key]
            most_written, writers, most_seen, readers = self._keys[key].forgotten
            bit = session % _SESSION_BITS
            self._keys[key].forgotten = (
                max(most_written, wrote), writers | bool(wrote) << bit,
                max(most_seen, saw), readers | bool(saw) << bit,
            )  # fmt: skip
        self._lately_stale.clear()
        self._forget_at = len(self._sessions) * 3 // 2

    def _reordered(self, newer: Intent, late: Intent, at: float) -> None:
        self._recorder.counter(late.scope, "reordered_writes").add(late.start)
        self._tell(
            "reordered_writes", late.key,
            f"{late.scope} began a write at {late.began:.6f}s",
            f"{newer.scope} began another at {newer.began:.6f}s, which was acknowledged",
            f"a late attempt of the first overwrote it at {at:.6f}s",
        )  # fmt: skip

    def _tell_of_read(
        self, metric: str, key: Hashable, known: str, scope: str, began: float, version: int
    ) -> None:
        if metric not in self._recorder.recording.evidence:
            then = f"{scope} then began a read at {began:.6f}s"
            self._tell(
                metric, key, known, then, f"it got version {version} at {self._clock():.6f}s"
            )

    def _tell(self, metric: str, key: Hashable, *lines: str) -> None:
        self._recorder.recording.evidence.setdefault(metric, [f"key {key} of {self._name}", *lines])
