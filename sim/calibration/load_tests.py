"""The output of k6, Locust, wrk2 and HdrHistogram."""

import json
import re
from collections.abc import Iterable, Iterator

from sim.calibration.measured import MAX_SAMPLES, Series, choose, choose_part
from sim.calibration.source import Source, quote
from sim.calibration.table import MISSING, Table

MAX_PARTS = 1000
MAX_ROWS = 100_000

_K6_DEFAULT = "http_req_duration"
_K6_TIME = re.compile(r".*_duration|http_req_(waiting|blocked|connecting|sending|receiving)")
_HDR_HEADER = re.compile(r"\W*value\W+percentile\W+totalcount", re.IGNORECASE)
_HDR_OTHER = re.compile(r'Running \w+ test @|\W*StartTimestamp"?,')

# Metric, whether it is known to be in milliseconds, value, tags.
_K6Point = tuple[str, bool, float, dict[str, str]]


def record_part(
    parts: dict[str, Series], whole: Series, label: str, value: float, status: str, failed: bool
) -> None:
    """Records a request under `whole{label}`. Labels that hold ids are many, hence the cap."""
    name = f"{whole.name}{{{label}}}"
    if label and name not in parts and len(parts) < MAX_PARTS:
        parts[name] = Series(name, whole.unit)
    if name in parts:
        parts[name].record(value, status, failed)


def read_k6_json(source: Source, wanted: str | None) -> Series:
    """Reads `k6 run --out json=FILE`."""

    def points() -> Iterator[_K6Point]:
        times: dict[str, bool] = {}
        for line, text in source.lines():
            try:
                record = json.loads(text)
                metric, data = str(record["metric"]), record["data"]
                if record["type"] == "Metric" and data["type"] == "trend":
                    times[metric] = data.get("contains") == "time"
                elif record["type"] == "Point" and (metric in times or _K6_TIME.fullmatch(metric)):
                    tags = {name: str(tag) for name, tag in (data.get("tags") or {}).items()}
                    yield metric, times.get(metric, True), float(data["value"]), tags
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise source.error(
                    f"{quote(text)} is not a whole record from `k6 run --out json=FILE`, "
                    "the only JSON that holds latencies to fit.",
                    line,
                ) from None

    return _gather_k6(source, points(), wanted)


def read_k6_csv(table: Table, wanted: str | None) -> Series:
    """Reads `k6 run --out csv=FILE`."""
    metric, value = table.require("metric_name"), table.require("metric_value")
    number = table.numbers(value)
    columns = {tag: table.find(tag) for tag in ("name", "status", "expected_response")}

    def points() -> Iterator[_K6Point]:
        for line, cells in table.rows():
            name = cells[metric].lower()
            is_time = bool(_K6_TIME.fullmatch(name))
            if is_time or name == (wanted or "").lower():
                tags = {tag: cells[at] for tag, at in columns.items() if at is not None}
                yield name, is_time, number(cells[value], line), tags

    return _gather_k6(table.source, points(), wanted)


def _gather_k6(source: Source, points: Iterable[_K6Point], wanted: str | None) -> Series:
    metrics: dict[str, Series] = {}
    parts: dict[str, Series] = {}
    for metric, is_time, value, tags in points:
        if metric not in metrics:
            metrics[metric] = Series(metric, "ms" if is_time else None)
        whole = metrics[metric]
        if whole.requests == MAX_SAMPLES:
            raise source.error(f"more than {MAX_SAMPLES:,} samples. Use a part of the file.")
        outcome = tags.get("status", ""), tags.get("expected_response", "").lower() == "false"
        whole.record(value, *outcome)
        if metric == _K6_DEFAULT or (wanted or "").startswith(metric + "{"):
            record_part(parts, whole, tags.get("name", ""), value, *outcome)
    return choose_part(source, parts | metrics, _K6_DEFAULT, wanted)


