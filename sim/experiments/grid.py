"""The values that `--vary` asks for, and the grid of points that they span."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice, product
from typing import Any

from sim import units
from sim.errors import InputError
from sim.experiments.study import Study
from sim.results.result import Candidate
from sim.results.wording import describe_settings
from sim.scenario import parse_assignment
from sim.scenario.reading import plain

Vary = Mapping[str, str | Iterable[Any]]
"""For each path, its values or the text that `--vary` takes."""
Point = tuple[int, ...]
"""An index into each axis."""

MOST_POINTS = 10_000
NOTHING_RUN = "Nothing was run, because "
_RANGE = re.compile(r"([^\[{'\"]*?\d[^\[{'\"]*?)\.\.([^:]*?)(?:(?::|\.\.| step | by )(.*))?")
_EXAMPLES = "such as 2..16, 2..16:2, 1..64:x2, 100/s..1000/s or lru,lfu"


def _parse_number(text: object) -> float:
    with suppress(ValueError):
        return units.parse_count(text)
    if not re.fullmatch(r"\d{0,18}\.\d{1,30}|\d{1,18}(\.\d{1,30})?e-\d{1,2}", str(text)):
        raise ValueError
    return float(str(text))


_KINDS: Sequence[tuple[Callable[[object], float], Callable[[float], Any]]] = (
    (_parse_number, lambda number: int(number) if number.is_integer() else number),
    (units.parse_duration, units.dump_duration),
    (units.parse_rate, units.dump_rate),
    (units.parse_share, units.dump_share),
    (units.parse_size, units.dump_size),
    (units.parse_cost, units.dump_cost),
    (units.parse_bandwidth, units.dump_bandwidth),
)


def quantities(
    written: Sequence[Any], path: str
) -> tuple[list[float], Callable[[float], Any]] | None:
    """The sizes of quantities that are all of one kind, and how that kind is spelt."""
    # To Kubernetes, 200m is no time.
    is_cpu = path.endswith(("cpu.limit", "cpu.request"))
    for parse, dump in [(units.parse_cpu, units.dump_cpu)] if is_cpu else _KINDS:
        with suppress(ValueError):
            return [parse(each) for each in written], dump
    return None


def _expand(path: str, low: str, high: str, step: str | None) -> list[Any]:
    factor = re.fullmatch(r"[x*×] ?(\d{1,9}(?:\.\d+)?)", step or "")
    found = quantities([low, high, *([step] if step is not None and not factor else [])], path)
    if not found:
        raise ValueError(f"the ends and the step need the same kind of unit, {_EXAMPLES}")
    first, last, *given = (Decimal(repr(size)) for size in found[0])
    whole = all(isinstance(size, int) for size in found[0])
    if first > last:
        raise ValueError(f"a range goes upwards. Write {high}..{low}")
    if factor and not (first > 0 and Decimal(factor[1]) > 1):
        raise ValueError("a step that multiplies must be above 1, and start above 0")
    if given and not given[0]:
        raise ValueError("the step must be above zero")
    stride = given[0] if given else Decimal(1) if whole else _round_step((last - first) / 10)
    sizes = []
    while first <= last:
        sizes.append(float(round(first) if whole else f"{first:.9g}" if factor else first))
        first = first * Decimal(factor[1]) if factor else first + stride
        if len(sizes) > MOST_POINTS:
            raise ValueError(f"that is over {MOST_POINTS:,} values. Add a step, {_EXAMPLES}")
    return [found[1](size) for size in (sizes if step else [*sizes, float(last)])]


def _round_step(least: Decimal) -> Decimal:
    return next(
        step for n in (1, 2, 5, 10) if (step := Decimal(n).scaleb(least.adjusted())) >= least
    )


def _read_values(path: str, text: str) -> list[Any]:
    if re.search(r"\d,0\d\d(?!\d)", text):
        raise ValueError("commas separate values. Write thousands as 1000, 1_000 or 1k")
    if re.search(r"\.\.", text) and not re.search(r"[\[{'\"]", text):
        values = []
        for item in map(str.strip, text.split(",")):
            if ".." not in item:
                values += _read_values(path, item)
            elif match := _RANGE.fullmatch(item):
                values += _expand(
                    path, match[1].strip(), match[2].strip(), match[3] and match[3].strip()
                )
            else:
                raise ValueError(f"not a range, {_EXAMPLES}")
        return values
    return list(parse_assignment(f"{path}=[{text}]")[1])


def parse_vary(options: Sequence[str]) -> dict[str, str]:
    """Split each `PATH=VALUES` of a command line."""
    vary: dict[str, str] = {}
    for option in options:
        path, _, values = (part.strip() for part in option.partition("="))
        if not path or not values:
            raise InputError(f'--vary "{option}" is not PATH=VALUES, such as app.nodes=2..16.')
        if path in vary:
            raise InputError(f"--vary names {path} twice. Join its values with commas.")
        vary[path] = values
    return vary


class Grid:
    """Every combination of the values. Quantities are in rising order, other values as given."""

    def __init__(self, vary: Vary, most: int = MOST_POINTS) -> None:
        if not vary:
            raise InputError("Name a setting to vary, such as --vary app.nodes=2..16.")
        if not isinstance(vary, Mapping):
            raise InputError(
                'vary takes a mapping of paths to values, such as {"app.nodes": "2..8"}.'
            )
        self.axes: dict[str, list[Any]] = {}
        self.ordered: list[bool] = []
        """For each axis, whether a later value is a larger one."""
        self.sizes: dict[str, list[float]] = {}
        """The values of the axes that are quantities, as numbers."""
        self.words: list[str] = []
        """The options that ask for this grid."""
        for path, given in vary.items():
            try:
                read = _read_values(path, given) if isinstance(given, str) else given
                values = [plain(value) for value in islice(read, MOST_POINTS + 1)]
                if not values:
                    raise ValueError(f"needs values, {_EXAMPLES}")
            except (ValueError, TypeError) as error:
                raise InputError(f"--vary {path}={given}: {str(error).rstrip('.')}.") from None
            sizes = quantities(values, path)
            keys: list[Any] = sizes[0] if sizes else list(map(repr, values))
            distinct = dict(zip(keys, values, strict=True))
            self.axes[path] = [distinct[k] for k in (sorted(distinct) if sizes else distinct)]
            self.ordered.append(sizes is not None)
            self.sizes |= {path: sorted(distinct)} if sizes else {}
            listed = (describe_settings({"": value})[1:] for value in self.axes[path])
            self.words += [
                "--vary",
                f"{path}={given if isinstance(given, str) else ','.join(listed)}",
            ]
        if (count := math.prod(map(len, self.axes.values()))) > most:
            raise InputError(
                f"--vary asks for {count:,} points, and the most is {most:,}. "
                "Narrow a range, or give it a step, such as 2..64:4."
            )
        self.points: list[Point] = list(product(*(range(len(v)) for v in self.axes.values())))

    def settings(self, point: Point) -> dict[str, Any]:
        return {path: values[i] for (path, values), i in zip(self.axes.items(), point, strict=True)}


def candidate_at(
    study: Study, variant: str, settings: Mapping[str, Any], label: str | None = None
) -> Candidate:
    """Raises `InputError`, naming the point, if it is no valid design."""
    label = label or describe_settings(settings)
    try:
        return study.candidate(variant, settings, label)
    except InputError as error:
        study.candidate(variant)  # What is wrong without the point is not the point's fault.
        cause = re.sub(r"--set(?= |:)", "--vary", str(error))
        raise InputError(f"{NOTHING_RUN}{label} is no valid design:\n{cause}") from None
