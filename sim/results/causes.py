"""What is behind a missed SLO: who refused requests, and what brought load."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sim.recording.recorder import UNSERVED
from sim.recording.recording import Recording, covers
from sim.recording.resources import LOSSES
from sim.results import measure
from sim.results.document import Unserved
from sim.results.reach import consumer_of, holds_messages, upstream
from sim.results.wording import describe_during, describe_time
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS, NODES, THROTTLING
from sim.units import format_value

NOTABLE_BACKLOG = 10
"""A shorter one comes and goes by chance at moderate loads."""
NOTABLE_LOSS = 0.05
"""Of a component's nodes. Less moves its load by no more than an estimate's usual error."""
_FATES = {
    "timeout": "timed out",
    "unfinished": "never finished",
    "error": "ended in an error at {}",
    "crash": "failed because {} was down",
    "no_node": "failed because {} had no node to use",
    "injected": "failed on errors injected at {}",
    "rate_limit": "were rejected by the rate limit of {}",
    "full_queue": "were rejected by a full queue at {}",
    "concurrency_limit": "were rejected by the adaptive limit of {}",
    "shed": "were shed from the queue at {}",
    "breaker": "were rejected by an open breaker at {}",
    "throttled": "were throttled by {}",
}
_HOLDUPS = {
    "late_commits": "Batches outlasted its visibility timeout, and their commits were refused.",
    "stalls": "Messages that failed held their partitions up until its visibility timeout.",
    "silences": "A consumer that fell silent kept its partitions until its visibility timeout.",
}
_LOSSES = {
    "down": "{} of the {} nodes of {name} were down, on average",
    "paused": "{} of the {} nodes of {name} were paused, on average",
    "slowed": "a slowdown took the capacity of {} of the {} nodes of {name}",
    "booting": "{} of the {} nodes of {name} were still booting, on average",
    "ejected": "{} of the {} nodes of {name} were ejected though they could serve, on average",
    "unconnected": "{} of the {} nodes of {name} had no connection from any caller",
    "unscaled": "the autoscaler of {name} had yet to ask for up to {} more nodes",
    "stalled": "the autoscaler of {name} had stalled {} nodes short of its maximum: requests"
    " queued, but the cores that it goes by were not busy enough",
}


def unserved(
    design: Design, recordings: Sequence[Recording], scope: str, span: tuple[float, float]
) -> list[Unserved]:
    """The shares of a scope's requests that were not served, by cause, largest first."""
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for run in recordings:
        windows = [measure.windows_between(run, *span)]
        offered = measure.total_between(run, scope, "offered", *span)
        counts = [(cause, v) for (below, cause), v in run.causes.items() if covers(scope, below)]
        for (reason, by), values in [
            *counts,
            (("unfinished", ""), run.values(scope, "unfinished")),
        ]:
            if count := measure.sums(run, values, windows)[0]:
                # It goes without saying that a client is the one to give up on its own requests.
                plain = reason == "timeout" and by in design.clients
                shares[reason, "" if plain else by] += count / offered / len(recordings)
    # Several nodes that were down are told of as their component.
    merged: dict[tuple[str, str], float] = defaultdict(float)
    for (reason, by), share in shares.items():
        owner = by.partition("/")[0]
        several = sum(r == reason and b.partition("/")[0] == owner for r, b in shares) > 1
        merged[reason, owner if several else by] += share
    ordered = sorted(merged.items(), key=lambda item: (-item[1], item[0]))
    return [Unserved(reason=reason, by=by, share=share) for (reason, by), share in ordered]


def failed_deliveries(
    design: Design, recordings: Sequence[Recording], queue: str, span: tuple[float, float]
) -> list[Unserved]:
    """`unserved` for a queue's consumer. Empty if only its other callers were not served."""
    target, windows = consumer_of(design, queue), [measure.windows_between(recordings[0], *span)]
    calls = (run.traffic.get((queue, target), np.zeros(1)) for run in recordings)
    sent = sum(measure.sums(r, each, windows)[0] for r, each in zip(recordings, calls, strict=True))
    done = sum(measure.total_between(run, queue, "processed", *span) for run in recordings)
    parts = unserved(design, recordings, target, span)
    return parts if sent - done > sent * sum(part.share for part in parts) / 3 else []


