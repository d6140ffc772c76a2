"""The summary that a command prints: 80 columns, one screen, and plain when piped."""

import sys
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sim.report import trials
from sim.results.document import Document, Exploration, Judgement, Variant
from sim.results.wording import describe_difference, describe_worst_window, plural, with_interval
from sim.text import printable
from sim.units import format_duration, format_value

_WIDTH = 80
_COLOURS = {"pass": "green", "fail": "bold red", "overloaded": "bold red", "inconclusive": "yellow"}
_MOST_ROWS = 8
_MOST_TRIALS = 16
_MOST_DETAILS = 4
_MOST_NOTES = 3


def print_summary(document: Document) -> None:
    console = Console(highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    with console.capture() as captured:
        for part in _summary(document):
            console.print(part)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    if document.exploration and document.exploration.paste:
        # Not through the console, which would wrap long lines.
        text += f"{document.exploration.paste}\n"
    encoding = console.encoding
    if console.options.ascii_only:
        text = text.replace("∞", "inf").replace("µ", "u")
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def _summary(document: Document) -> Iterator[RenderableType]:
    variants = document.variants
    first = next(iter(variants.values()))
    runs = sorted({each.runs for each in variants.values()})
    count = plural(runs[0], "run") if len(runs) == 1 else f"{runs[0]} to {runs[-1]} runs"
    details = f"  {count} of {format_duration(first.duration)}, seed {first.seed}"
    if explored := document.exploration:
        details = f"  {trials.describe_effort(document, explored)}, seed {first.seed}"
    yield text(document.name or "Scenario", "bold").append(details, "not bold dim")
    verdict = variants[document.ranking[0]].verdict
    yield text(document.summary, f"bold {_COLOURS[verdict]}" if verdict else "bold")
    yield ""
    if explored:
        yield from _explored(document, explored)
    else:
        yield from _one(first) if len(variants) == 1 else _several(document)


def text(words: str, style: str = "") -> Text:
    """Never read as markup or as terminal codes."""
    return Text(printable(words), style, overflow="fold")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Cells that are verdicts get their colour."""
    grid = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for title in header or rows[0]:
        grid.add_column(text(title), overflow="fold")
    for row in rows:
        grid.add_row(*(text(cell, _COLOURS.get(cell, "")) for cell in row))
    return grid


def _some(notes: Sequence[str], style: str = "", most: int = _MOST_NOTES) -> Iterator[Text]:
    yield from (text(note, style) for note in notes[:most])
    yield from _more(len(notes) - most)


def _more(count: int) -> Iterator[Text]:
    if count > 0:
        yield text(f"... and {count} more in the report.", "dim")


def _worst_first(slos: Sequence[Judgement]) -> list[Judgement]:
    return sorted(slos, key=lambda each: ("fail", "inconclusive", "pass").index(each.verdict))


def _one(variant: Variant) -> Iterator[RenderableType]:
    slos = variant.slos if len(variant.slos) <= _MOST_ROWS else _worst_first(variant.slos)
    slos = slos[:_MOST_ROWS]
    width = max((len(each.verdict) for each in slos), default=0) + 2
    for each in slos:
        line = text(f"{each.verdict:{width}}", _COLOURS[each.verdict])
        yield Text.assemble(line, text(each.slo, "bold"), text(f"  {with_interval(each)}"))
        window = describe_worst_window(each) if each.every and each.verdict != "pass" else ""
        if not variant.overload and (why := f"{each.reason} {window}".strip()):
            yield Padding(text(why, "dim"), (0, 0, 0, width))
    yield from _more(len(variant.slos) - len(slos))
    if slos:
        yield ""
    pairs = [("p50", "availability"), ("p99", "goodput"), ("served_p99", "cost")]
    shown = {name: with_interval(variant.metrics[name]) for pair in pairs for name in pair}
    rows = [[cell for name in pair for cell in (name, shown[name])] for pair in pairs]
    if not variant.metrics["cost"].value > 0:
        rows[-1][2:] = "mean", with_interval(variant.metrics["mean"])
    yield table((), rows)
    yield ""
    yield from _some([variant.diagnosis.summary] if variant.diagnosis.summary else [])
    yield from _some([f"Alert {each.alert}: {each.summary}" for each in variant.alerts])
    missed = {each.metric.rpartition(".")[2] for each in variant.slos if each.verdict != "pass"}
    for name in sorted(missed & variant.evidence.keys())[:1]:
        yield from _some(
            [f"First of {name}:", *(f"  {s}" for s in variant.evidence[name])], most=12
        )
    yield from _some([f"Warning: {each.message}" for each in variant.warnings], "yellow")


def _several(document: Document) -> Iterator[RenderableType]:
    baseline, base = next(iter(document.variants.items()))
    leaders = [label for label in document.ranking if label != baseline][: _MOST_ROWS - 1]
    ranked = {n: document.variants[n] for n in document.ranking if n in (baseline, *leaders)}
    asked = [each.metric for variant in (base, *ranked.values()) for each in variant.slos]
    figures = {label: _figures(each) for label, each in ranked.items()}
    # What the SLOs are about comes before what every summary shows.
    columns = [_title(each, base) for each in _worst_first(base.slos)][:3]
    columns = list(dict.fromkeys([*columns, "availability", "p99", "served_p99", "goodput"]))[:4]
    if any(each.metrics["cost"].value > 0 for each in ranked.values()):
        columns = [*(name for name in columns if name != "goodput"), "cost"]
    rows = [
        [
            label,
            "overloaded" if each.overload else each.verdict or "",
            *(figures[label].get(column, "") for column in columns),
        ]
        for label, each in ranked.items()
    ]
    yield table(["", "SLOs" if asked else "", *columns], rows)
    yield from _more(len(document.ranking) - len(ranked))
    yield ""
    misses = [
        (label, worst[0].verdict, _miss(worst))
        for label, each in ranked.items()
        if (worst := [slo for slo in _worst_first(each.slos) if slo.verdict != "pass"])
    ]
    if misses:
        yield table((), sorted(misses, key=lambda row: row[0] != baseline)[:_MOST_DETAILS])
        yield ""
    missed = [each.metric for each in _worst_first(base.slos) if each.verdict != "pass"]
    against = [each for each in document.differences if each.against == baseline]
    measurable = {d.metric for d in against} - {d.metric for d in against if d.value is None}
    choices = [*missed, *asked, "p99", "availability"]
    if metric := next((name for name in choices if name in measurable), None):
        yield text(f"Against {baseline}, overall {metric} in paired runs (95% interval):", "dim")
        shown = [each for each in against if each.metric == metric and each.variant in ranked]
        yield table(
            (), [(each.variant, describe_difference(each)) for each in shown[:_MOST_DETAILS]]
        )
        yield ""
    if base.diagnosis.summary:
        yield text(f"{baseline}: {base.diagnosis.summary}")
    warnings = [f"Warning, {label}: {w.message}" for label, v in ranked.items() for w in v.warnings]
    yield from _some(warnings, "yellow", most=2)


def _title(slo: Judgement, variant: Variant) -> str:
    start, end = slo.during
    span = f" {start:g}s..{end:g}s" if slo.during != (variant.warmup, variant.duration) else ""
    return slo.metric + span + (f" worst {format_duration(slo.every)}" if slo.every else "")


def _figures(variant: Variant) -> dict[str, str]:
    estimates = variant.metrics | {_title(each, variant): each for each in variant.slos}
    return {title: format_value(each.value, each.unit) for title, each in estimates.items()}


def _miss(missed: Sequence[Judgement]) -> str:
    """The first SLO missed. Its reason is given where its value would seem to pass."""
    first = missed[0]
    beyond = first.value > first.limit if first.comparison[0] == "<" else first.value < first.limit
    plain = first.verdict == "fail" and (beyond or not first.reason)
    line = f"{first.slo}: {format_value(first.value, first.unit) if plain else first.reason}"
    return line + (f" (and {len(missed) - 1} more)" if len(missed) > 1 else "")


def _explored(document: Document, exploration: Exploration) -> Iterator[RenderableType]:
    tried, extras = exploration.trials, trials.extras_of(exploration)
    heading, names = trials.row_names(exploration)
    missed = [each.slo for trial in tried for each in trial.slos if each.verdict != "pass"]
    columns = sorted(trials.figures_of(tried[0]), key=lambda name: -missed.count(name))
    columns = columns[: 2 if tried[0].slos else 3]
    best = next((i for i, each in enumerate(tried) if each.label == document.ranking[0]), 0)
    best = next((i for i, each in enumerate(tried) if each.settings == document.best), best)
    most = _MOST_TRIALS if exploration.varied else _MOST_ROWS
    start = max(0, min(best - most // 2, len(tried) - most))
    shown = range(start, min(start + most, len(tried)))
    rows = []
    for index in shown:
        figures = map(trials.figures_of(tried[index]).get, columns)
        rows.append(
            [
                names[index],
                tried[index].verdict or "",
                *(cells[index] for cells in extras.values()),
                *(format_value(each.value, each.unit) if each else "" for each in figures),
            ]
        )
    yield table([heading, "SLOs" if tried[0].slos else "", *extras, *columns], rows)
    yield from _more(len(tried) - len(shown))
    if any(tried[index].cut_short for index in shown):
        yield text(trials.CUT_SHORT, "dim")
    yield ""
    yield from map(text, exploration.notes)
    leader = document.ranking[0]
    warnings = [f"Warning, {leader}: {w.message}" for w in document.variants[leader].warnings]
    yield from _some(warnings, "yellow", most=2)
    if exploration.paste:
        yield from ("", table((), list(trials.advice_of(exploration))), "")
        yield text(trials.paste_hint(exploration.paste))
