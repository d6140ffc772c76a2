"""What was asked of one resource in its steady time, as samples of the long run."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.recording.resources import ResourceInfo
from sim.results import measure, relief
from sim.results.load import Samples, hottest_nodes
from sim.results.reach import connected, downstream
from sim.results.steady import Steady, is_long
from sim.scenario.design import Design


class Usage:
    """Without a steady time, it covers all that was measured."""

    def __init__(
        self,
        design: Design,
        recordings: Sequence[Recording],
        info: ResourceInfo,
        steady: Steady | None,
    ) -> None:
        self.design, self.info, self.steady = design, info, steady
        self.runs = runs = [run for run in recordings if info.name in run.resources]
        self.records = [run.resources[info.name] for run in runs]
        self.spans = steady.spans if steady else _all_that_was_lived(design, runs)
        self.seconds = self.by_span(np.diff(runs[0].edges))
        count = len(self.spans)
        self.fewest_spans = next((n for n in range(1, count) if self.is_long(count - n)), count)
        """That are long enough to be judged."""
        self._usual, self._weights = self._weigh_random_faults()

    def behind_pools(self) -> Self:
        """As it would be if the jobs that wait for a pool on the way to it waited here."""
        whole = copy(self)
        whole.records = []
        for run, record in zip(self.runs, self.records, strict=True):
            for pool in run.resources.values():
                callee = pool.info.held_for
                if callee and self.info.component in downstream(self.design, callee):
                    record = record.behind(pool)
            whole.records.append(record)
        return whole

    def samples(
        self, work: str, capacity: str, *, with_reserve: bool = False
    ) -> tuple[Samples, int, float]:
        """Those of the hottest nodes, the span where their last level begins, and their skew."""
        design, runs, info, records = self.design, self.runs, self.info, self.records
        works, sizes = [], []
        for run, record, weights in zip(runs, records, self._weights[:, :, None], strict=True):
            reserve = relief.reserve(design, run, info)[:, None] if with_reserve else 1.0
            works.append(self.by_span(getattr(record, work)) * weights)
            sizes.append(self.by_span(getattr(record, capacity) * reserve) * weights)
        job = sum(r.asked.sum() for r in records) / max(1, sum(r.arrivals.sum() for r in records))
        usual = self._usual
        usual_work, usual_size = (
            list(map(np.multiply, e, usual[:, :, None])) for e in (works, sizes)
        )
        hot = hottest_nodes([each.nodes for each in records], usual_work, usual_size, job)
        # A run in which no node stood out counts no more than one in which one did.
        fewest = min(map(np.sum, hot))
        hot_work, hot_size = (
            np.array([a @ b * fewest / b.sum() for a, b in zip(each, hot, strict=True)])
            for each in (works, sizes)
        )
        overall = measure.ratio(*(np.sum([a.sum() for a in each]) for each in (works, sizes)))
        skew = np.nan_to_num(measure.ratio(hot_work.sum(), hot_size.sum() * overall), nan=1)
        samples, start = Samples(hot_work, hot_size, self._surplus() * self._weights, job), 0
        if self.steady:
            usually = replace(samples, work=hot_work * usual, capacity=hot_size * usual)
            start = usually.last_step(self.fewest_spans)
            lasting = relief.lasting_share(design, runs, info, self.spans[start:])
            samples = replace(samples, work=hot_work * lasting)
        return samples, start, float(skew)

    def is_long(self, start: int) -> bool:
        return is_long(self.design, self.runs[0], self.spans[start:])

    def totals(self, series: str) -> Floats:
        """Runs × spans."""
        return np.array([self.by_span(getattr(each, series)) for each in self.records])

    def by_span(self, values: Floats) -> Floats:
        totals = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0)])
        sums: Floats = totals[[s.stop for s in self.spans]] - totals[[s.start for s in self.spans]]
        return sums

    def _weigh_random_faults(self) -> tuple[Floats, Floats]:
        """Runs × spans: 1 for those to seek hot nodes and steps in, and the weight of each.

        Those that a random fault struck get the share of the time that they have in the long run.
        """
        names = connected(self.design, self.info.component) if self.steady else ()
        seen, expected = (
            self._of(names, each) for each in ("struck_at_random", "struck_on_average")
        )
        struck, alike = seen > 1e-9, np.ones(seen.shape)
        struck[:, 1:] |= struck[:, :-1]  # What a fault held up arrives just after it.
        if not 0 < (share := struck.mean()) < 1:
            return alike, alike
        due = min(1, share * expected.sum() / seen.sum())
        weights = np.where(struck, due / share, (1 - due) / (1 - share))
        return alike - struck * (share < 0.5), weights

    def _surplus(self) -> Floats:
        rates = (self.steady and self.steady.rates) or {}
        return self._of(rates, "offered") - sum(rates.values()) * self.seconds

    def _of(self, scopes: Iterable[str], series: str) -> Floats:
        """Runs × spans, for these together."""
        nothing = np.zeros(len(self.runs[0].edges) - 1)
        totals = (sum((run.values(each, series) for each in scopes), nothing) for run in self.runs)
        return np.array([self.by_span(each) for each in totals])


def _all_that_was_lived(design: Design, runs: Sequence[Recording]) -> list[range]:
    """The measured time or, if a run was stopped, all time up to and with that window."""
    if stops := [run.overload.at for run in runs if run.overload]:
        spans = measure.grid_within(runs[0], design, 0, design.duration)
        return [span for span in spans if runs[0].edges[span.start] < min(stops)] or spans[:1]
    return measure.grid_within(runs[0], design, design.warmup, design.duration)
