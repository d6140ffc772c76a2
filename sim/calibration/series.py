"""What a reader finds in a file: named series of latencies, of which the user chooses one."""

import fnmatch
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from sim.calibration.source import MAX_LISTED, Source, listing, quote
from sim.calibration.status import as_http, is_failure

MIN_SAMPLES = 30
MAX_SAMPLES = 10_000_000
MAX_SERIES = 100_000
MAX_PARTS = 1000
CHOOSE_SERIES = "with --series, or `series:` in a scenario"
POOLED = f"This pools every request in the file. Choose another series {CHOOSE_SERIES}: "


@dataclass
class Series:
    """What a file says of one latency, in the file's unit: raw `samples`, or else `points`."""

    name: str
    unit: str | None
    samples: "array[float]" = field(default_factory=lambda: array("d"))
    points: list[tuple[float, float]] = field(default_factory=list)
    """Each a share of the requests, and the latency that they stay within."""
    mean: float | None = None
    requests: int = 0
    failed: int = 0
    notes: list[str] = field(default_factory=list)
    left_out: int = 0
    """Those of the failures that the samples or points do not cover."""
    counted: bool = True
    """False where the file gives shares or rates, and no number of requests."""
    open_ended: bool = False
    """Whether the last point is a guess."""
    unit_by: str | None = None
    """The tool by whose custom the unit is known, where the file does not state it."""

    def record(self, value: float, status: str = "", failed: bool = False) -> None:
        """Adds a request. An application's own refusal (404, 409) is a real latency, and stays."""
        status = as_http(status)
        refusal = len(status) == 3 and status[0] == "4"
        left_out = is_failure(status) or (failed and not refusal)
        self.requests += 1
        self.failed += left_out or refusal
        self.left_out += left_out
        if not left_out:
            self.samples.append(value)

    @property
    def count(self) -> int:
        return self.requests - self.left_out

    @property
    def mostly_failed(self) -> bool:
        return self.failed * 2 > self.requests

    @property
    def failures(self) -> str:
        return (
            f"{self.failed:,} of the {self.requests:,} requests in {quote(self.name)} failed, "
            "so it shows how long a failure takes."
        )


class Breakdown:
    """Single requests, in one series for all and in `name{label}` for each label.

    The labels that `wanted` matches as a glob make one part, since paths often hold ids.
    """

    def __init__(self, source: Source, whole: Series, wanted: str | None) -> None:
        self.whole = whole
        self.parts = {whole.name: whole}
        self.skipped = 0
        self._source, self._wanted = source, wanted
        glob = re.compile(rf"([A-Z]+ )?{fnmatch.translate(wanted or '')}")
        self._matches = glob.match

    def record(self, value: float | None, label: str, status: str, failed: bool = False) -> None:
        # After a 101, what is timed is the life of a WebSocket.
        if value is None or status == "101":
            self.skipped += 1
            return
        if self.whole.requests == MAX_SAMPLES:
            raise self._source.error(f"more than {MAX_SAMPLES:,} samples. Use a part of the file.")
        self.whole.record(value, status, failed)
        self.record_part(value, label, status, failed)

    def record_part(self, value: float, label: str, status: str, failed: bool) -> None:
        if not label:
            return
        is_wanted = label == self._wanted or self._matches(label)
        name = self._name(self._wanted if is_wanted else label)
        if name not in self.parts and (is_wanted or len(self.parts) < MAX_PARTS):
            self.parts[name] = Series(name, self.whole.unit, unit_by=self.whole.unit_by)
        if name in self.parts:
            self.parts[name].record(value, status, failed)

    def chosen(self) -> Series:
        name = self._name(self._wanted)
        wanted = name if name in self.parts else self._wanted
        series = choose_part(self._source, self.parts, self.whole.name, wanted)
        if self.skipped:
            series.notes.append(f"Rows left out for having no latency: {self.skipped:,}.")
        return series

    def _name(self, label: str | None) -> str:
        return f"{self.whole.name}{{{label}}}"


def column_and_label(wanted: str | None, columns: Iterable[str]) -> tuple[str | None, str | None]:
    """The two halves of `column{label}`. Either may stand alone."""
    column, brace, label = (wanted or "").partition("{")
    if brace and not (column.endswith("/") or " /" in column):  # `/items/{id}` is a label.
        return column or None, label.removesuffix("}")
    if any(_plain(column) in _plain(name) for name in columns):
        return wanted, None
    return None, wanted


def _plain(name: str) -> str:
    return re.sub(r"""["'\s]""", "", name).casefold()


def choose(source: Source, names: Iterable[str], wanted: str | None) -> str:
    """The one series that `wanted` names in whole or in part, or the only one there is."""
    names = list(names)
    found = (
        [name for name in names if name == wanted]
        or [name for name in names if _plain(name) == _plain(wanted or "")]
        or [name for name in names if _plain(wanted or "") in _plain(name)]
    )
    if len(found) == 1:
        return found[0]
    if not names:
        raise source.error("it holds no latencies.")
    if not found:
        problem = f"no series is called {quote(wanted or '')}"
    elif wanted:
        problem = f"{len(found)} series match {quote(wanted)}"
    else:
        problem = f"it holds {len(found)} series"
    shown = found or names
    families = list(dict.fromkeys(name.partition("{")[0] for name in shown))
    if len(shown) > 12 and len(families) > 1:
        shown = families
    raise source.error(f"{problem}. Choose one {CHOOSE_SERIES}: {listing(shown)}")


def choose_part(source: Source, parts: dict[str, Series], whole: str, wanted: str | None) -> Series:
    """Like `choose`, for a file in which the series `whole` pools the others and is the default."""
    series = parts[choose(source, parts, wanted or (whole if whole in parts else None))]
    others = [
        name
        for name, part in parts.items()
        if part is not series and not part.mostly_failed and part.requests >= MIN_SAMPLES
    ]
    if series.mostly_failed and others:
        raise source.error(
            f"{series.failures} Choose another series {CHOOSE_SERIES}: {listing(others)}"
        )
    if not wanted and any(0 < part.count != series.count for part in parts.values()):
        # So many names usually differ only in an id.
        named = listing(others) if 0 < len(others) <= MAX_LISTED else "a name or a glob (/items/*)"
        series.notes.append(POOLED + named)
    return series
