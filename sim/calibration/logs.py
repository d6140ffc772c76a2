"""Request logs, streamed in time order: nginx and Apache access logs, and CSV."""

import fnmatch
import functools
import itertools
import math
import operator
import random
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple
from unicodedata import normalize

from sim.calibration.latencies import ACCESS_LINE, ENDPOINT_HEADINGS, latency_columns
from sim.calibration.sorting import sort_on_disk
from sim.calibration.source import FilePath, Source, listing, quote
from sim.calibration.table import NAMED_MONTH, UNITS, Table, unit_named, without_unit, words
from sim.errors import InputError

MAX_PER_STAMP = 1_000_000
MAX_SPAN = 400 * 86_400.0
NO_ROUTE = "-"

_TIME_WORDS = {"time", "timestamp", "ts", "t", "datetime", "offset", "at", "date"}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_REQUEST = re.compile(r"([A-Za-z-]+) +(\S.*?)(?: HTTP/[\d.]+)?")
_ORIGIN = re.compile(r"^https?://[^/?]*")


class LogEntry(NamedTuple):
    """One request, `time` seconds after the first. None stands for what the log does not say.

    A logged request that was not HTTP, such as a stray TLS handshake, has the route `-`.
    """

    time: float
    method: str | None
    route: str
    key: str | None
    address: str | None


class _Stamp(NamedTuple):
    seconds: float
    step: float  # how coarsely it was written: 60, 1, or 0 for finer than a second
    kind: str


_Request = tuple[str | None, str, str | None, str | None]


class RouteMap:
    """Maps requests to endpoints by globs on `METHOD /path` or `/path`; the first match wins."""

    def __init__(self, routes: Mapping[str, str | None]) -> None:
        self._rules = [
            (re.compile(fnmatch.translate(_upper_method(normalize("NFC", glob)))), endpoint)
            for glob, endpoint in routes.items()
        ]

    def endpoint(self, entry: LogEntry) -> str | None:
        """The entry's endpoint, or None where the map says to skip it."""
        full = route_name(entry)
        for pattern, endpoint in self._rules:
            if pattern.match(entry.route) or pattern.match(full):
                return endpoint
        raise InputError(
            f"no route matches {quote(full)} in the log. Add one for it, or end the routes with "
            '"*": ENDPOINT to take the rest, or "*": null to skip them.'
        )


def route_name(entry: LogEntry) -> str:
    return f"{entry.method} {entry.route}" if entry.method else entry.route


def is_log(path: FilePath) -> bool:
    """Whether a file lists requests and their times, and no latencies."""
    source = Source(path)
    if any(map(ACCESS_LINE.match, source.head)):
        return True
    try:
        table = Table(source)
        return (
            _time_column(table) is not None
            and table.find(*ENDPOINT_HEADINGS, "key") is not None
            and table.find("metric_name") is None
            and not latency_columns(table)
        )
    except InputError:
        return False


def read_log(path: FilePath) -> Iterator[LogEntry]:
    """Streams every request in time order, in bounded memory, however disordered the file is.

    The whole file is checked before the first entry comes; a line that cannot be read is an
    InputError. Requests that share a stamp of whole seconds keep their order and get uniformly
    random times within it, the same on every call: this is how Poisson arrivals fall, given
    their number, whereas even spacing would hide queueing and equal times would invent it.
    """
    source = Source(path)
    is_access_log = any(map(ACCESS_LINE.match, source.head))
    step = math.inf

    def requests() -> Iterator[tuple[float, _Request]]:
        nonlocal step
        first = None
        for line, stamp, request in _access_lines(source) if is_access_log else _csv_rows(source):
            first = first or stamp
            if stamp.kind != first.kind:
                raise source.error(f"this time is {stamp.kind}; the first is {first.kind}.", line)
            if not abs(stamp.seconds - first.seconds) <= MAX_SPAN:
                raise source.error("this time is more than 400 days from the first one.", line)
            step = min(step, stamp.step)
            yield stamp.seconds, request
        if first is None:
            raise source.error("it holds no requests.")

    uniform = random.Random(0).random
    origin = None
    for seconds, group in itertools.groupby(sort_on_disk(requests()), operator.itemgetter(0)):
        together = list(itertools.islice(group, MAX_PER_STAMP + 1))
        if len(together) > MAX_PER_STAMP:
            raise source.error(f"more than {MAX_PER_STAMP:,} requests have the same time.")
        offsets = sorted([uniform() * step for _ in together])
        origin = origin or (seconds, offsets[0])
        for offset, (_, request) in zip(offsets, together, strict=True):
            # Seconds since 1970 leave a float no digits below the microsecond.
            yield LogEntry(round(seconds - origin[0] + offset - origin[1], 6), *request)


def _upper_method(glob: str) -> str:
    return re.sub(r"^\s*([A-Za-z]+)\s+(?=[/*])", lambda match: f"{match[1].upper()} ", glob)


def _access_lines(source: Source) -> Iterator[tuple[int, _Stamp, _Request]]:
    for line, text in source.lines():
        match = ACCESS_LINE.match(text)
        stamp = match and _read_date(match[2])
        if not match or not stamp:
            if text.startswith("#"):
                continue
            raise source.error(
                f"{quote(text)} is not in the common or combined log format. Mend or remove it.",
                line,
            )
        # The address comes before the two user fields, and after a virtual host if there is one.
        fields = match[1].split()
        address = fields[-3 if len(fields) > 3 and ":" in fields[0] else 0] if fields else None
        if request := _REQUEST.fullmatch(match[3]):
            target = _ORIGIN.sub("", request[2]) or "/"
            yield line, stamp, (request[1].upper(), target.partition("?")[0], target, address)
        else:
            yield line, stamp, (None, NO_ROUTE, NO_ROUTE, address)


