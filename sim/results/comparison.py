"""Designs side by side: their ranking, and differences paired run by run."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from sim.errors import InputError
from sim.results.document import Document
from sim.results.estimates import Difference
from sim.results.pairing import Pairing
from sim.results.result import HEADLINE, Result
from sim.results.score import score
from sim.results.statistics import ERROR
from sim.results.wording import html_table, with_interval
from sim.scenario.design import Design
from sim.scenario.problems import unknown

if TYPE_CHECKING:
    import pandas


def difference(result: Result, against: Result, name: str, error: float = ERROR) -> Difference:
    pairing = _pairing(result, against, error)
    return pairing.on_metric(name, result.find(name)[1], result[name], against[name])


def slo_difference(result: Result, against: Result, slo: str, error: float = ERROR) -> Difference:
    """Both must have that SLO."""
    ours, theirs = (next(s for s in each.slos if s.slo == slo) for each in (result, against))
    return _pairing(result, against, error).on_slo(ours, theirs)


def _pairing(result: Result, against: Result, error: float) -> Pairing:
    return Pairing(result.label, against.label, result.stopped or against.stopped, error)


def _adds_only_faults(design: Design, base: Design) -> bool:
    added = [event for event in design.events if event not in base.events]
    rest, base_rest = (each.to_data() | {"events": []} for each in (design, base))
    return bool(added) and all(event.targets() for event in added) and rest == base_rest


def _slos_of(result: Result) -> list[str]:
    return [each.slo for each in result.slos]


class UnknownVariantError(InputError, KeyError):
    """Also a `KeyError`, on which `in` and `get` rely."""


class Comparison(Mapping[str, Result]):
    """Results by label. The first is the baseline."""

    def __init__(self, results: Sequence[Result], command: str | None = None) -> None:
        self._results = {result.label: result for result in results}
        self._command = command
        self.baseline = results[0]

    def __getitem__(self, label: str) -> Result:
        if label not in self._results:
            raise UnknownVariantError(unknown("variant", label, self._results))
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @cached_property
    def ranking(self) -> list[Result]:
        return sorted(self.values(), key=score)

    @property
    def best(self) -> Result:
        """The first in the ranking, whether or not it passes."""
        return self.ranking[0]

    @property
    def passed(self) -> bool:
        return any(result.passed for result in self.values())

    def difference(self, metric: str, variant: str, against: str | None = None) -> Difference:
        """`variant` minus `against`, which is the baseline unless given."""
        return difference(self[variant], self[against] if against else self.baseline, metric)

    @cached_property
    def differences(self) -> list[Difference]:
        """Each variant against the baseline, and the best against the second best."""
        pairs = [(result, self.baseline) for result in self.ranking if result is not self.baseline]
        if len(self) > 2 and self.baseline not in self.ranking[:2]:
            pairs.append((self.best, self.ranking[1]))
        return [
            difference(result, against, name)
            for result, against in pairs
            for name in dict.fromkeys([*(each.metric for each in result.slos), *HEADLINE])
            if result.design.metric(name) and against.design.metric(name)
        ]

    @cached_property
    def slo_differences(self) -> list[Difference]:
        """Each variant against the baseline, on each SLO that they share."""
        return [
            slo_difference(result, self.baseline, slo)
            for result in self.ranking
            for slo in _slos_of(result)
            if result is not self.baseline and slo in _slos_of(self.baseline)
        ]

    @cached_property
    def _only_faults(self) -> bool:
        base, *others = (each.design for each in self.values())
        return bool(others) and all(_adds_only_faults(each, base) for each in others)

    @property
    def summary(self) -> str:
        from sim.results.headline import describe_faults, describe_ranking

        return (describe_faults if self._only_faults else describe_ranking)(self.ranking)

    @cached_property
    def document(self) -> Document:
        """All of result.json."""
        return self.baseline.document.model_copy(
            update={
                "kind": "compare",
                "command": self._command,
                "summary": self.summary,
                "passed": self.passed,
                "ranking": [result.label for result in self.ranking],
                "only_faults": self._only_faults,
                "differences": self.differences,
                "slo_differences": self.slo_differences,
                "variants": {label: result.variant for label, result in self.items()},
            }
        )

    def to_frame(self, *names: str) -> pandas.DataFrame:
        """A row for each variant, best first: its verdict and the metrics named, or the usual."""
        import pandas

        rows = [
            {"verdict": result.verdict, **{name: result[name].value for name in names or HEADLINE}}
            for result in self.ranking
        ]
        labels = pandas.Index([result.label for result in self.ranking], name="variant")
        return pandas.DataFrame(rows, index=labels)

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary}>"

    def _repr_html_(self) -> str:
        rows = (
            (each.label, each.verdict or "", *(with_interval(each[name]) for name in HEADLINE))
            for each in self.ranking
        )
        table = html_table(("Variant", "Verdict", *HEADLINE), rows)
        return f"<p><b>{html.escape(self.summary)}</b></p>{table}"
