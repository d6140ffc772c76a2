"""The tasks that sleep, in the order in which they will wake."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Generator
from typing import Any

Task = Generator[float | None, None, Any]
"""Work that runs on its own: the outermost generator of a chain of `yield from`."""

LONGEST_PAGE = 512


class Timeline:
    """Sorted lists, which are quicker than a heap of tuples since only floats are compared.

    A key is minus a time, so that the next task to wake is the last, and cheap to pop. The lists
    are cut into pages, so that an insertion moves few entries however many sleep. `keys` and
    `tasks` are the soonest page. Its first entry is a task that turns to the next page.
    """

    __slots__ = ("_bounds", "_pages", "_turner", "keys", "tasks")

    def __init__(self) -> None:
        self._turner = self._turn_pages()
        self.keys, self.tasks = [-math.inf], [self._turner]
        self._pages: list[tuple[list[float], list[Task]]] = [([], [])]
        """The later ones, latest first."""
        self._bounds = [-math.inf]
        """No key on a page is above its bound, and none on the pages that follow is below it."""

    def __len__(self) -> int:
        return len(self.keys) - 1 + sum(len(keys) for keys, _ in self._pages)

    def add(
        self, time: float, task: Task, find: Callable[[list[float], float], int] = bisect_left
    ) -> None:
        """Behind any others that wake at `time`."""
        keys, key = self.keys, 0.0 - time
        if place := find(keys, key):
            keys.insert(place, key)
            self.tasks.insert(place, task)
            if len(keys) > LONGEST_PAGE:
                self.split()
            return
        keys, tasks = self._pages[page := find(self._bounds, key)]
        keys.insert(place := find(keys, key), key)
        tasks.insert(place, task)
        if len(keys) > LONGEST_PAGE:
            self._cut(keys, tasks, 0, page)

    def add_first(self, time: float, task: Task) -> None:
        self.add(time, task, bisect_right)

    def split(self) -> None:
        """Make a page of the later half of the soonest one."""
        self._cut(self.keys, self.tasks, 1, len(self._pages))
        self.keys[0] = self._bounds[-1]

    def soonest(self) -> float:
        pages = (self.keys[1:], *(keys for keys, _ in reversed(self._pages)))
        return next((0.0 - keys[-1] for keys in pages if keys), math.inf)

    def withdraw(self, unwanted: Container[Task]) -> list[tuple[float, Task]]:
        """Take these out, and give them with their times, soonest first."""
        found = []
        for keys, tasks in (self.keys, self.tasks), *reversed(self._pages):
            for place in reversed(range(len(tasks))):
                if tasks[place] in unwanted:
                    found.append((0.0 - keys.pop(place), tasks.pop(place)))
        return found

    def _cut(self, keys: list[float], tasks: list[Task], first: int, page: int) -> None:
        later = slice(first, len(keys) // 2)
        self._pages.insert(page, (keys[later], tasks[later]))
        self._bounds.insert(page, keys[later.stop - 1])
        del keys[later], tasks[later]

    def _turn_pages(self) -> Task:
        while True:
            keys, tasks = self._pages.pop()
            self._bounds.pop()
            self.keys[:] = self._bounds[-1], *keys
            self.tasks[:] = self._turner, *tasks
            yield None
