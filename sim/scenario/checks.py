"""From one variant's data to a design, by every check in the order that each depends on."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sim import units
from sim.scenario import limits, slo, wiring, workload
from sim.scenario.base import REGISTERED
from sim.scenario.changes import Timeline
from sim.scenario.design import Design
from sim.scenario.plugins import blaming_plugins, load_installed
from sim.scenario.problems import KeyPath, Problem, ValidationIssue, quoted, unknown
from sim.scenario.salvage import salvage


def _times(design: Design) -> Iterator[Problem]:
    too_long = f"must be at most {limits.LONGEST_DURATION / 86_400:g}d"
    if design.duration > limits.LONGEST_DURATION:
        yield ("duration",), too_long
    elif design.drain > limits.LONGEST_DURATION:
        yield ("drain",), too_long
    elif design.warmup >= design.duration:
        ends = units.dump_duration(design.duration)
        yield ("warmup",), f"must be shorter than the duration, {ends}, which includes it"
    elif design.duration / design.window > limits.MOST_WINDOWS:
        yield ("resolution",), f"makes more than {limits.MOST_WINDOWS:,} windows. Lengthen it"


def _conditions(
    design: Design, unsound: set[KeyPath], timed: bool, lacks_code: bool
) -> Iterator[Problem]:
    """Leaves out those whose scope or metric may be missing only because of another mistake."""
    for section, texts in (("slos", design.slos), ("alerts", design.alerts)):
        for index, text in enumerate(texts):
            scope = re.match(r"\s*([^.<>=]+)\.([^.<>=]+\.\D)?", text)
            if scope and scope[1] not in design.components:
                gone = scope[1] not in design.clients and any(
                    place[1:2] == (scope[1],) or place in (("clients",), ("components",))
                    for place in unsound
                )
                if gone or (scope[2] and unsound and scope[1] in design.clients):
                    continue
            try:
                condition = slo.read_condition(text, design, alert=section == "alerts")
                if timed:
                    slo.check_times(condition, design)
            except ValueError as error:
                if not (lacks_code and isinstance(error, slo.UnknownMetric)):
                    yield (section, index), f"{quoted(text)}: {error}"


def _windows(design: Design) -> Iterator[Problem]:
    """Each SLO is within the limit by now, but their tiles may not line up."""
    if any("every" in text.lower() for text in (*design.slos, *design.alerts)):
        try:
            slo.window_edges(design)
        except ValueError as error:
            yield ("slos",), str(error)


def _calls(design: Design, checker: wiring.Wiring, sound: bool) -> list[Problem]:
    """Circles, and, once every call is known to lead somewhere and to end, what rests on that."""
    graph = checker.call_graph()
    found = list(wiring.cycles(graph)) or list(workload.too_deep(graph))
    if found or not sound:
        return found
    for name, settings in design.component_versions():
        found += [(("components", name, *at), text) for at, text in settings.problems(design)]
    return [*found, *wiring.unmet_needs(design), *_sizes(design)]


def _sizes(design: Design) -> Iterator[Problem]:
    for name, settings in design.component_versions():
        endpoints = settings.endpoint_names(design)
        for each in settings.reply_size if isinstance(settings.reply_size, dict) else ():
            if each not in endpoints:
                yield ("components", name, "reply_size", each), unknown("endpoint", each, endpoints)
        if settings.bandwidth and not (
            design.handlers or any(design.reply_size(name, each) for each in endpoints)
        ):
            yield ("components", name, "bandwidth"), "needs a reply_size, such as 20kB"


def check(data: dict[str, Any], folder: Path) -> tuple[Design, list[ValidationIssue]]:
    """The design, which is of use only if there are no issues.

    Looking for installed plugins is slow, so it waits until a file needs more than we have.
    """
    with blaming_plugins("A plugin failed while the scenario was checked."):
        known = len(REGISTERED)
        design, issues = _check(data, folder)
        if issues:
            load_installed()
        return _check(data, folder) if len(REGISTERED) > known else (design, issues)


def _check(data: dict[str, Any], folder: Path) -> tuple[Design, list[ValidationIssue]]:
    draft, issues = salvage(data, folder)
    design = draft.design
    checker = wiring.Wiring(design, draft.doubtful)

    def placed(problems: Iterable[Problem]) -> list[ValidationIssue]:
        return [ValidationIssue.at(draft.place_in_file(place), text) for place, text in problems]

    names = list(checker.names())
    dangling = [each for client in design.clients.items() for each in checker.references(*client)]
    dangling += [each for part in design.components.items() for each in checker.references(*part)]
    sound = not (dangling or any(map(checker.doubts, ("clients", "components", "keys"))))
    calls = _calls(design, checker, sound)
    issues += placed([*names, *dangling, *calls])

    if not design.clients.keys() & design.components.keys():
        timeline = Timeline(draft, checker, folder)
        issues += timeline.issues
        if timeline.changes:
            design = design.with_changes(timeline.changes)
            checker = wiring.Wiring(design, draft.doubtful)
            later = [each for each in _calls(design, checker, sound) if each not in calls]
            issues += map(timeline.blame, placed(later))

    times = list(_times(design))
    timed = not (times or checker.doubts("duration") or checker.doubts("warmup"))
    unsound = {*draft.doubtful, *(place for place, _ in (*dangling, *calls))}
    conditions = _conditions(design, unsound, timed, draft.lacks_code)
    issues += placed([*times, *checker.events(), *conditions])
    return design, issues or placed(list(_windows(design)) or workload.too_large(design))