def _time_column(table: Table) -> int | None:
    found = [
        column
        for column, name in enumerate(table.names)
        if (rest := {word for word in words(name) if not unit_named(word)} - {"utc"})
        and (rest <= _TIME_WORDS or rest == {"time", "stamp"})
    ]
    return min(found, key=lambda column: words(table.names[column]) == ["date"], default=None)


def _csv_rows(source: Source) -> Iterator[tuple[int, _Stamp, _Request]]:
    table = Table(source)
    time, endpoint = _time_column(table), table.find(*ENDPOINT_HEADINGS)
    if time is None or endpoint is None:
        raise source.error(
            "a log is an nginx or Apache access log, or a CSV whose header names the columns "
            f"time, endpoint and (optionally) key. Found: {listing(table.names)}"
        )
    date, key = table.find("date"), table.find("key")
    address = table.find("address", "ip", "client", "remote_addr")
    number, unit = table.numbers(time), table.unit(time)
    first = table.sample(time)[:1]
    if unit is None and first and re.fullmatch(r"4\d,?\d{3}[.,]\d+|4\d{4}", first[0]):
        raise source.error(
            f"{quote(first[0])} could be seconds or a spreadsheet's count of days. Head the column "
            "time_s, or write dates as 2025-01-31 14:05:09."
        )
    for line, cells in table.rows():
        text = cells[time]
        if date is not None and ":" in text[:3]:
            text = f"{cells[date]} {text}"
        stamp = _read_time(source, text, line, number, unit)
        if not cells[endpoint]:
            raise source.error("the endpoint is empty.", line)
        cells = [normalize("NFC", cell) for cell in cells]  # macOS stores accents apart.
        named = [None if column is None else cells[column] or None for column in (key, address)]
        yield line, stamp, (None, cells[endpoint], named[0], named[1])
    if table.summary_rows:
        raise source.error("a row of totals is not a request. Remove it.")


def _read_time(
    source: Source, text: str, line: int, number: Callable[[str, int], float], unit: str | None
) -> _Stamp:
    digits = without_unit(text)
    if re.fullmatch(r"\d[.,]\d{1,8}[eE]\+?(09|9|1\d)", digits):
        raise source.error(f"{quote(text)} has lost its last digits to a spreadsheet.", line)
    if re.fullmatch(r"[-+]?[\d\s.,'’]+([eE][-+]?\d+)?", digits):
        value = number(digits, line)
        if suffix := text[len(digits) :]:
            unit = unit_named(suffix)
        elif unit is None:
            # As times since 1970, the units are centuries apart.
            unit = ("s", "ms", "us", "ns")[sum(value > limit for limit in (1e11, 1e14, 1e17))]
        if unit:
            whole = unit == "s" and value.is_integer() and not re.search(r"[.,]0+$", digits)
            return _Stamp(value * UNITS[unit], float(whole), "a number")
    elif stamp := _read_date(text.strip("[]")):
        return stamp
    ambiguous = re.match(r"((0?\d|1[012])/){2}", text)
    why = "could be day/month or month/day" if ambiguous else "is not a time in a known form"
    raise source.error(
        f"{quote(text)} {why}. Write seconds, or a date and time as 2025-01-31 14:05:09.", line
    )


def _on_24_hours(clock: re.Match[str]) -> str:
    return f" {int(clock[1]) % 12 + 12 * (clock[3] == 'P'):02}{clock[2]}"


@functools.lru_cache(maxsize=4096)
def _read_date(text: str) -> _Stamp | None:
    if match := next(filter(None, (form.match(text) for form in NAMED_MONTH)), None):
        month = _MONTHS.index(name) + 1 if (name := match["month"].lower()) in _MONTHS else 0
        text = f"{match['year']}-{month:02}-{match['day']:0>2} {text[match.end() :]}"
    elif match := re.match(r"(\d\d?)\.(\d\d?)\.(\d{4})", text):
        text = f"{match[3]}-{match[2]:0>2}-{match[1]:0>2}{text[match.end() :]}"
    elif match := re.match(r"(\d\d?)/(\d\d?)/(\d{4})", text):
        month, day = sorted((int(match[1]), int(match[2])))
        if month < day <= 12:
            return None
        text = f"{match[3]}-{month:02}-{day:02}{text[match.end() :]}"
    text = re.sub(r" (?=\d:)", " 0", text.upper().replace("/", "-").replace(" UTC", "Z"))
    text = re.sub(r" (0[1-9]|1[0-2])(:[\d:.,]+)\s?([AP])M", _on_24_hours, text.replace(" GMT", "Z"))
    clock = re.search(r"[T ]\d\d:\d\d(:\d\d)?([.,]\d)?", text)
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=[-+])", "", text))
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
    if clock is None:
        return None
    kind = "a date with a time zone" if moment.tzinfo else "a date without a time zone"
    return _Stamp(seconds, 0 if clock[2] else 1 if clock[1] else 60, kind)
