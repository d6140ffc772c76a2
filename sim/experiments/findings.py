"""The answer of `sweep`, `size`, `limit`, `advise` and `chaos`."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sim.results.comparison import Comparison
from sim.results.document import Document
from sim.results.explored import Exploration, FaultTrial, LoadLimit, Trial
from sim.results.result import Result
from sim.results.wording import html_table, with_interval

if TYPE_CHECKING:
    import pandas


class Findings:
    """What was tried and what came of it."""

    summary: str
    best: dict[str, Any] | None
    """The settings that answer the question; None if nothing passes."""
    result: Result
    """Of the best design or, if nothing passes, of the closest."""
    results: Comparison
    """The few designs that are kept in full, by label."""
    trials: list[Trial]
    """Every design that was simulated, in brief."""
    notes: list[str]
    limit: LoadLimit | None
    """From `limit`."""
    paste: str | None
    """The remedy or the size, as a variant."""
    faults: list[FaultTrial]
    """From `chaos`, the worst first."""
    document: Document
    """All of result.json."""

    def __init__(
        self,
        kind: str,
        command: str | None,
        summary: str,
        best: dict[str, Any] | None,
        ranking: Sequence[Result],
        exploration: Exploration,
        shown: Sequence[Result] | None = None,
    ) -> None:
        """`shown` is `ranking` in the order in which to draw it, the baseline first."""
        self.summary, self.best, self.result = summary, best, ranking[0]
        self.results = Comparison(shown or ranking, command)
        self.trials, self.notes = exploration.trials, exploration.notes
        self.limit, self.paste = exploration.limit, exploration.paste
        self.faults = exploration.faults
        self.document = self.results.document.model_copy(
            update={
                "kind": kind,
                "summary": summary,
                "passed": self.passed,
                "ranking": list(dict.fromkeys(each.label for each in ranking)),
                "best": best,
                "exploration": exploration,
            }
        )

    @property
    def passed(self) -> bool:
        return self.best is not None

    def to_frame(self) -> pandas.DataFrame:
        """A row for each trial: its settings, verdict and figures."""
        import pandas

        rows = [
            {**each.settings, "verdict": each.verdict, "cost": each.cost, "load": each.load}
            | {name: estimate.value for name, estimate in each.metrics.items()}
            for each in self.trials
        ]
        return pandas.DataFrame(rows, pandas.Index([t.label for t in self.trials], name="trial"))

    def __repr__(self) -> str:
        return f"<Findings: {self.summary}>"

    def _repr_html_(self) -> str:
        names = ("p99", "availability")
        rows = (
            (each.label, each.verdict or "", *(with_interval(each.metrics[n]) for n in names))
            for each in self.trials
        )
        return (
            f"<p><b>{html.escape(self.summary)}</b></p>{html_table(('', 'Verdict', *names), rows)}"
            + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
            + (f"<pre>{html.escape(self.paste)}</pre>" if self.paste else "")
        )
