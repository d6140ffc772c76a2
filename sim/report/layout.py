"""Places the nodes of a directed graph in layers, with few crossings."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from statistics import fmean

Edge = tuple[str, str]
_SWEEPS = 8


@dataclass(frozen=True)
class Layout:
    """A stop is a node's name, or a point at which a long edge passes through a layer."""

    layers: list[list[Hashable]]
    routes: dict[Edge, list[Hashable]]
    """The stops of each edge, from the earlier layer to the later. Loops are left out."""
    neighbours: dict[Hashable, list[Hashable]]

    def offsets(self, node_size: float, passing_size: float) -> dict[Hashable, float]:
        """The middle of each stop across its layer, from 0: near its neighbours, and apart."""

        def size(stop: Hashable) -> float:
            return node_size if isinstance(stop, str) else passing_size

        at: dict[Hashable, float] = {stop: 0.0 for layer in self.layers for stop in layer}
        breadth = max(sum(map(size, layer)) for layer in self.layers)
        for layer in [*self.layers, *self.layers[::-1]] * _SWEEPS:
            # Stops that would overlap form a block, which sits at the mean of their wishes.
            blocks: list[list[float]] = []
            packed, end = [], 0.0
            for stop in layer:
                packed.append(end + size(stop) / 2)
                end += size(stop)
                wish = fmean(at[other] for other in self.neighbours[stop] or [stop])
                blocks.append([wish - packed[-1]])
                while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
                    blocks[-2:] = [blocks[-2] + blocks[-1]]
            shifts = [fmean(block) for block in blocks for _ in block]
            for stop, place, shift in zip(layer, packed, shifts, strict=True):
                at[stop] = place + min(max(shift, -breadth / 2), breadth / 2 - end)
        return {stop: place + breadth / 2 for stop, place in at.items()}


def lay_out(nodes: Sequence[str], edges: Sequence[Edge]) -> Layout:
    """An edge that would close a cycle runs backwards."""
    callers: dict[str, list[str]] = {node: [] for node in nodes}

    def reaches(source: str, target: str) -> bool:
        found = [target]
        for node in found:
            found += [caller for caller in callers[node] if caller not in found]
        return source in found

    order = {node: index for index, node in enumerate(nodes)}
    forward = {}
    for edge in sorted(edges, key=lambda edge: order[edge[0]]):
        if edge[0] != edge[1]:
            first, last = forward[edge] = edge[::-1] if reaches(edge[1], edge[0]) else edge
            callers[last].append(first)
    depth: dict[str, int] = {}
    for node in TopologicalSorter(callers).static_order():
        depth[node] = max((depth[caller] + 1 for caller in callers[node]), default=0)

    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in nodes:
        layers[depth[node]].append(node)
    routes: dict[Edge, list[Hashable]] = {}
    before: dict[Hashable, list[Hashable]] = defaultdict(list)
    after: dict[Hashable, list[Hashable]] = defaultdict(list)
    for edge, (first, last) in forward.items():
        passing = [(edge, layer) for layer in range(depth[first] + 1, depth[last])]
        for stop in passing:
            layers[stop[1]].append(stop)
        routes[edge] = [first, *passing, last]
        for one, other in pairwise(routes[edge]):
            after[one].append(other)
            before[other].append(one)
    layers = _untangle(layers, before, after)
    return Layout(layers, routes, {s: before[s] + after[s] for each in layers for s in each})


def rows_of(layout: Layout) -> list[str]:
    """Every node after all that call it, and as soon after as can be."""
    edges = [(str(route[0]), str(route[-1])) for route in layout.routes.values()]
    order: list[str] = []
    waiting = [stop for stop in layout.layers[0] if isinstance(stop, str)]
    while waiting:
        order.append(node := waiting.pop(0))
        callees = dict.fromkeys(callee for caller, callee in edges if caller == node)
        waiting[:0] = [e for e in callees if all(a in order for a, b in edges if b == e)]
    return order


def lanes_of(order: Sequence[str], edges: Sequence[Edge]) -> dict[str, int]:
    """For each caller, a lane from its row to its callees'. Shorter ones get lower numbers."""
    rows: dict[str, list[int]] = defaultdict(list)
    for edge in edges:
        rows[edge[0]] += map(order.index, edge)
    lanes: dict[str, int] = {}
    for name in sorted(rows, key=lambda name: max(rows[name]) - min(rows[name])):
        first, last = min(rows[name]), max(rows[name])
        taken = {n for e, n in lanes.items() if min(rows[e]) <= last and first <= max(rows[e])}
        lanes[name] = min(set(range(len(taken) + 1)) - taken)
    return lanes


def _untangle(
    layers: list[list[Hashable]],
    before: dict[Hashable, list[Hashable]],
    after: dict[Hashable, list[Hashable]],
) -> list[list[Hashable]]:
    """Sorts each layer by its neighbours' mean place, to and fro, and keeps the best order."""
    place = {stop: index for layer in layers for index, stop in enumerate(layer)}

    def crossings(tried: list[list[Hashable]]) -> int:
        at = {stop: index for layer in tried for index, stop in enumerate(layer)}
        gaps = ([(at[a], at[b]) for a in layer for b in after[a]] for layer in tried)
        return sum((a - c) * (b - d) < 0 for gap in gaps for (a, b), (c, d) in combinations(gap, 2))

    orders = []
    for sweep in range(_SWEEPS):
        beside = after if sweep % 2 else before
        for layer in reversed(layers) if sweep % 2 else layers:
            wishes = {stop: fmean(place[n] for n in beside[stop] or [stop]) for stop in layer}
            layer.sort(key=wishes.__getitem__)
            place |= {stop: index for index, stop in enumerate(layer)}
        orders.append([list(layer) for layer in layers])
    return min(orders, key=crossings)
