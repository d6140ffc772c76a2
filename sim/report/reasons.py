"""Why the baseline does as it does, and what the leading other variant changes."""

import re

from sim.report.selection import is_particular, kind_of
from sim.report.variants import ShownVariants, metric_title, split_metric
from sim.results.document import Variant
from sim.results.wording import describe_settings
from sim.units import format_value

LONGEST_CHANGE = 70
"""In a table's row."""
_TELLING = {
    "queue_length": 5,
    "max_utilization": 0.5,
    "attempts_per_request": 1,
    "nodes": 1,
    "fraction": 0.01,
    "count": 10,
}
"""By metric or else by unit, the size below which a difference explains nothing."""


def describe_changes(label: str, variant: Variant, most: int) -> str:
    """In at most so many characters. Empty where the label says it already."""
    text = describe_settings(variant.overrides).replace('"', "")
    if text == label:
        return ""
    if len(text) <= most:
        return text
    # Half of a number would read as a smaller one.
    return re.sub(r"(?<![^ =])\d[^ =]*$", "", text[: most - 1]) + "…"


def reasons(charted: ShownVariants) -> list[tuple[str, str]]:
    """The most telling first."""
    base, rival = charted.leads
    before, after = charted.variants[base], charted.variants[rival]
    beside_the_point = _only_incorrect(before) and after.verdict == "pass"
    same = _explain(after) and _explain(after) == _explain(before)
    changes = describe_changes(rival, after, 240)
    entries = [
        (f"In {base}", _explain(before)),
        (f"In {rival}", "" if beside_the_point else "The same." if same else _explain(after)),
        ("What moved", ";\n".join(_movers(before, after))),
        (f"Change in {rival}", changes * (len(changes) > LONGEST_CHANGE)),
    ]
    return [(term, text) for term, text in entries if text]


def _only_incorrect(variant: Variant) -> bool:
    """Whether it misses SLOs, but none about time or load, which the diagnosis explains."""
    missed = [each.metric for each in variant.slos if each.verdict != "pass"]
    return not variant.diagnosis.saturated and bool(missed) and all(map(is_particular, missed))


def first_case(variant: Variant) -> tuple[str, list[str]]:
    """Of the first missed SLO that has one: the metric, and a violation step by step."""
    missed = (split_metric(each.metric)[1] for each in variant.slos if each.verdict != "pass")
    return next(((n, variant.evidence[n]) for n in missed if n in variant.evidence), ("", []))


def _explain(variant: Variant) -> str:
    """The diagnosis, and the first violation of a missed SLO if that is soon told."""
    summary, (name, lines) = variant.diagnosis.summary, first_case(variant)
    if lines and lines[0] not in summary and len(case := "; ".join(lines)) < 200:
        return f"{summary} {metric_title(name)}, the first case: {case}.".strip()
    return summary


def _movers(before: Variant, after: Variant) -> list[str]:
    """The metrics inside the system that differ most, of those whose runs do not overlap."""
    asked = {split_metric(slo.metric)[1] for slo in before.slos if slo.verdict != "pass"}
    found: dict[str, tuple[float, str]] = {}
    for name, old in before.metrics.items():
        scope, metric = split_metric(name)
        new = after.metrics.get(name)
        inside = scope in before.components and metric != "attempts_per_request"
        if not new or metric in asked or not (inside or not scope):
            continue
        if not (is_particular(name) or metric in _TELLING) or not old.state == new.state == "ok":
            continue
        apart = min(old.runs) > max(new.runs) or max(old.runs) < min(new.runs)
        size = max(old.value, new.value)
        if apart and size > _TELLING.get(metric, _TELLING.get(old.unit, 0)):
            change = abs(old.value - new.value) / size
            values = " → ".join(format_value(each.value, each.unit) for each in (old, new))
            values += " on average" * (old.unit == "number" and not metric.startswith("max_"))
            weight = change + (scope == before.diagnosis.bottleneck)
            if change > 0.2:
                found.setdefault(kind_of(name), (weight, f"{metric_title(name)} {values}"))
    return [text for _, text in sorted(found.values(), reverse=True)[:3]]
