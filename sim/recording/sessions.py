"""What each session has written and read."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from itertools import count

Note = tuple[int, int]
"""The newest version of a key that a session was told it had written, and the newest it read."""

BLANK: Note = 0, 0
_PAGES = 8191


class _Page:
    """Three columns, in the order of the first."""

    __slots__ = ("pairs", "saw", "wrote")

    def __init__(self) -> None:
        self.pairs, self.wrote, self.saw = array("q"), array("q"), array("q")


class SessionNotes:
    """A note for each pair of a session and a key, packed to take far less memory than a dict.

    None can be dropped, since any key may yet fall back to an older version.
    """

    def __init__(self) -> None:
        # A pair is the sum of its session's number and its key's.
        self._sessions: dict[int, int] = defaultdict(count().__next__)
        self._keys: dict[Hashable, int] = defaultdict(count(0, 2**32).__next__)
        self._pages: dict[int, _Page] = defaultdict(_Page)

    def get(self, session: int, key: Hashable) -> Note:
        if key not in self._keys:
            return BLANK
        pair = self._keys[key] + self._sessions[session]
        page = self._pages[pair % _PAGES]
        place = bisect_left(page.pairs, pair)
        if place == len(page.pairs) or page.pairs[place] != pair:
            return BLANK
        return page.wrote[place], page.saw[place]

    def add(self, session: int, key: Hashable, wrote: int, saw: int) -> None:
        """Each version is kept if it is newer than the one noted."""
        pair = self._keys[key] + self._sessions[session]
        page = self._pages[pair % _PAGES]
        place = bisect_left(page.pairs, pair)
        if place == len(page.pairs) or page.pairs[place] != pair:
            page.pairs.insert(place, pair)
            page.wrote.insert(place, wrote)
            page.saw.insert(place, saw)
        if wrote > page.wrote[place]:
            page.wrote[place] = wrote
        if saw > page.saw[place]:
            page.saw[place] = saw
