"""How full a component was, and when."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.reach import consumer_of, holds_messages
from sim.scenario.design import Design

_FULL = 0.95


@dataclass(frozen=True)
class Load:
    """How full a component's hottest node, its thread pool or its link was."""

    average: float
    saturated_at: float | None = None
    saturated_for: float = 0.0
    overall: float = 0.0
    """The average of all its nodes."""
    hot_node: str | None = None
    """Given where the same node is far busier than the rest in every run."""


def start_of(design: Design, run: Recording) -> float:
    """A run that was stopped early has little to show but its warm-up."""
    return (
        0.0 if run.overload and run.overload.at < design.warmup + design.window else design.warmup
    )


def queues_feeding(design: Design, name: str) -> list[str]:
    """The message queues whose consumers run on a component."""
    queues = (each for each in design.components if holds_messages(design, each))
    return [queue for queue in queues if consumer_of(design, queue) == name]


def waiting(design: Design, run: Recording, name: str, spans: Sequence[range]) -> Floats:
    """The mean number of requests and messages that wait for a component to have room."""

    def total(scope: str, series: str) -> Floats:
        return measure.totals(run, scope, series, spans)

    backlog = sum(total(queue, "backlog") for queue in queues_feeding(design, name))
    # A backlog includes the messages that are being worked on.
    untouched = np.maximum(0, backlog - total(name, "busy"))
    queued = total(name, "waiting") - total(name, "halted") + untouched
    return measure.ratio(queued, measure.seconds(run, spans))


def load_of(
    design: Design,
    recordings: Sequence[Recording],
    name: str,
    used: str,
    size: str,
    during: tuple[float, float],
) -> Load | None:
    """`used` and `size` name series. None where the component has no such thing.

    Only spells of saturation that reach into `during` count.
    """
    edges = measure.grid_edges(design)
    averages, moments, hot_nodes = [], [], set()
    for run in recordings:
        whole = measure.windows_between(run, start_of(design, run), design.duration)
        spans = [whole, *measure.spans_of(run, edges)]
        together = measure.ratio(*(measure.totals(run, name, s, spans) for s in (used, size)))
        by_node = np.c_[together, measure.node_ratios(run, name, used, size, spans)]
        if np.isnan(by_node[0]).all():
            continue
        column = int(np.nanargmax(by_node[0]))
        hottest: Floats = by_node[:, column]
        averages.append((hottest[0], together[0]))
        hot_nodes.add(run.node_names[name][column - 1] if hottest[0] > 1.5 * together[0] else None)
        # A node is often busy for one whole window by chance; saturation also leaves a queue.
        queued = waiting(design, run, name, spans) >= 1
        full = ((np.fmax(hottest, together) >= _FULL) & (queued | (hottest[0] >= _FULL)))[1:]
        moments.append(full & (np.array(edges[1:]) > start_of(design, run)))
    if not averages:
        return None
    # Saturation that the design causes comes at the same time in most runs, or else it lasts.
    agreed, lengths = np.mean(moments, axis=0) > 0.5, np.array(moments) @ np.diff(edges)
    if not agreed.any() and lengths.max() >= (design.duration - design.warmup) / 4:
        agreed = moments[int(lengths.argmax())]
    spells = np.cumsum(~agreed)
    inside = (np.array(edges[1:]) > during[0]) & (np.array(edges[:-1]) < during[1])
    agreed &= np.isin(spells, spells[agreed & inside])
    average, overall = np.mean(averages, axis=0).tolist()
    return Load(
        average,
        edges[int(agreed.argmax())] if agreed.any() else None,
        float(np.diff(edges)[agreed].sum()),
        overall,
        hot_nodes.pop() if len(hot_nodes) == 1 else None,
    )
