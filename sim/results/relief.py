"""What will change a resource's load after the run: nodes on their way, caches and backlogs."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.recording.resources import ResourceInfo
from sim.results import measure
from sim.results.reach import downstream, upstream
from sim.scenario.design import Design


def _sources_of_capacity(design: Design, run: Recording, info: ResourceInfo) -> list[str]:
    """The components whose nodes give it capacity, or shorten the time that it is held."""
    on_nodes = run.resources[info.name].nodes[0] in run.node_names.get(info.component, ())
    return [
        *(downstream(design, info.held_for) if info.held_for else ()),
        *[info.component] * on_nodes,
    ]


def reserve(design: Design, run: Recording, info: ResourceInfo) -> Floats:
    """By window, how many times its capacity the nodes that are on their way can bring."""
    lengths: Floats = np.diff(run.edges)
    more = [0 * lengths]
    for name in _sources_of_capacity(design, run, info):
        booting = run.values(name, "lost_booting")
        more.append(
            np.nan_to_num(measure.ratio(booting, run.values(name, "nodes") - booting - 1e-9))
        )
        more.append(run.values(name, "reserve") / lengths)
    return np.asarray(1 + np.max(more, axis=0))


def on_its_way(
    design: Design, runs: Sequence[Recording], info: ResourceInfo, span: range, load: float
) -> str | None:
    """What may bring a load down to 100% in time, though the runs cannot show that it will."""

    def total(name: str, series: str) -> float:
        return float(measure.pooled(runs, [name], series, [span])[0])

    owner, sources = info.component, _sources_of_capacity(design, runs[0], info)
    near = upstream(design.routes, owner) - {owner} | {*sources} - {owner}
    for name in (each for each in design.components if each in near):
        calls = total(name if name in sources else owner, "offered")
        if (misses := total(name, "warming")) and load * (calls - misses) < calls:
            return f"{name} is still warming up"
    for name in sources:
        nodes = total(name, "nodes")
        if (ejected := total(name, "lost_ejected")) and load * (nodes - ejected) < nodes:
            return f"nodes of {name} are ejected"
    return None


def lasting_share(
    design: Design, runs: Sequence[Recording], info: ResourceInfo, spans: Sequence[range]
) -> float:
    """How many times as many calls will reach a resource in the long run.

    Fewer where a backlog upstream is draining, and more where it waits for nodes on their way.
    """
    whole = range(spans[0].start, spans[-1].stop)
    ends = [whole[:1], whole[-1:]]

    @cache
    def fresh(name: str, but: str = "") -> float:
        """Of the work that leaves a client or a component, as far as its own backlogs go."""
        shares = []
        owned = {k for run in runs for k, r in run.resources.items() if r.info.component == name}
        for key in owned - {but}:
            records = [(run, run.resources[key]) for run in runs if key in run.resources]
            arrivals = sum(record.arrivals[whole].sum() for _, record in records)
            backlogs = [
                measure.sums(r, e.waited, ends) / measure.seconds(r, ends) for r, e in records
            ]
            first, last = np.sum(backlogs, axis=0)
            ahead = records[0][1].info
            grows_for_now = last > first and any(
                reserve(design, run, ahead)[whole[-1]] > 1 for run, _ in records
            )
            if (first > last or grows_for_now) and not ahead.inferred:
                shares.append(arrivals / max(1, arrivals + first - last))
        return min(shares, default=1.0)

    known: dict[str, float] = {}

    def lasting(name: str) -> float:
        if name in known:
            return known[name]
        known[name] = 1.0  # Two components may call each other's endpoints.
        callers = [each for each, callee in runs[0].traffic if callee == name]
        calls = [sum(run.traffic[each, name][whole].sum() for run in runs) for each in callers]
        shares = [fresh(each) * lasting(each) for each in callers]
        known[name] = float(np.average(shares, weights=calls)) if any(calls) else 1.0
        return known[name]

    own = 1.0 if info.awaited else fresh(info.component, info.name)
    share = own * lasting(info.component)
    # More calls would also reveal more of a capacity that is only inferred.
    return min(share, 1) if info.inferred else share
