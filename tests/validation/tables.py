"""The comparison as Markdown, which also reads well in a terminal."""

import math

from sim.units import format_value
from tests.validation import judge


def table(header, rows):
    rows = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def points(share, sign):
    return f"{100 * share:{sign}z.1f} points"


def _value(figure, value):
    return "never" if math.isinf(value) else format_value(value, figure.target.unit)


def _error(figure, amount, sign=""):
    """An amount in the terms of the figure's target."""
    if figure.target.unit == "fraction":
        return points(amount, sign)
    if figure.target.amount or not figure.real:
        return f"{amount:{sign}z.1f}" + "s" * (figure.target.unit == "seconds")
    return f"{amount / figure.real:{sign}z.1%}"


def _figures(figures):
    rows = [
        [
            each.experiment,
            each.case,
            each.name,
            _value(each, each.real),
            f"±{_error(each, each.noise)}",
            _value(each, each.simulated),
            _error(each, each.difference, "+"),
            "MISS" if each.missed else "met" if each.judged else "not judged",
        ]
        for each in figures
    ]
    header = ["Experiment", "Case", "Figure", "Real", "Noise", "Simulated", "Error", "Target"]
    return table(header, rows)


def report(measured, figures):
    """Every figure, the worst of each kind, the misses and the rankings."""
    judged = [each for each in figures if each.judged]
    kinds = {}
    for each in judged:
        kinds.setdefault((each.experiment, each.name), []).append(each)
    worst = [max(kind, key=lambda each: each.badness) for kind in kinds.values()]
    misses = [each for each in judged if each.missed]
    pairs = [pair for name in measured for pair in judge.rankings(name, measured[name], figures)]
    wrong = [(lower, higher) for lower, higher in pairs if lower.simulated >= higher.simulated]
    parts = [
        "Every figure. Noise is the 95% interval of the mean of the real runs.",
        _figures(figures),
        "The worst case of each figure",
        _figures(worst),
        *(["Misses", _figures(misses)] if misses else []),
        *(f"Ranked wrongly: {a.case} has a lower real {a.name} than {b.case}." for a, b in wrong),
        f"{len(judged) - len(misses)} of {len(judged)} figures meet their targets."
        f" {len(pairs) - len(wrong)} of {len(pairs)} pairs of strategies that really differ are"
        " ranked rightly.",
    ]
    return "\n\n".join(parts)
