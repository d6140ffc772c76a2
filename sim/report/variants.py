"""Which variants a report draws, and what it calls their metrics."""

import math
import re
from dataclasses import dataclass

from sim.report.style import LineStyle, line_styles
from sim.results.document import Document, Variant

MOST_DRAWN = 12
_NOUNS = {
    "offered": "requests received",
    "failed": "errors",
    "timed_out": "timeouts",
    "rejected": "rejections",
    "unfinished": "requests never finished",
    "mean": "mean latency",
    "utilization": "utilisation",
    "max_utilization": "utilisation of the hottest node",
    "queue_length": "requests waiting",
    "nodes": "fleet size",
    "stale_read_ratio": "stale reads",
    "read_your_writes_violations": "reads that missed their own write",
    "keys_moved_ratio": "keys moved",
}


@dataclass(frozen=True)
class ShownVariants:
    """The baseline and the foremost of the other variants, in the file's order."""

    variants: dict[str, Variant]
    styles: dict[str, LineStyle]
    leads: list[str]
    """The baseline and, if there are others, the best of them, or the worst of faults."""

    @classmethod
    def of(cls, document: Document) -> "ShownVariants":
        chosen = list(dict.fromkeys([next(iter(document.variants)), *document.order]))
        variants = {k: v for k, v in document.variants.items() if k in chosen[:MOST_DRAWN]}
        return cls(variants, line_styles(list(variants), chosen[:2]), chosen[:2])

    @property
    def duration(self) -> float:
        return max(each.duration for each in self.variants.values())

    def legend(self, labels: list[str]) -> list[LineStyle]:
        """A lone variant needs none."""
        return [self.styles[label] for label in labels] if len(self.variants) > 1 else []


def split_metric(name: str) -> tuple[str, str]:
    """The scope and the rest: `db` and `p99.9` for `db.p99.9`."""
    match = re.fullmatch(r"(?:(.*)\.)?(?!\d+$)([^.]+(?:\.\d+)?)", name)
    return (match[1] or "", match[2]) if match else ("", name)


def figure_of(variant: Variant, name: str) -> float:
    """A metric's mean over runs; NaN where the variant has no such metric."""
    return variant.metrics[name].value if name in variant.metrics else math.nan


def metric_title(name: str) -> str:
    """Such as `db: requests waiting`. A metric that is not known here is spelt out in words."""
    scope, metric = split_metric(name)
    if ".calls." in scope:
        noun = {"offered": "calls made", "pool_utilization": "connections in use"}.get(metric)
        return f"{scope.replace('.calls.', ' → ')}: {noun or _NOUNS.get(metric, metric)}"
    if latency := re.fullmatch(r"(served_)?(p[\d.]+)", metric):
        noun = f"{latency[2]} latency{' of served requests' if latency[1] else ''}"
    else:
        noun = _NOUNS.get(metric, metric.replace("_", " "))
        noun = noun if scope else noun[:1].upper() + noun[1:]
    return f"{scope}: {noun}" if scope else noun
