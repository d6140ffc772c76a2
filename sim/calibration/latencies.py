"""Tells the formats of latency files apart, and reads plain lists and CSV columns."""

import functools
import re

from sim.calibration import load_tests, prometheus
from sim.calibration.measured import (
    MAX_SAMPLES,
    Measured,
    Series,
    choose,
    choose_part,
    measure,
)
from sim.calibration.source import FilePath, Source, quote
from sim.calibration.table import MISSING, UNITS, Table, unit_named, without_unit, words

ACCESS_LINE = re.compile(
    r'([^\["]*)\[(\d+/\w{3}/\d{4}(?::\d\d){3}(?:\.\d+)? [-+]\d{4})\][^"]*"((?:[^"\\]|\\.)*)"'
)
ENDPOINT_HEADINGS = ("endpoint", "route", "path", "operation", "op", "url", "uri", "label")

_JSON = re.compile(r"\s*(\{|\[\s*($|\{|[\d.]+,))")
_LATENCY_WORDS = re.compile("latenc|duration|elapsed|rtt|(response|request|service)time")
_OTHER_WORDS = {"id", "index", "timestamp", "ts", "date", "status", "code", "bytes", "size", "key"}
_TABULATED = {"le", "percentile", "quantile", "bucket", "count", "frequency"}
_unit_named = functools.lru_cache(maxsize=64)(unit_named)


def read_latencies(
    path: FilePath, *, series: str | None = None, unit: str | None = None
) -> Measured:
    """Reads one series of latencies from a file in any supported format.

    Raises InputError, listing the choices, where `series` or `unit` is needed, and where the
    data cannot support a distribution.
    """
    source = Source(path)
    return measure(source, _read_series(source, series), unit)


def latency_columns(table: Table) -> list[int]:
    """The columns whose heading says that they hold latencies."""
    return [
        column
        for column, name in enumerate(table.names)
        if _LATENCY_WORDS.search("".join(words(name)))
    ]


def _read_series(source: Source, wanted: str | None) -> Series:
    if any(map(_JSON.match, source.head[:3])):
        return load_tests.read_k6_json(source, wanted)
    if any(map(prometheus.is_exposition, source.head)):
        return prometheus.read_histogram(source, wanted)
    if any(map(load_tests.is_hdr_line, source.head)):
        return load_tests.read_hdr(source, wanted)
    if any(map(ACCESS_LINE.match, source.head)):
        raise source.error("this is an access log, which gives traffic and not latencies.")
    table = Table(source)
    if table.find("metric_name") is not None:
        return load_tests.read_k6_csv(table, wanted)
    if table.find("50%") is not None:
        return load_tests.read_locust(table, wanted)
    return _read_column(table, wanted)


def _choose_column(table: Table, wanted: str | None) -> int:
    def is_numeric(cells: list[str]) -> bool:
        numbers = (re.fullmatch(r"[-+]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?", c) for c in cells)
        return sum(map(bool, numbers)) * 2 > len(cells)

    numeric = [
        column
        for column in range(len(table.names))
        if is_numeric([without_unit(cell) for cell in table.sample(column)])
    ]
    if not numeric:
        raise table.source.error(
            "found no column of numbers. Give one latency a line, a CSV, a Prometheus histogram, "
            "or the output of k6, Locust, wrk2 or HdrHistogram."
        )
    if wanted is None:
        for column in numeric:
            if "".join(words(table.names[column])) in _TABULATED:
                raise table.source.error(
                    f"the column {quote(table.names[column])} suggests that a row stands for many "
                    "requests. Give one row per request, or name the series if that is so already."
                )
        numeric = (
            [column for column in latency_columns(table) if column in numeric]
            or [column for column in numeric if _OTHER_WORDS.isdisjoint(words(table.names[column]))]
            or numeric
        )
    name = choose(table.source, [table.names[column] for column in numeric], wanted)
    return table.names.index(name)


def _read_column(table: Table, wanted: str | None) -> Series:
    """A column, or with `column{value}` only its rows for one endpoint."""
    source = table.source
    column = _choose_column(table, wanted and wanted.partition("{")[0])
    name = table.names[column]
    heading_unit = table.unit(column)
    number = table.numbers(column)
    status = table.find("status", "status_code", "response_code", "http_status")
    success = table.find("success", "ok")
    endpoint = table.find(*ENDPOINT_HEADINGS)
    unit_column = table.find("unit", "units")

    whole = Series(name, heading_unit)
    parts = {name: whole}
    empty = 0
    for line, cells in table.rows():
        cell = cells[column]
        if cell.lower() in MISSING:
            empty += 1
            continue
        digits = without_unit(cell) or cell
        value = number(digits, line)
        suffix = cell[len(digits) :] or ("" if unit_column is None else cells[unit_column])
        unit = _unit_named(suffix) if suffix else heading_unit
        if not whole.requests:
            whole.unit = unit
        if (suffix and not unit) or (unit is None) != (whole.unit is None):
            raise source.error(
                f"{quote(cell)}: give every value one of the units {', '.join(UNITS)}, or none.",
                line,
            )
        if value < 0:
            raise source.error(f"{quote(cell)} is negative, which no latency is.", line)
        if whole.requests == MAX_SAMPLES:
            raise source.error(f"more than {MAX_SAMPLES:,} samples. Use a part of the file.")
        if unit and whole.unit:
            value *= UNITS[unit] / UNITS[whole.unit]
        code = "" if status is None else cells[status].lower()
        failed = code in ("error", "failed", "fail", "timeout") or (
            success is not None and cells[success].lower() in ("false", "0", "no")
        )
        # A status of 0 is as often an exit code or gRPC's OK as a connection that failed.
        outcome = ("" if code == "0" else code, failed)
        whole.record(value, *outcome)
        if endpoint is not None and endpoint != column:
            load_tests.record_part(parts, whole, cells[endpoint], value, *outcome)

    series = choose_part(source, parts, name, wanted and name + "".join(wanted.partition("{")[1:]))
    if skipped := empty + table.summary_rows:
        series.notes.append(f"Rows left out as totals or for having no value: {skipped:,}.")
    return series
