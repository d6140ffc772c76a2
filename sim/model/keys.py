"""Key spaces. A key is an integer: its space's first key plus its rank, most popular first."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.kernel import Streams, Work
from sim.model.replay import survey
from sim.model.service import Reply, Request, Service
from sim.scenario.clients import SESSION_SPACE
from sim.scenario.design import Design

MOST_MEMOISED_KEYS = 2**15


def zipf_ranks(rng: np.random.Generator, size: int, count: int, skew: float) -> NDArray[Any]:
    """Up to `size` ranks from 0, exactly Zipf, with no table however many keys there are.

    Rejection-inversion (Hörmann and Derflinger): draw under the curve x^-skew, and keep the
    points that fall within the nearest rank's own probability.
    """
    if not skew:
        return rng.integers(count, size=size)
    power = 1 - skew if abs(1 - skew) > 1e-9 else 1e-9

    def area(x: Any) -> Any:
        return np.expm1(power * np.log(x)) / power

    areas = rng.uniform(area(1.5) - 1, area(count + 0.5), size)
    ranks = np.rint(np.exp(np.log1p(power * areas) / power)).clip(1, count)
    kept = areas >= area(ranks + 0.5) - np.exp(-skew * np.log(ranks))
    return np.asarray(ranks[kept].astype(np.int64) - 1)


@lru_cache(maxsize=4096)
def _drawing(repeat: tuple[int | str, ...]) -> tuple[int, ...]:
    """Which key a repeat has. A call and a first repeat keep the one that came in."""
    numbers = [each for each in repeat if isinstance(each, int)]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


@dataclass(eq=False)
class Space:
    name: str
    first: int
    count: int
    skew: float
    streams: Streams

    @property
    def keys(self) -> range:
        return range(self.first, self.first + self.count)

    def __post_init__(self) -> None:
        self.draws = cache(self._draws)

    def _draws(self, client: str) -> Iterator[int]:
        return self.streams.draws(f"{client}.keys.{self.name}", self._sample)

    def _sample(self, rng: np.random.Generator, size: int) -> NDArray[Any]:
        return np.asarray(self.first + zipf_ranks(rng, size, self.count, self.skew))

    def share(self, key: int) -> float:
        """About what share of the space's draws a key gets."""
        power = 1 - self.skew or 1e-9
        total = 1 + ((self.count + 0.5) ** power - 1.5**power) / power
        return float((key - self.first + 1) ** -self.skew / total) if key in self.keys else 0.0

    def key_for(self, request: Request) -> int:
        """The request's key in this space: drawn when first needed, and then kept."""
        notes, slot = request.notes, (self, request.repeat and _drawing(request.repeat))
        if slot not in notes:
            notes[slot] = next(self.draws(request.flow.client))
        key: int = notes[slot]
        return key


class Keys:
    """All the spaces of a scenario, side by side so that they never collide."""

    def __init__(self, design: Design, streams: Streams) -> None:
        self._design = design
        self._streams = streams
        self._spaces: dict[str, Space] = {}
        self._in_order: list[Space] = []
        self._firsts: list[int] = []
        for name, space in design.key_spaces.items():
            self._add(name, space.count, space.zipf)
        for name, client in design.clients.items():
            sessions = max(each.population for each in design.client_versions(name))
            if client.users is not None:
                sessions = design.scaled_users(sessions)
            if client.replay:
                log = survey(client.replay.path)
                sessions = sessions or len(log.addresses)
                if client.key_space and client.key_space not in self._spaces:
                    self._add(client.key_space, len(log.keys), 0.0)
            self._add(f"{name}/{SESSION_SPACE}", sessions, 0.0)

    def _add(self, name: str, count: int, skew: float) -> None:
        first = self.count
        self._spaces[name] = Space(name, first, count, skew, self._streams)
        self._in_order.append(self._spaces[name])
        self._firsts.append(first)

    @property
    def count(self) -> int:
        return self._in_order[-1].keys.stop if self._in_order else 0

    def space(self, name: str, client: str) -> Space:
        """A session is the key of its user's own record, in a space of the client's."""
        return self._spaces[f"{client}/{name}" if name == SESSION_SPACE else name]

    def space_of(self, key: Any) -> Space | None:
        if not isinstance(key, int):
            return None
        return self._in_order[bisect_right(self._firsts, key) - 1]

    def rank(self, key: Any) -> Any:
        """A key's place in its space. What is in no space stays as it is."""
        if type(key) is not int:
            return key
        return key - self._firsts[bisect_right(self._firsts, key) - 1]

    def reaching(self, component: str, client: str | None = None) -> list[Space]:
        """The spaces whose keys can be asked of `component`, by one client or by any."""
        reached = {
            self.space(route.key_space, route.client)
            for route in self._design.routes
            if route.link.component == component and route.key_space
            if client in (None, route.client)
        }
        return [space for space in self._in_order if space in reached]

    def keyed(self, name: str, inner: Service) -> Service:
        """Makes the call with the request's key in another space."""

        def call(request: Request) -> Work[Reply]:
            twin = request.copy()
            if name == SESSION_SPACE:
                twin.key = request.session
            else:
                twin.key = self._spaces[name].key_for(request)
            return inner(twin)

        return call
