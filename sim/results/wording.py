"""Results as text, the same in a terminal, a test failure and a notebook."""

import html
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from sim.results.document import Judgement, Variant
from sim.results.estimates import Difference, Estimate
from sim.results.explored import FaultTrial
from sim.units import format_duration, format_value

_MOST_IDLE = 12


def either(choices: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(choices))


def some_of(names: Sequence[str], most: int = 4) -> str:
    """Such as `a, b and c`, or `a, b, c and 5 more`. Names with commas get semicolons."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    comma = "; " if any("," in each for each in names) else ", "
    return " and ".join(filter(None, [comma.join(names[:-1]), *names[-1:]]))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def display_unit(figure: Estimate | Difference) -> str:
    """Its unit, or `bits` for a bandwidth whose SLO is written in bits."""
    return unit_as_in(getattr(figure, "slo", None) or "", figure.unit)


def unit_as_in(slo: str, unit: str) -> str:
    in_bits = unit == "bytes_per_second" and re.search(r"[<>=≤≥].*(?:(?i:bit)|bps)", slo)
    return "bits" if in_bits else unit


def show(value: float, unit: str) -> str:
    """`format_value`, which also shows bytes per second as `bits`."""
    if unit == "bits":
        return format_value(8 * value, "bytes_per_second").replace("B/s", "bit/s")
    return format_value(value, unit)


def bare_value(estimate: Estimate) -> str:
    return show(estimate.value, display_unit(estimate))


def with_interval(estimate: Estimate) -> str:
    """Such as `41ms (28ms to 54ms)`."""
    value = bare_value(estimate)
    if 0 < (infinite := estimate.runs.count(math.inf)) < len(estimate.runs):
        return f"{value} in {infinite} of {len(estimate.runs)} runs"
    if estimate.low is None or estimate.high is None:
        return value
    low, high = (show(end, display_unit(estimate)) for end in (estimate.low, estimate.high))
    return value if low == high else f"{value} ({low} to {high})"


def describe_worst_window(judgement: Judgement) -> str:
    """Empty where there is none."""
    window = judgement.worst_window
    if window is None:
        return ""
    value = show(math.inf if window.value is None else window.value, display_unit(judgement))
    return f"Worst window: {window.start:g}s..{window.end:g}s of run {window.run + 1}, at {value}."


def describe_difference(difference: Difference | None) -> str:
    """Such as `better: -12ms (-15ms to -9ms)`."""
    if difference is None:
        return "–"

    def signed(number: float) -> str:
        size = show(abs(number), display_unit(difference))
        # From 50% to 100% is not 50% more, but 50 points.
        return ("-" if number < 0 else "+") + size.replace("%", " pts")

    finding: str = difference.finding
    if finding == "no clear difference" and difference.runs == 1:
        finding = "only one run"  # However large it is, nothing says how much is chance.
    if difference.value is None or finding == "same":
        return finding
    text = f"{finding}: {signed(difference.value)}"
    if difference.low is not None and difference.high is not None:
        low, high = signed(difference.low), signed(difference.high)
        text += "" if low == high else f" ({low} to {high})"
    return f"{text} within {format_duration(difference.within)}" if difference.within else text


def describe_time(seconds: float) -> str:
    """A moment of the run, in the seconds that charts and `during` use."""
    return f"{seconds:.6g}s" if seconds >= 1 else format_duration(seconds)


def describe_during(span: tuple[float, float] | None) -> str:
    return " during {:g}s..{:g}s".format(*span) if span else ""


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        style = 'style="text-align: left"'
        return f"<tr>{''.join(f'<{tag} {style}>{html.escape(c)}</{tag}>' for c in cells)}</tr>"

    return f"<table>{row('th', header)}{''.join(row('td', cells) for cells in rows)}</table>"


def dump_setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe_settings(settings: Mapping[str, object]) -> str:
    """Such as `app.nodes=8, cache.ttl=5m`."""
    return ", ".join(f"{path}={dump_setting(value)}" for path, value in settings.items())


def describe_coverage(variant: Variant) -> list[str]:
    """What the runs went on to, and what they had no use for."""
    notes = []
    if (longer := variant.longer_run) and longer.holds:
        notes.append(
            f"It holds in a run of {format_duration(longer.duration)} too, though {longer.drift}."
        )
    if idle := variant.idle_settings:
        rest = f" and {len(idle) - _MOST_IDLE} more" * (len(idle) > _MOST_IDLE)
        notes.append(f"Never acted in any run: {', '.join(idle[:_MOST_IDLE])}{rest}.")
    return notes


def describe_fate(trial: FaultTrial) -> str:
    """Such as `12 lost writes, and it recovers in 3s`."""
    counts = (f"{n:,} {name.replace('_', ' ')}" for name, n in trial.wrong_data.items())
    parts = [each.removesuffix("s") if each.startswith("1 ") else each for each in counts]
    if trial.recovery_time is None:
        watched = format_duration(trial.watched)
        lasting = f"{'and ' * bool(parts)}{trial.lasting_harm} {watched} after its end"
        return ", ".join([*parts, lasting])
    harmed = (("unserved", trial.unserved), ("degraded", trial.degraded))
    parts = parts or [f"{plural(count, 'request')} {how}" for how, count in harmed if count][:1]
    if not (parts or trial.recovery_time):
        return "no request is harmed" if trial.met_work else "it meets no work"
    when = f"in {format_duration(trial.recovery_time)}" if trial.recovery_time else "at once"
    what = "service" if trial.wrong_data else "it"  # The data stays wrong.
    return ", ".join([*parts, f"{'and ' * bool(parts)}{what} recovers {when}"])
