"""Which calls of a design read or write data, and whose data that is."""

from collections.abc import Iterator
from functools import cache, cached_property

from sim.scenario.calls import Link
from sim.scenario.design import Design
from sim.scenario.handlers import Use


class DataPaths:
    def __init__(self, design: Design) -> None:
        self._design = design
        self.way_down = cache(self._find_way_down)
        self.reaches = cache(self._find_operations)

    def hides_reads(self, last: str) -> bool:
        """Whether the end of a way down is a cache of pages that are made from other data."""
        return any("read" in self.reaches(*call[:2]) for call in self._calls(last, "read"))

    @cached_property
    def has_writes(self) -> bool:
        routes = self._design.routes
        return any(self.operation(each.link.component, each.endpoint) == "write" for each in routes)

    def operation(self, component: str, endpoint: str) -> str | None:
        return self._design.components[component].operation(endpoint, self._design)

    def passes_on(self, name: str) -> bool:
        """Whether it is part of the data tier, as a cache is, or a balancer in front of one."""
        settings = self._design.components.get(name)
        endpoints = settings.endpoint_names(self._design) if settings else ()
        return any(self.operation(name, endpoint) for endpoint in endpoints)

    def _calls(self, component: str, endpoint: str) -> Iterator[tuple[str, str, Link]]:
        for link in self._design.components[component].links(endpoint):
            yield link.component, self._design.endpoint_of(link.component, link.endpoint), link

    def _find_way_down(self, component: str, endpoint: str, operation: str | None) -> list[str]:
        """The components that hand a reply up, as far as the last that keeps the key's data.

        An app's page stands for its last read of the key, and its answer to a write for its last
        call. A handler or a queue makes a reply of its own.
        """
        calls = [call for call in self._calls(component, endpoint) if call[2].awaited]
        for callee, called, link in reversed(calls) if operation == "read" else calls[-1:]:
            same_key = not link.key_space and not isinstance(link.options, Use)
            if same_key and (below := self.way_down(callee, called, operation)):
                return [component, *below]
        return [component] if self.operation(component, endpoint) == operation else []

    def _find_operations(self, component: str, endpoint: str) -> set[str]:
        """What a call can do to data, there or further down."""
        found: set[str] = set(filter(None, [self.operation(component, endpoint)]))
        return found.union(*(self.reaches(*call[:2]) for call in self._calls(component, endpoint)))