def foremost(parts: Sequence[Unserved]) -> list[Unserved]:
    """Those that are worth telling."""
    return [part for part in parts[:3] if part.share >= parts[0].share / 10]


def describe_unserved(
    design: Design, scope: str, during: tuple[float, float] | None, parts: Sequence[Unserved]
) -> str:
    fates = [
        f"{format_value(part.share, 'fraction')} {_FATES[part.reason].format(part.by)}"
        + (f" waiting at {part.by}" if part.reason == "timeout" and part.by else "")
        for part in foremost(parts)
    ]
    whose = f"the requests {'to' if scope in design.components else 'of'} {scope}"
    when = describe_during(during)
    told, total = (
        format_value(sum(part.share for part in each), "fraction")
        for each in (foremost(parts), parts)
    )
    rest = f" With lesser causes, {total} went unserved." * (told != total)
    return f"Of {whose if scope else 'all requests'}{when}, {' and '.join(fates)}.{rest}"


def describe_calls(design: Design, recordings: Sequence[Recording], slo: Slo, callee: str) -> str:
    """As their caller saw them end. Empty if all were served."""
    windows = [measure.windows_between(recordings[0], *slo.span(design))]
    offered, *counts = (
        measure.pooled(recordings, [slo.scope], f"calls.{callee}.{name}", windows)[0]
        for name in ("offered", *UNSERVED)
    )
    fates = [
        f"{format_value(float(count / offered), 'fraction')} {fate}"
        for count, fate in zip(counts, ("failed", "timed out", "were rejected"), strict=True)
        if count
    ]
    return f"Of the calls from {slo.scope} to {callee}, {' and '.join(fates)}." if fates else ""


def describe_imbalance(design: Design, recordings: Sequence[Recording], name: str) -> str:
    """Empty unless one partition of a table gets far more than its share."""
    span = measure.after_warmup(recordings[0], design)
    found = design.metric(f"{name}.imbalance")
    times = measure.overall(recordings, *found, span) if found else 0
    return f"Its hottest partition got {times:.1f} times the mean load." if times > 2 else ""


def describe_moves(run: Recording, name: str, span: tuple[float, float]) -> str:
    """Empty unless a store was rebalancing at some time in the span."""
    if not measure.total_between(run, name, "rows_to_move", *span):
        return ""
    moving = np.flatnonzero(run.values(name, "rows_to_move"))
    since, until = (describe_time(run.edges[i]) for i in (moving[0], moving[-1] + 1))
    return f"{name} was moving rows between shards from {since} to {until}."


def describe_backlog(recordings: Sequence[Recording], queue: str) -> str:
    """Empty if no messages piled up."""
    peaks = np.mean([run.values(queue, "max_backlog") for run in recordings], axis=0)
    if peaks.max() < NOTABLE_BACKLOG:
        return ""
    at = describe_time(recordings[0].edges[peaks.argmax()])
    told = (
        text
        for series, text in _HOLDUPS.items()
        if any(r.values(queue, series).any() for r in recordings)
    )
    return " ".join([f"The backlog of {queue} reached {peaks.max():,.0f} messages at {at}.", *told])


def describe_moment(design: Design, run: Recording, at: float) -> str:
    """Such as `at 10s (crash cache/1)`, with the event that has just begun or ended."""

    def near(time: float | None) -> bool:
        return time is not None and at - 2 * design.window <= time < at + design.window

    events = [mark.label for mark in run.marks if near(mark.start)]
    events += [f"after {mark.label}" for mark in run.marks if near(mark.end)]
    word = "by" if 0 < at <= design.warmup else "at"
    return f"{word} {describe_time(at)}{f' ({events[0]})' if events else ''}"


