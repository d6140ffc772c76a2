"""`sim fit`: measurements in, settings to paste out."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from sim.cli.options import Json, NoReport, Out, Png, announce, noted, print_json, print_lines
from sim.errors import InputError
from sim.text import printable

if TYPE_CHECKING:
    from sim.calibration import LogSummary
    from sim.report.blocks import Page

QUEUEING = (
    "Latency measured under load includes queueing, which the simulator adds by itself. For a "
    "service time, measure one request at a time, on a warm and otherwise idle system."
)


class _Findings(NamedTuple):
    lines: list[str]
    document: dict[str, Any]
    draw: Callable[[], "Page"]


def fit(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="DATAFILE",
            help="An access log, a list or CSV, Prometheus histograms, or the results of k6, "
            "JMeter, Locust, wrk2 or HdrHistogram.",
        ),
    ],
    series: Annotated[
        str | None, typer.Option(help="The column, metric or request, where there are several.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="ns, us, ms or s, where the file states no unit.")
    ] = None,
    out: Out = None,
    no_report: NoReport = False,
    png: Png = False,
    as_json: Json = False,
) -> None:
    """Turn measured latencies into a distribution to paste, or a request log into a client."""
    from sim.calibration import is_access_log, is_log
    from sim.report.output import write_page

    if series is None and unit is None and is_log(file):
        findings = _fit_access_log(file) if is_access_log(file) else _fit_log(file)
    else:
        findings = _fit_latencies(file, series, unit)
    if as_json:
        print_json(findings.document)
    else:
        print_lines(findings.lines)
    if not no_report:
        stem = Path(file.name.removesuffix(".gz")).stem.strip(".") or "fit"
        page = write_page(findings.draw(), out or Path("reports", stem), png=png)
        announce(page, as_json=as_json)


def _fit_latencies(file: Path, series: str | None, unit: str | None) -> _Findings:
    import numpy as np

    from sim.calibration import fit_distribution, read_latencies
    from sim.calibration.measured import format_range
    from sim.units import format_duration

    measured = read_latencies(file, series=series, unit=unit)
    fitted, bounds = fit_distribution(measured), measured.bounds
    figures = {"mean": (measured.mean, fitted.mean)}
    ranges = {"mean": bounds.of_mean()} if bounds else {}
    for percent in (50, 90, 95, 99, 99.9, 99.99):
        if (100 - percent) * measured.sample_size >= 99.9:
            share = np.array([percent / 100])
            figures[f"p{percent}"] = float(measured.at(share)[0]), float(fitted.at(share)[0])
            if bounds:
                low, high = bounds.at(share)
                ranges[f"p{percent}"] = float(low[0]), float(high[0])

    title = f"{file.name}: {measured.series}"
    title += f", {measured.count:,} samples" if measured.count else ""
    kind = f"{fitted.kind}, a rough fit" if bounds else fitted.kind
    advice = f"Paste this ({kind}) wherever a scenario takes a duration:"
    # An error against an estimate would look like a precision that the file does not have.
    table = [["", "fitted", "the file allows"] if bounds else ["", "measured", "fitted", "error"]]
    for name, (real, model) in figures.items():
        cells = [format_duration(float(f"{x:.3g}")) for x in (real, model)]
        if bounds:
            table.append([name, cells[1], format_range(*ranges[name])])
        else:
            table.append([name, *cells, f"{model / real - 1:+z.1%}"])
    layout = "  {:8}{:>10}   {}" if bounds else "  {:8}{:>10}{:>10}{:>9}"
    lines = [title, "", advice, "", f"  {fitted.text}", "", *(layout.format(*row) for row in table)]
    notes = [*measured.notes, QUEUEING]
    document = {
        "kind": "latencies",
        "series": measured.series,
        "count": measured.count,
        "distribution": fitted.text,
        "family": fitted.kind,
        "measured": {name: real for name, (real, _) in figures.items()},
        "fitted": {name: model for name, (_, model) in figures.items()},
        "bounds": {
            name: [low, high if high < math.inf else None] for name, (low, high) in ranges.items()
        },
        "notes": notes,
    }

    def draw() -> "Page":
        from sim.report.fit import fit_page, latency_charts

        return fit_page(title, advice, fitted.text, notes, table, latency_charts(measured, fitted))

    return _Findings([*lines, "", *noted(notes)], document, draw)


def _fit_access_log(file: Path) -> _Findings:
    """Its traffic, and its latencies too if they can be fitted."""
    try:
        latencies = _fit_latencies(file, None, None)
    except InputError as error:
        reason = str(error).removeprefix(f"{printable(str(file))}: ")
        return _fit_log(file, f"No latencies are fitted: {reason}")
    traffic = _fit_log(file)

    def draw() -> "Page":
        from sim.report.fit import traffic_and_latency_page

        return traffic_and_latency_page(traffic.draw(), latencies.draw())

    document = traffic.document | {"latencies": latencies.document}
    gap = [""] if traffic.lines[-1] else []
    return _Findings(traffic.lines + gap + latencies.lines, document, draw)


def _fit_log(file: Path, *more_notes: str) -> _Findings:
    from sim.calibration import summarize_log
    from sim.units import format_duration

    summary = summarize_log(file)
    client, notes = _client(summary), [*summary.notes, *more_notes]
    span = format_duration(round(summary.span) or summary.span)
    title = f"{file.name}: {summary.count:,} requests in {span}"
    advice = "Paste this into a client:"
    lines = [
        f"{title}, {_rate(summary.rate)} on average, {summary.distinct_keys:,} distinct keys",
        "",
        advice,
        "",
        *(f"  {line}" for line in client),
        "",
    ]
    if any(glob != name for glob, name in summary.globs.items()):
        lines += ["The endpoints stand for these routes:", ""]
        lines += [f"  {_quoted(glob)}: {_name(name)}" for glob, name in summary.globs.items()]
        lines.append("")
    document = {
        "kind": "log",
        "count": summary.count,
        "span": summary.span,
        "rate": summary.rate,
        "steps": summary.steps,
        "mix": {name: count / summary.count for name, count in summary.mix.items()},
        "routes": summary.globs,
        "keys": {
            "distinct": summary.distinct_keys,
            "count": summary.key_space,
            "zipf": summary.zipf,
        },
        "client": "\n".join(client),
        "notes": notes,
    }

    def draw() -> "Page":
        from sim.report.fit import fit_page, traffic_charts

        paste, charts = "\n".join(client), traffic_charts(summary)
        return fit_page(title, advice, paste, notes, [], charts)

    return _Findings(lines + noted(notes), document, draw)


def _client(summary: "LogSummary") -> list[str]:
    """The lines of YAML for a client's rate, mix and keys."""
    steps = ", ".join(f"{start:.0f}s: {_rate(rate)}" for start, rate in summary.steps)
    rate = f"{{steps: {{{steps}}}}}" if len(summary.steps) > 1 else _rate(summary.rate)
    # In hundredths of a percent, none zero, and the largest absorbs the rounding.
    parts = {name: max(round(1e4 * n / summary.count), 1) for name, n in summary.mix.items()}
    parts[max(parts, key=parts.__getitem__)] += 10_000 - sum(parts.values())
    mix = ", ".join(f"{_name(name)}: {part / 100:g}%" for name, part in parts.items())
    lines = [f"rate: {rate}", f"mix: {{{mix}}}"]
    if summary.key_space:
        skew = f", zipf: {summary.zipf:g}" if summary.zipf else ""
        lines.append(f"keys: {{count: {summary.key_space}{skew}}}")
    return lines


def _rate(per_second: float) -> str:
    return f"{float(f'{per_second:.3g}'):.12f}".rstrip("0").rstrip(".") + "/s"


def _name(name: str) -> str:
    """Quotes a name that YAML would read as something other than text."""
    plain = re.fullmatch(r"(?i)(?!(null|true|false)$)[a-z][\w-]*", name)
    return name if plain else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
