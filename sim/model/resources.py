"""Whatever has a capacity. Overload, the diagnosis and the searches read what these record."""

from array import array
from bisect import bisect_right

import numpy as np

from sim.model.service import DURABLE, OPEN, PACED, SOURCES, Request
from sim.recording.recorder import Level, Recorder
from sim.recording.resources import ResourceInfo, ResourceRecord


class Resource:
    """One node's share of a resource: `size` units of work each second, while it is available.

    A job's work goes to an account, which stands for the window in which it arrived and for its
    request's source. Call `arrive` as a job comes and `complete` once its work is known, and keep
    `in_use` and `queued` up to date. Subclasses that do the queueing see to all of that.
    """

    def __init__(self, recorder: Recorder, info: ResourceInfo, node: str, size: float = 0) -> None:
        self.info = info
        self.node = node
        self.size = size
        self.in_use, self.queued = Level(recorder.clock), Level(recorder.clock)
        self.account = SOURCES * recorder.window
        """The first of the open window's accounts. Add a request's `source` to it."""
        self._edges = recorder.edges
        self._available = True
        self._capacity = Level(recorder.clock)
        self._capacity.set(size)
        self._work = array("d", bytes(8 * SOURCES * len(self._edges)))
        self._unmeasured = array("d", self._work)
        """Jobs whose work is not known yet."""
        self._arrivals = self._shed = 0.0
        self._readings = array("d", self._read() * (recorder.window + 1))
        recorder.add_resource(self)

    def account_at(self, time: float, source: int = OPEN) -> int:
        return SOURCES * (bisect_right(self._edges, time) - 1) + source

    def arrive(self, account: int) -> None:
        self._arrivals += 1.0
        self._unmeasured[account] += 1.0

    def charge(self, account: int, work: float) -> None:
        """A part of a job's work."""
        self._work[account] += work

    def complete(self, account: int, work: float = 0.0) -> None:
        self._unmeasured[account] -= 1.0
        self._work[account] += work

    def refuse(self, request: Request) -> None:
        """Turn a newcomer away."""
        self.arrive(account := self.account + request.source)
        self.drop(account)

    def drop(self, account: int, work: float | None = None) -> None:
        """A job that arrived will not be done. Give its work if that was known."""
        if account % SOURCES != DURABLE:
            ledger, amount = (self._unmeasured, 1.0) if work is None else (self._work, work)
            ledger[account] -= amount
            ledger[account - account % SOURCES + PACED] += amount
            self._shed += 1.0

    def resize(self, size: float) -> None:
        self.size = size
        self._review_capacity()

    def set_available(self, available: bool) -> None:
        self._available = available
        self._review_capacity()

    def backlog(self) -> int:
        return int(self.queued.value)

    def holders(self) -> float:
        return self.in_use.value

    def work_done(self) -> float:
        return self.in_use.area()

    def time_waited(self) -> float:
        return self.queued.area()

    def close_window(self) -> None:
        self.account += SOURCES
        self._readings.extend(self._read())

    def record(self) -> ResourceRecord:
        """Jobs whose work never became known are taken to be average ones."""
        work, unmeasured = (
            np.array(each).reshape(-1, SOURCES) for each in (self._work, self._unmeasured)
        )
        begun = self._arrivals - unmeasured.sum() + self.holders()
        work = (work + unmeasured * max(work.sum(), self.work_done()) / max(begun, 1))[:-1]
        work = work.clip(min=0)
        readings = np.array(self._readings).reshape(-1, 5)
        growth = np.zeros((len(work), 5))
        growth[: len(readings) - 1] = np.diff(readings, axis=0).round(9).clip(min=0)
        asked, demand = work.sum(axis=1), work[:, OPEN] + work[:, DURABLE]
        by_node = (each[:, None] for each in (asked, demand, *growth.T[:2]))
        return ResourceRecord(self.info, [self.node], *by_node, *growth.T[2:])

    def _read(self) -> tuple[float, ...]:
        done, waited = self.work_done(), self.time_waited()
        return done, self._capacity.area(), self._arrivals, self._shed, waited

    def _review_capacity(self) -> None:
        self._capacity.set(self.size * self._available)


class Quota(Resource):
    """An allowance for each second, such as a rate limit. Its owner decides what it admits."""

    _used = _waited = 0.0

    def ask(self, request: Request, amount: float = 1.0, *, queues: bool = False) -> int:
        """Gives the account. Unless it `queues`, only what comes back if refused can pile up."""
        piles_up = queues or (request.source == DURABLE and self.size > 0)
        account = self.account + (request.source if piles_up else PACED)
        self._arrivals += 1.0
        self._work[account] += amount
        return account

    def admit(self, amount: float = 1.0, delay: float = 0.0) -> None:
        self._used += amount
        self._waited += delay

    def work_done(self) -> float:
        return self._used

    def time_waited(self) -> float:
        return self._waited
