"""The figures that result.json is made of: estimates, their differences and their verdicts."""

import math
from typing import Any, Literal

from pydantic import model_validator

from sim.results.numbers import Number, Part
from sim.scenario.metrics import Unit

Verdict = Literal["pass", "fail", "inconclusive"]
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


class Estimate(Part):
    """The mean over runs and its interval, which a single run or an infinite one leaves out."""

    state: Literal["ok", "infinite", "no_data"]
    value: Number
    low: Number | None = None
    high: Number | None = None
    runs: list[Number]
    unit: Unit

    @model_validator(mode="before")
    @classmethod
    def _read_nulls(cls, written: Any) -> Any:
        if not isinstance(written, dict) or not isinstance(written.get("runs"), list):
            return written
        null = math.inf if written.get("state") == "infinite" else math.nan
        value, *runs = (null if x is None else x for x in [written.get("value"), *written["runs"]])
        return {**written, "value": value, "runs": runs}


class Difference(Part):
    """`variant` minus `against`, paired run by run."""

    variant: str
    against: str
    metric: str
    unit: Unit
    value: Number | None
    low: Number | None
    high: Number | None
    runs: int
    finding: Literal[
        "better", "worse", "higher", "lower", "same", "no clear difference", "not comparable"
    ]
    """`not comparable` where a side has no data, or stopped early as overloaded."""
    slo: str | None = None
    """The SLO whose own span and tiles it covers, in place of the whole run."""
    within: Number | None = None
    """Where a percentile is infinite: its limit. The figures are of the share within that."""

    @property
    def is_clear(self) -> bool:
        return self.finding in ("better", "worse", "higher", "lower")


class Outcome(Estimate):
    """An SLO's verdict in brief."""

    slo: str
    verdict: Verdict
    limit: Number