def describe_peak(slo: Slo, design: Design, recordings: Sequence[Recording]) -> str:
    """When a count that is too high was run up. Empty if it was steady."""
    spans = measure.grid_within(recordings[0], design, *slo.span(design))
    if slo.metric.formula not in ("total", "rate") or slo.comparison[0] == ">" or not spans:
        return ""
    [rates] = np.nan_to_num(measure.over_time(recordings, slo.scope, [slo.metric], spans))
    if rates.max() <= 3 * rates.mean():
        return ""
    at = float(recordings[0].edges[spans[rates.argmax()].start])
    return f"{slo.name} peaks {describe_moment(design, recordings[0], at)}."


def describe_pressures(
    design: Design, recordings: Sequence[Recording], name: str, span: tuple[float, float]
) -> Iterator[str]:
    """What gave a component more to do, while it was in trouble, than its users asked for."""
    first = recordings[0]
    spans = [measure.windows_between(first, 0, span[0]), measure.windows_between(first, *span)]
    callers = upstream(design.routes, name)
    for caller, settings in design.components.items():
        if caller in callers - {name} and (hits := settings.metrics.get("hit_ratio")):
            start = measure.grid_within(first, design, *span)[:2]
            [[before, *then]] = measure.over_time(recordings, caller, [hits], [spans[0], *start])
            if then and 1 - min(then) > max(2 * (1 - before), 0.05):
                was, now = (format_value(float(x), "fraction") for x in (before, min(then)))
                yield f"The hit ratio of {caller} fell from {was} to {now}."
    repeats = [
        measure.overall(recordings, scope, CALLS["attempts_per_request"], spans[1])
        for scope in (*design.clients, *design.components)
        if scope in callers
    ]
    if most := max((each for each in repeats if each > 1.5), default=0):
        yield f"Retries or hedges made {most:.1f} attempts of each request."
    yield describe_moves(first, name, span)
    for caller in design.components:
        if holds_messages(design, caller) and name in (caller, consumer_of(design, caller)):
            yield describe_backlog(recordings, caller)


def describe_throttling(
    recordings: Sequence[Recording], name: str, span: tuple[float, float]
) -> str:
    """Empty unless its nodes ran out of their CPU quota."""
    windows = measure.windows_between(recordings[0], *span)
    share = measure.overall(recordings, name, THROTTLING["throttled_ratio"], windows)
    text = f"{name} ran out of its CPU limit, and was throttled in {share:.0%} of its periods."
    return text if share >= 0.01 else ""


def losses_of(
    recordings: Sequence[Recording], name: str, span: tuple[float, float]
) -> dict[str, float]:
    """By cause, how many nodes a component lacked on average, where that is worth telling."""
    windows = [measure.windows_between(recordings[0], *span)]
    [nodes] = measure.pooled(recordings, [name], "nodes", windows)
    seconds = np.mean([measure.seconds(run, windows)[0] for run in recordings])
    lost = {c: measure.pooled(recordings, [name], f"lost_{c}", windows)[0] for c in LOSSES}
    return {
        cause: float(each / seconds) for cause, each in lost.items() if each > NOTABLE_LOSS * nodes
    }


def describe_losses(
    design: Design, recordings: Sequence[Recording], name: str, span: tuple[float, float]
) -> Iterator[str]:
    """Where a component's capacity went."""
    first = recordings[0]
    within = measure.windows_between(first, *span)
    for cause in losses_of(recordings, name, span):
        levels = np.max([run.values(name, f"lost_{cause}") for run in recordings], axis=0)
        [struck] = np.nonzero(levels[within] > 1e-9)
        windows = within[struck[0] : struck[-1] + 1]
        start, end = first.edges[[windows.start, windows.stop]].tolist()
        lost = losses_of(recordings, name, (start, end))[cause]
        nodes = measure.overall(recordings, name, NODES["nodes"], windows)
        amounts = [f"{round(each, 1 if each >= 0.1 else 2):g}" for each in (lost, nodes)]
        text = _LOSSES[cause].format(*amounts, name=name)
        yield f"From {describe_time(start)} to {describe_time(end)}, {text}."
