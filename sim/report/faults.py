"""What `chaos` found: the worst faults, and a map of all."""

import json
from collections.abc import Iterator, Sequence

from sim.report import trials
from sim.report.blocks import Block, Cell, Code, Facts, Fold, Paragraph, Section, Table
from sim.report.tables import VERDICT
from sim.results.explored import Exploration, FaultTrial
from sim.results.wording import describe_fate, plural
from sim.scenario import dump_flow
from sim.units import format_duration

_KINDS = ("crash", "pause", "slow", "errors", "loss", "cut", "flush")
_LEADERS = 5
_MAP_NOTE = (
    "A slash names one node. Counts are of requests: a degraded one is slow or gets a fallback."
    " Times are from the fault's end."
)


def _leaders(faults: Sequence[FaultTrial]) -> list[FaultTrial]:
    """The worst, and the worst of each kind of harm, which are those that have a cause."""
    explained = [each for each in faults if each.cause]
    others = [each for each in faults if not each.cause][: max(0, _LEADERS - len(explained))]
    return [each for each in faults if each in explained or each in others]


def _enough(fault: FaultTrial) -> str:
    if not fault.mildest:
        return ""
    if fault.mildest == fault.events:
        return "Nothing milder that was tried does it."
    return f"{_capitalized(fault.mildest_label)} is enough."


def _capitalized(label: str) -> str:
    """A label may begin with a user's name, which keeps its case."""
    return f"A{label[1:]}" if label.startswith("a ") else label


def _events_to_paste(fault: FaultTrial) -> str:
    return "events:\n" + "".join(f"  - {dump_flow(e)}\n" for e in fault.mildest or fault.events)


def opening(exploration: Exploration) -> Iterator[Block]:
    worst, count = _leaders(exploration.faults), len(exploration.faults)
    yield _table(worst, f"The worst {len(worst)} of {count:,}" if len(worst) < count else "Fault")
    for fault in (each for each in exploration.faults if each.cause):
        yield Facts([(_capitalized(fault.label), f"{fault.cause} {_enough(fault)}".strip())])
        yield Code(_events_to_paste(fault))
    if exploration.remedy:
        yield Facts([("Remedy for the worst", exploration.remedy)])
    yield from trials.to_paste(exploration.paste) if exploration.paste else ()
    yield Paragraph(" ".join(exploration.notes))


def section(exploration: Exploration) -> Section:
    singles = [each for each in exploration.faults if len(each.kinds) == 1]
    of_nodes = {each.targets[0] for each in singles if each.kinds[0] not in ("cut", "surge")}
    cells = {(e.targets[0], e.kinds[0]): _cell(e) for e in singles if e.targets[0] in of_nodes}
    kinds = [kind for kind in _KINDS if any(kind == each for _, each in cells)]
    rows = [
        [Cell(target), *(cells.get((target, kind), Cell("–")) for kind in kinds)]
        for target in sorted(of_nodes)
    ]
    others = [
        [Cell(_capitalized(e.label)), _cell(e)] for e in singles if e.targets[0] not in of_nodes
    ]
    blocks: list[Block] = [Table(["Target", *kinds], rows, _MAP_NOTE)]
    blocks += [Table(["Edges and load", "Outcome"], others)] * bool(others)
    every = _table(exploration.faults, "Fault")
    blocks.append(Fold(f"All {plural(len(exploration.faults), 'fault')}, the worst first", [every]))
    return Section("The map of faults", blocks)


def _cell(fault: FaultTrial) -> Cell:
    if fault.verdict == "pass":
        harm = f"{fault.unserved:,} unserved" if fault.unserved else f"{fault.degraded:,} degraded"
        if not (fault.unserved or fault.degraded):
            harm = "none unserved" if fault.met_work else "met no work"
        time = fault.recovery_time
        return Cell(harm, f"back in {format_duration(time)}" if time else "")
    fate = "no recovery" if fault.is_down else "not yet back" * (fault.recovery_time is None)
    if fault.violations:
        return Cell("wrong data", fate and f"and {fate}", fault.verdict)
    return Cell(fate, "", fault.verdict)


def _table(faults: Sequence[FaultTrial], title: str) -> Table:
    rows = [
        [
            Cell(_capitalized(each.label)),
            Cell(each.verdict, verdict=each.verdict),
            Cell(describe_fate(each)),
            Cell(each.mildest_label or "–"),
        ]
        for each in faults
    ]
    width = 4 if any(each.mildest not in (None, each.events) for each in faults) else 3
    header = [title, VERDICT, "Outcome", "Enough to do it"]
    return Table(header[:width], [row[:width] for row in rows])


def csv_rows(faults: Sequence[FaultTrial]) -> Iterator[dict[str, str | float]]:
    for each in faults:
        recovery = float("nan") if each.recovery_time is None else each.recovery_time
        yield {
            "trial": each.label,
            "verdict": each.verdict,
            "unserved": each.unserved,
            "recovery time": recovery,
            "violations": each.violations,
            "events": json.dumps(each.events, ensure_ascii=False),
        }
