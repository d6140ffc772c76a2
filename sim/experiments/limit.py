"""`limit`: the highest `load_factor` that passes."""

import math
from collections.abc import Iterator
from typing import Unpack

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.demand import Demand
from sim.experiments.findings import Findings
from sim.experiments.study import Options, Source, Study
from sim.results.document import Exploration, LoadLimit, Trial
from sim.results.result import Result
from sim.units import format_value

PRECISION = 1.03
"""The search ends when a load that does not pass is within this factor of one that does."""
_WIDEST = 1000
_MOST_REQUESTS = 500_000
"""In a run. Unless told how far to go, the search stops there, or at four times the load."""
_FEWEST_REQUESTS = 50


def limit(
    scenario: Source,
    variant: str = "base",
    *,
    up_to: float | None = None,
    **options: Unpack[Options],
) -> Findings:
    """Find the highest load that passes, looking no further than `up_to` times the file's."""
    with Study(scenario, **options) as study:
        return LoadSearch(study, variant, up_to).answer()


class LoadSearch:
    """Brackets the limit with single runs, and then makes the full runs at its lower end.

    Loads are multiples of the file's own.
    """

    def __init__(self, study: Study, variant: str, up_to: float | None) -> None:
        if up_to is not None and not 1 <= up_to <= 1e6:
            raise InputError(f"--up-to is a multiple of the load from 1 to 1000000, not {up_to:g}.")
        self._study, self._variant, self._up_to = study, variant, up_to
        self._design = study.candidate(variant).design
        trials.require_slos(self._design, "limit")
        self._results: dict[float, Result] = {}

    def _factor(self, load: float) -> float:
        return float(f"{load * self._design.load_factor:.9g}")

    def _probe(self, load: float) -> None:
        settings = {"load_factor": self._factor(load)}
        candidate = self._study.candidate(self._variant, settings, f"{load:g}× load")
        [self._results[load]] = trials.first_runs(self._study, [candidate])

    def _bracket(self) -> tuple[float | None, float | None]:
        """The lowest load that is too much, and before it the highest below that."""
        high = min((load for load, r in self._results.items() if _too_much(r)), default=None)
        return max((x for x in self._results if high is None or x < high), default=None), high

    def _next(self, full: float) -> float | None:
        """The load to try next. At `full`, some component must be 100% busy."""
        low, high = self._bracket()
        if low and high:
            middle = _rounded(math.sqrt(low * high))
            return middle if high / low > PRECISION and low < middle < high else None
        if high:
            enough = self._results[high]["offered"].value > _FEWEST_REQUESTS
            lower = _rounded(high / 2)
            return (
                lower
                if lower >= 1 / _WIDEST and (enough or self._results[high].overloaded)
                else None
            )
        assert low
        first = min(self._results)
        requests = trials.offered_rate(self._results[first]) * self._design.duration / first
        ceiling = self._up_to or _rounded(min(_WIDEST, max(4, _MOST_REQUESTS / max(requests, 1))))
        # Stepping just past saturation keeps queues, and so the runs that fail, short.
        busy = self._results[low].diagnosis.utilization or 0
        step = min(4, max(1.3, 1.05 / max(busy, 0.01))) if busy < 0.95 else 2
        higher = _rounded(min(low * step, 1.05 * full if low < full else math.inf))
        return min(higher, ceiling) if low < ceiling else None

    def answer(self) -> Findings:
        busy = max(Demand().utilizations(self._design).values(), default=0)
        full = 1 / busy if busy else math.inf
        load: float | None = 1.0 if full > 0.8 else _rounded(full)
        while True:
            while load:
                self._probe(load)
                load = self._next(full)
            low, high = self._bracket()
            if low:
                self._results[low] = trials.pursue(self._study, self._results[low])
            if not low or not _too_much(self._results[low]):
                break
            load = self._next(full)
        if low and not trials.passes(self._results[low]):
            low, high = None, high or low
        if high:
            self._results[high] = trials.pursue(self._study, self._results[high], to_the_end=True)
        ends = [self._results[end] for end in (low, high) if end]
        found = LoadLimit(
            passes_at=low and self._factor(low),
            fails_at=high and self._factor(high),
            rate=low and trials.offered_rate(ends[0]),
            headroom=low and low - 1,
            bottleneck=ends[-1].diagnosis.bottleneck if high else None,
        )
        options = trials.variant_words(self._variant)
        options += ["--up-to", f"{self._up_to:g}"] if self._up_to else []
        return Findings(
            "limit",
            self._study.command("limit", *options),
            self._summary(low, high, found),
            {"load_factor": found.passes_at} if low else None,
            ends,
            Exploration(
                varied=["load_factor"],
                trials=[self._trial(load, low) for load in sorted(self._results)],
                notes=list(self._notes(low, high)),
                limit=found,
            ),
        )

    def _trial(self, load: float, low: float | None) -> Trial:
        result = self._results[load]
        trial = trials.trial_of(result, {"load_factor": self._factor(load)})
        # Below the limit, a first run that met the SLOs is all that the search asked of a load.
        below = low and load < low and result.passed
        return trial.model_copy(update={"verdict": "pass"}) if below else trial

    def _summary(self, low: float | None, high: float | None, found: LoadLimit) -> str:
        beyond = ""
        if high:
            beyond = f"At {high:g}× the file's load it {trials.describe_miss(self._results[high])}."
        if not low:
            return f"No load that was tried meets every SLO. {beyond}"
        load = f"{format_value(found.rate or 0, 'per_second')}, {low:g}× the file's load"
        if not high:
            return f"No limit found: it still meets every SLO at {load}. To go on, raise --up-to."
        beyond = beyond.replace(" the file's load", "", 1)
        diagnosis = self._results[high].diagnosis
        if diagnosis.saturated_at is not None or (diagnosis.utilization or 0) > 0.5:
            beyond += f" {found.bottleneck} saturates first."
        if low < 1:
            return f"There is no headroom: it meets every SLO only up to {load}. {beyond}"
        return f"It meets every SLO up to {load}: a headroom of {low - 1:.0%}. {beyond}"

    def _notes(self, low: float | None, high: float | None) -> Iterator[str]:
        diagnosis = self._results[high or low or 1].diagnosis
        if diagnosis.summary:
            yield f"At {high or low:g}×: {diagnosis.summary}"
        for name, client in self._design.clients.items():
            if client.users and low:
                users = max(1, round(client.users * self._factor(low)))
                yield f"At {low:g}×, {name} has {users:,} users."
            if client.replay:
                yield (
                    f"The log of {name} is replayed faster or slower. Events keep their times, and "
                    "a log that runs out early is a burst, which is easier than a lasting load."
                )
        if low and any(c.rate and c.rate.kind != "constant" for c in self._design.clients.values()):
            yield "The rate is the mean over the run. Peaks are scaled by the same factor."


def _rounded(load: float) -> float:
    return float(f"{load:.3g}")


def _too_much(result: Result) -> bool:
    """Whether it misses an SLO in a way that more load would not cure."""
    coping = result["availability"].value > 0.99 and result.diagnosis.saturated_at is None
    return any(
        not (
            (slo.verdict == "inconclusive" and "samples to tell" in slo.reason)
            or (coping and slo.comparison[0] == ">" and slo.unit in ("per_second", "count"))
        )
        for slo in result.slos
        if slo.verdict != "pass"
    )
