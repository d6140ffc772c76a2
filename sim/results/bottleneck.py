"""Ranks the resources, to find the one that holds a design back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sim.recording.recording import Recording
from sim.recording.resources import LOSSES, NEAR
from sim.results import measure
from sim.results.causes import losses_of
from sim.results.document import TimeSpent
from sim.results.overload import Load
from sim.results.reach import downstream, within_reach
from sim.results.saturation import Saturation, saturation_of
from sim.results.slow import holder, sampled_requests, slow_requests, time_spent
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.timing import LAST_STRETCH

BRIEF = 2
"""Windows. Even an instant of saturation can fall in two."""
MOST = 0.5
"""Of slow requests' time: no other cause can then have more."""
_WAITING = {"queue": "cores", "throttled": "cores", "lock": "locks", "pool": ""}
"""What a slow request can wait for, by how the kind of that resource ends."""


class Ranking:
    """The bottleneck is the saturated resource at which slow requests wait longest.

    One that is held across other work passes the blame on, if that work is held up in its turn.
    `slos` are the missed ones that load can explain, and `slow` the first that slowness does.
    `refusers` are the components whose limits turned requests away.
    """

    def __init__(
        self,
        design: Design,
        recordings: Sequence[Recording],
        loads: Sequence[Load],
        slos: Sequence[Slo],
        slow: Slo | None,
        refusers: Sequence[str],
    ) -> None:
        self._design, self._recordings = design, recordings
        stopped = [run.overload.queue.partition("/")[0] for run in recordings if run.overload]
        overloaded = [each.info.name for each in loads if each.keeps_up == "fail"]
        self.harmless = not (slos or stopped or overloaded or refusers)
        """Whether saturation costs nothing that the file asks for."""
        resources = [
            saturation_of(
                design, recordings, each.info, self._during(each, () if stopped else slos)
            )
            for each in loads
        ]
        brief = [each for each in resources if self.harmless and self._is_brief(each)]
        self.brief = max(brief, key=lambda each: each.length, default=None)
        self._resources = [replace(r, at=None, length=0) if r in brief else r for r in resources]
        self._full = [r for r in self._resources if r.length or r.info.name in overloaded]
        refusing = {e.info.name for e in loads if e.sheds and e.info.component in refusers}

        self._traces = sampled_requests(design, recordings)
        pools = (each.info for each in self._resources if each.info.held_for)
        self.holders: dict[str, str | None] = {}
        """By resource, the component where its holders spend their time."""
        waits_at = {span[0] for t in self._traces for span in t.path if span[1] == "pool"}
        for info in pools:
            if info.component in waits_at or any(each.info is info for each in self._full):
                self.holders[info.name] = holder(design, info, self._traces)
        self.breakdown = self.time_spent(slow)

        waiting: dict[str, float] = defaultdict(float)
        for part in self.breakdown:
            waiting[part.component] += part.share * (part.activity in _WAITING)
        suspects = (
            [each for each in self._resources if each.info.name in refusing and not overloaded]
            or [each for each in self._full if each.info.component in stopped]
            or [each for each in self._full if each.info.name in overloaded and not slow]
            or [each for each in self._full if not slow or self._holds_up_requests(each)]
            or self._waited_for(slow)
        )
        chains = [self._chain(each) for each in suspects]

        def weight(chain: list[Saturation]) -> tuple[float, ...]:
            waited = sum(waiting[name] for name in {each.info.component for each in chain})
            return waited, len(chain), chain[-1].length, chain[-1].utilization

        self.chain = max(chains, key=weight, default=[])
        """From a resource that ran out to the one that it was held for, and so on."""
        self.is_bottleneck = bool(self.chain or stopped)
        # An SLO on latency cannot be missed because of a component that its requests never reach.
        near = within_reach(design, slow.scope if slow else "")
        nearby = (each for each in self._resources if each.info.component in near)
        self.top = self.chain[-1] if self.chain else max(nearby, key=_fullness, default=None)
        self.component = self.top.info.component if self.top else None
        if stopped and not self.chain:
            self.top, self.component = None, stopped[0]
        moments = [each.at for each in reversed(self.chain) if each.at is not None]
        self.saturated_at = moments[0] if moments else None
        self.span = self._trouble(slow) if self.is_bottleneck else None
        """When it held the design back."""

    def time_spent(self, slo: Slo | None) -> list[TimeSpent]:
        return time_spent(slow_requests(self._design, self._traces, slo), self._blamed_for_pool)

    def _during(self, load: Load, slos: Sequence[Slo]) -> tuple[float, float]:
        """Saturation counts only where and when it can bear on the SLOs, if any are given."""
        design, owner = self._design, load.info.component
        if not slos or load.keeps_up == "fail":
            return 0, design.duration
        spans = [
            slo.span(design)
            for slo in slos
            if owner in within_reach(design, slo.scope)
            or (owner in design.clients and slo.scope.partition(".")[0] in ("", owner))
        ]
        starts, ends = zip(*spans or [(0, 0)], strict=True)
        return min(starts), max(ends)

    def _is_brief(self, resource: Saturation) -> bool:
        design = self._design
        measured = design.duration - design.warmup
        return 0 < resource.length <= min(BRIEF * design.window, LAST_STRETCH * measured)

    def _holds_up_requests(self, resource: Saturation) -> bool:
        """Requests have no place in some backlogs, and yet may wait for them, as for a replica."""
        info = resource.info
        waits = (p for p in self.breakdown if (p.component, p.activity) == (info.component, "wait"))
        return info.awaited or sum(part.share for part in waits) > MOST

    def _waited_for(self, slow: Slo | None) -> list[Saturation]:
        """What slow requests spend most of their time waiting for, though it is seldom full."""
        part = self.breakdown[0] if slow and self.breakdown else None
        if not part or part.share <= MOST or part.activity not in _WAITING:
            return []
        found = (
            each
            for each in self._resources
            if each.info.component == part.component
            and each.info.kind.endswith(_WAITING[part.activity])
            and (part.activity != "pool" or each.info.held_for)
        )
        return sorted(found, key=_fullness)[-1:]

    def _chain(self, first: Saturation) -> list[Saturation]:
        chain = [first]
        while (pool := chain[-1].info).held_for:
            at = self.holders.get(pool.name)
            below = [at] if at else downstream(self._design, pool.held_for)
            rest = [
                each
                for each in self._resources
                if each not in chain and each.info.component in below
            ]
            behind = [each for each in rest if each in self._full and each.info.awaited]
            behind = [each for each in behind if each.has_waiters or not pool.is_serial]
            if not behind and at and at != pool.component and self._fault_fills(chain[-1], at):
                behind = rest
            if not behind:
                break
            chain.append(max(behind, key=_fullness))
        return chain

    def _fault_fills(self, pool: Saturation, name: str) -> bool:
        """A component that is struck holds its callers up without being busy."""
        if not ((span := self._span_of(pool)) and losses_of(self._recordings, name, span)):
            return False
        otherwise: list[float] = []
        for run in self._recordings:
            if record := run.resources.get(pool.info.name):
                healthy = np.max([run.values(name, f"lost_{c}") for c in LOSSES], axis=0) < 1e-9
                loads = measure.ratio(record.asked.sum(axis=1), record.capacity.sum(axis=1))
                otherwise += np.nan_to_num(loads[healthy]).tolist()
        return not otherwise or bool(np.median(otherwise) <= NEAR)

    def _blamed_for_pool(self, name: str) -> str:
        """Where a chain of pools ends, each held by requests that wait for the next."""
        seen = [name]
        while True:
            pools = [
                r
                for r in self._resources
                if r.info.component == name and r.info.name in self.holders
            ]
            name = (pools and self.holders[max(pools, key=_fullness).info.name]) or name
            if name in seen:
                return name
            seen.append(name)

    def _span_of(self, resource: Saturation) -> tuple[float, float] | None:
        if resource.at is None:
            return None
        return resource.at, min(self._design.duration, resource.at + resource.length)

    def _trouble(self, slow: Slo | None) -> tuple[float, float] | None:
        spans = filter(None, map(self._span_of, reversed(self.chain)))
        return next(spans, slow.span(self._design) if slow else None)


def _fullness(resource: Saturation) -> tuple[float, float]:
    return resource.length, resource.utilization
