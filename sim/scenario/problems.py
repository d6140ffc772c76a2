"""What is wrong with a scenario, where, and what was probably meant."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

from sim.errors import InputError
from sim.scenario.limits import LONGEST_NAME, MOST_PROBLEMS_SHOWN

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a file to a value."""
Problem = tuple[KeyPath, str]
"""A place below the settings that report it, and what is wrong there."""

MOST_CHOICES_LISTED = 30
TYPO_SIMILARITY = 0.7
"""A word that is this much like a known one is taken for a misspelling of it."""
_SYNONYMS = {
    "address": "ip client_ip",
    "app": "service server",
    "base": "delay initial_delay",
    "burst": "capacity bucket_size",
    "by": "factor key",
    "call": "publish enqueue send request",
    "capacity": "size entries",
    "coalesce": "single_flight singleflight",
    "consistent_hash": "ketama ring",
    "counted": "shared scope",
    "crash": "kill stop down",
    "delay": "lag latency",
    "early_refresh": "xfetch",
    "absent_ttl": "negative_ttl",
    "availability": "success_rate",
    "even": "constant uniform",
    "for": "duration until",
    "goodput": "throughput",
    "least_requests": "least_connections least_conn",
    "max_concurrent": "threads workers concurrency",
    "nodes": "replicas instances",
    "order": "discipline type",
    "per": "key by",
    "power_of_choices": "p2c two_choices",
    "primary": "leader",
    "rate": "refill refill_rate refill_per_second",
    "session": "user",
    "share": "rate probability",
    "shared": "processor_sharing",
    "sticky": "consistent_hash ip_hash hash",
    "store": "database db",
    "target": "target_utilization",
    "wait": "sleep io",
    "weighted": "weighted_round_robin",
    "writes": "write_policy",
}
"""What other tools call our settings and choices. Likeness of spelling would miss or mislead."""


@dataclass(frozen=True)
class ValidationIssue:
    """A problem in words, and the place whose line to show with it."""

    place: KeyPath
    text: str

    @classmethod
    def at(cls, place: KeyPath, message: str) -> Self:
        return cls(place, sentence(f"{dotted(place)}: {message}" if place else message))

    @classmethod
    def about_key(cls, place: KeyPath, message: str) -> Self:
        """For a message that quotes the place's last key itself."""
        return cls(place, cls.at(place[:-1], message).text)


def dotted(place: KeyPath) -> str:
    return ".".join(_shortened(str(part)) for part in place)


def sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME // 2]}..."


def quoted(written: object) -> str:
    return f'"{_shortened(str(written))}"'


def closest(written: object, known: Iterable[str], similarity: float = 0.6) -> str | None:
    by_lower = {name.lower(): name for name in known}
    word = _shortened(str(written)).lower()
    synonyms = [ours for ours, others in _SYNONYMS.items() if word in others.split()]
    meant = [name for name in (word, *synonyms) if name in by_lower]
    close = meant or get_close_matches(word, by_lower, 1, similarity)
    return by_lower[close[0]] if close else None


def suggestion(written: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or else all of them."""
    names = list(known)
    if close := closest(written, names):
        return f"Did you mean {quoted(close)}?"
    more = " and more" if len(names) > MOST_CHOICES_LISTED else ""
    listed = ", ".join(map(_shortened, names[:MOST_CHOICES_LISTED]))
    return f"Choose from: {listed}{more}." if names else "There are none."


def unknown(noun: str, written: object, known: Iterable[str]) -> str:
    return f"unknown {noun} {quoted(written)}. {suggestion(written, known)}"


def unregistered(family: str, written: object, known: Collection[str]) -> str:
    """For a name that may as well come from a plugin, unless it is plainly a typo."""
    hint = (
        "" if closest(written, known, TYPO_SIMILARITY) else " One of your own needs --plugin FILE."
    )
    return unknown(family, written, known) + hint


def input_error(lines: Iterable[str]) -> InputError:
    """One error for all the lines, with nothing in them that a terminal would act on."""
    distinct = list(dict.fromkeys(lines))
    shown = [
        "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        for line in distinct[:MOST_PROBLEMS_SHOWN]
    ]
    if len(distinct) > len(shown):
        shown.append(f"... and {len(distinct) - len(shown)} more.")
    return InputError(*shown)
