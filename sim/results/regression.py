"""Whether a new design is worse than an old one, beyond noise and beyond a tolerance."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from sim.results.comparison import difference, slo_difference
from sim.results.document import Judgement
from sim.results.estimates import Difference, Estimate, Outcome
from sim.results.explored import Check, SettingChange
from sim.results.result import Result
from sim.results.statistics import ERROR, LOOKS
from sim.scenario.overrides import SECTIONS
from sim.units import format_duration, format_value

FALSE_ALARMS = 0.01
"""The chance that noise looks like a change either way, in all checks and looks together."""
_WITHOUT_SLOS = ("availability", "p99")
_LISTED = ("availability", "p50", "p99", "utilization", "attempts_per_request", "max_age", "nodes")
_LEAST = {"fraction": 0.001, "count": 0.5}
"""By unit, what a metric must move by to be worth listing."""


class Checked(NamedTuple):
    check: Check
    is_open: bool
    """Whether further runs might show a regression."""


def check_all(old: Result, new: Result, tolerance: float, old_slos: list[str]) -> list[Checked]:
    """`old` is judged by the SLOs of `new`. `old_slos` are those that its own file has."""
    error = FALSE_ALARMS / len(LOOKS) / (len(new.slos) or len(_WITHOUT_SLOS))
    found = [_of_slo(old, new, each, tolerance, error, old_slos) for each in new.slos]
    for name in () if new.slos else _WITHOUT_SLOS:
        strict, usual = (difference(new, old, name, each) for each in (error, ERROR))
        margin = tolerance * _scale(strict, old[name].value, new.find(name)[1].better == "higher")
        found.append(_judged(name, old[name], new[name], strict, usual, margin, tolerance, ""))
    if new.overloaded and old.keeps_up == "pass":
        check = Check(
            name=f"load on {new.overloaded_at}",
            old=None,
            new=new.loads[0].asked if new.loads else new["offered"],
            difference=None,
            regression=True,
            reason="is now an overload",
        )
        found.append(Checked(check, False))
    return found


def _brief(slo: Judgement) -> Outcome:
    return Outcome(**{name: getattr(slo, name) for name in Outcome.model_fields})


def _of_slo(
    old: Result, new: Result, slo: Judgement, tolerance: float, error: float, old_slos: list[str]
) -> Checked:
    before = next((each for each in old.slos if each.slo == slo.slo), None)
    is_new = slo.slo not in old_slos
    reason = "is new, and fails" * (is_new and slo.verdict == "fail")
    if before is None:
        check = Check(
            name=slo.slo,
            old=None,
            new=_brief(slo),
            difference=None,
            regression=bool(reason),
            reason=reason,
        )
        return Checked(check, False)
    strict, usual = (slo_difference(new, old, slo.slo, each) for each in (error, ERROR))
    if stops := before.verdict == "pass" != slo.verdict:
        # These come from what the design is, and from no run's luck.
        if slo.slo in new.outlook.misses:
            reason = f"stops passing, in a run of {format_duration(new.outlook.design.duration)}"
        elif (
            new.untested
            or new.outlook.doubt
            or slo.state == "no_data"
            or new.stopped
            or strict.finding in ("worse", "higher", "lower")
        ):
            reason = "stops passing"
    if strict.within and before.within:
        scale = 1 - min(before.within.value, new.find(slo.metric)[1].share)
    else:
        scale = _scale(strict, before.value, slo.comparison[0] == ">", slo.limit)
    found = _judged(
        slo.slo, _brief(before), _brief(slo), strict, usual, tolerance * scale, tolerance, reason
    )
    if stops and not found.check.regression:
        told = "no longer passes, but noise could explain that"
        return Checked(found.check.model_copy(update={"reason": told}), True)
    return found


def _scale(moved: Difference, old: float, is_floor: bool, limit: float | None = None) -> float:
    """What the tolerance is a share of. For an availability, that is what may go unserved."""
    if moved.unit == "fraction" and is_floor:
        return 1 - min(old, 1.0 if limit is None else limit)
    return old or limit or 0.0


def _judged(
    name: str,
    old: Estimate,
    new: Estimate,
    strict: Difference,
    usual: Difference,
    margin: float,
    tolerance: float,
    reason: str,
) -> Checked:
    ends = [abs(each) for each in (strict.low, strict.high) if each is not None]
    if not reason and strict.finding == "worse" and min(ends, default=math.inf) > margin:
        reason = f"is clearly worse, by over {format_value(tolerance, 'fraction')}"
    reach = max((abs(e) for e in (usual.low, usual.high) if e is not None), default=math.inf)
    is_open = usual.finding in ("worse", "no clear difference") and reach > margin
    check = Check(
        name=name, old=old, new=new, difference=usual, regression=bool(reason), reason=reason
    )
    return Checked(check, is_open and not reason)


def moved_metrics(old: Result, new: Result, tolerance: float) -> list[Difference]:
    """Of the usual metrics and those of correctness. The error is shared among them."""

    def is_listed(name: str) -> bool:
        scope, metric = new.find(name)
        if scope.partition(".")[0] in new.design.clients:
            is_told_apart = scope in new.design.clients and len(new.design.clients) > 1
            return is_told_apart and name.endswith(_LISTED[:3])
        last = name.rpartition(".")[2]
        is_usual = last in _LISTED and not (scope and last == "p50") and ".calls." not in name
        return is_usual or metric.violations or last.endswith("_ratio")

    names = [name for name in new.metrics if name in old.metrics and is_listed(name)]
    sizes = []
    for moved in (difference(new, old, name, ERROR / len(names)) for name in names):
        before, size = old[moved.metric].value, abs(moved.value or math.inf)
        scale = _scale(moved, before, new.find(moved.metric)[1].better == "higher")
        least = max(tolerance * scale, _LEAST.get(moved.unit, 0))
        if moved.is_clear and (size == math.inf or size > least):
            share = 1.0 if size == math.inf else size / max(size, scale, before, 1e-12)
            sizes.append((bool(new.find(moved.metric)[0]), -share, moved.metric))
    return [difference(new, old, name) for *_, name in sorted(sizes)]


def changed_settings(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[SettingChange]:
    """Between two designs' data. Of lists whose lengths differ, what only one has."""
    if old == new:
        return
    named = ".".join(path[1:] if path[1:] and path[0] in SECTIONS else path)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changed_settings(old.get(key), new.get(key), (*path, str(key)))
    elif not (isinstance(old, list) and isinstance(new, list)):
        yield SettingChange(path=named, old=old, new=new)
    elif len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changed_settings(*pair, (*path, str(index)))
    elif odd := [(e, None) for e in old if e not in new] + [(None, e) for e in new if e not in old]:
        yield from (SettingChange(path=named, old=gone, new=added) for gone, added in odd)
    else:
        yield SettingChange(path=named, old=old, new=new)