def read_locust(table: Table, wanted: str | None) -> Series:
    """Reads Locust's `_stats.csv`, or the last row for each name in `_stats_history.csv`."""
    method, name = table.require("Type"), table.require("Name")
    totals = [
        table.require(heading, f"Total {heading}")
        for heading in (
            "Request Count",
            "Failure Count",
            "Average Response Time",
            "Min Response Time",
            "Max Response Time",
        )
    ]
    shares = {
        column: float(match[1].replace(",", ".")) / 100
        for column, heading in enumerate(table.names)
        if (match := re.fullmatch(r"(\d\d?(?:[.,]\d+)?) ?%", heading))
    }
    readers = {column: table.numbers(column) for column in (*totals, *shares)}
    last = {}
    for line, cells in table.rows():
        last[f"{cells[method]} {cells[name]}".strip()] = line, cells
        if len(last) > MAX_ROWS:
            raise table.source.error(f"more than {MAX_ROWS:,} names. Keep only the one to fit.")

    parts = {}
    for label, (line, cells) in last.items():
        series = parts[label] = Series(label, "ms")
        if all(cells[column].lower() in MISSING for column in shares):
            continue
        row = {column: read(cells[column], line) for column, read in readers.items()}
        requests, failed, series.mean, low, high = (row[column] for column in totals)
        if not 0 <= failed <= requests < 1e15:
            raise table.source.error("the counts of requests and failures do not agree.", line)
        series.requests, series.failed = int(requests), int(failed)
        # Rounding can carry a percentile past the exact minimum or maximum.
        inner = sorted((share, min(max(row[at], low), high)) for at, share in shares.items())
        series.points = [(0, low), *inner, (1, high)]
        series.notes.append(
            "Locust rounds percentiles to whole milliseconds or two digits, and gives none below "
            "p50; the curve between them is shaped to keep the file's mean."
        )
        if table.find("Timestamp") is not None:
            series.notes.append(
                "This is the history's last row, whose percentiles may cover only the last "
                "seconds. The _stats.csv file covers the whole test."
            )
    whole = next((label for label in parts if label.lower() == "aggregated"), "")
    return choose_part(table.source, parts, whole, wanted)


def is_hdr_line(text: str) -> bool:
    return bool(_HDR_HEADER.match(text) or _HDR_OTHER.match(text))


def read_hdr(source: Source, wanted: str | None) -> Series:
    """Reads HdrHistogram's percentile distribution, alone or within wrk2's output."""
    spectra: dict[str, Series] = {}
    rows: dict[str, list[list[float]]] = {}
    title, unit, sent, failed = "latency", None, 0, 0
    series = None
    for line, text in source.lines():
        if line > MAX_ROWS:
            raise source.error(f"more than {MAX_ROWS:,} lines. Keep only the spectrum to fit.")
        cells = re.findall(r"[^\s;\"]+", text if " " in text.strip() else text.replace(",", " "))
        if match := re.search(r"HdrHistogram - (\w+) Latency", text):
            title, unit = match[1].lower(), "ms"
        elif _HDR_HEADER.match(text):
            name = f"{title} {len(spectra) + 1}" if title in spectra else title
            series = spectra[name] = Series(name, unit)
            rows[name] = []
        elif match := re.match(r"\s*(\d{1,15}) requests in", text):
            sent += int(match[1])
        elif re.match(r"\s*(Non-2xx or 3xx responses|Socket errors):", text):
            failed += sum(map(int, re.findall(r" (\d{1,15})\b", text)))
        elif series and (match := re.search(r"#\[Mean\s*=\s*(\d+(?:[.,]\d+)?)", text)):
            series.mean = float(match[1].replace(",", "."))
            series = None
        elif series and cells and cells[0][0].isdigit():
            numbers = [cell.replace(",", ".") for cell in cells[:3]]
            if not re.fullmatch(r"\d+(\.\d+)? [01](\.\d+)? [1-9]\d{0,14}", " ".join(numbers)):
                raise source.error(f"{quote(text)} is not a value, percentile and count.", line)
            rows[series.name].append([float(number) for number in numbers])
    if not spectra:
        raise source.error(
            "it has no percentile spectrum. Run wrk2 with --latency, or turn an HdrHistogram "
            "interval log into a .hgrm file with HistogramLogProcessor."
        )
    series = spectra[choose(source, spectra, wanted)]
    spectrum = rows[series.name]
    if not spectrum or spectrum[-1][1] != 1:
        raise source.error("the percentile spectrum stops before 1.0: the file is cut short.")
    total = spectrum[-1][2]
    # Counts are exact, where the printed percentiles run out of digits in the far tail.
    series.points = [(0, spectrum[0][0]), *{n / total: value for value, _, n in spectrum}.items()]
    series.requests = int(total)
    series.failed = round(total * min(failed / sent, 1)) if sent else 0
    return series
