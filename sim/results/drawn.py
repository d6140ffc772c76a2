"""The part of result.json from which charts are drawn."""

from typing import Literal

from pydantic import Field

from sim.results.numbers import Number, Part, Points
from sim.scenario.metrics import Unit


class Series(Part):
    """One value for each window of the grid. Counts are given per second."""

    unit: Unit
    about: str = ""
    values: Points


class TailCurve(Part):
    """Latency at each share of the offered requests, and of the served ones, over all runs."""

    shares: Points
    offered: Points
    served: Points


class NodeLoad(Part):
    """The first run's utilisation: a row for each node, a column between each two `edges`."""

    nodes: list[str]
    edges: list[Number]
    utilization: list[Points]


class Traffic(Part):
    caller: str
    callee: str
    rate: Number
    """Attempts per second."""


class Span(Part):
    """Times count from the start of the request."""

    component: str
    activity: str
    start: Number
    end: Number
    attempt: int


class Call(Part):
    """One attempt by one caller. Times count from the start of the request."""

    parent: int | None
    """The index of the call that made it, or None for the client's own."""
    component: str
    endpoint: str
    start: Number
    end: Number
    outcome: str
    attempt: int


class Request(Part):
    scope: str
    start: Number
    latency: Number
    outcome: str
    spans: list[Span]
    """Its critical path."""
    calls: list[Call] = Field(default_factory=list)
    """All that it led to, parallel branches too. A call comes after its parent.

    One that was given up on ends then, though its own calls may go on. Its outcome is a request's,
    or `cancelled` for a hedge's loser.
    """
    calls_left_out: int = 0
    """Of a request with very many, the shortest are."""


class Charts(Part):
    edges: list[Number]
    """The boundaries of the grid's windows, from 0 to the duration."""
    simulated: Points | None = None
    """For a sampled run, the share of each window that was simulated."""
    series: dict[str, Series]
    """By the metric's full name. Those that are zero or empty throughout are left out."""
    tail: TailCurve
    nodes: dict[str, NodeLoad]
    traffic: list[Traffic]
    requests: dict[Literal["typical", "slow"], Request]
