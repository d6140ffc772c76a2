"""Whatever has a capacity. Overload, the diagnosis and the searches read what these record."""

from array import array
from bisect import bisect_right
from operator import sub

import numpy as np

from sim.model.service import MESSAGE, OPEN, PACED, SOURCES, Request
from sim.recording.histogram import Floats
from sim.recording.recorder import Level, Recorder
from sim.recording.resources import ResourceInfo, ResourceRecord


class Resource:
    """One node's share of a resource: `size` units of work each second, while it is available.

    A job's work goes to an account, which stands for the window in which it arrived and for its
    request's source. Call `arrive`, `begin` and `charge` for each job, and keep `in_use` and
    `queued` up to date. Subclasses that do the queueing see to all of that.
    """

    _has_refused = False  # Not set until needed: CPython is slower from 30 attributes on.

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
        self._work = [0.0] * SOURCES * len(self._edges)  # Quicker to add to than an array.
        self._unbegun = array("d", self._work)
        self._shed = array("d", bytes(8 * len(self._edges)))
        self._arrivals = self._not_begun = 0.0
        self._readings = array("d", self._read() * (recorder.window + 1))
        recorder.add_resource(self)

    def account_at(self, time: float) -> int:
        """For an open source."""
        return SOURCES * (bisect_right(self._edges, time) - 1) + OPEN

    def arrive(self, account: int) -> None:
        self._arrivals += 1.0
        self._not_begun += 1.0
        self._unbegun[account] += 1.0

    def begin(self, account: int) -> int:
        """Gives the account to charge. Work that begins after the run meets another load."""
        if self.account >= len(self._work) - SOURCES:
            return self.account
        self._not_begun -= 1.0
        self._unbegun[account] -= 1.0
        return account

    def charge(self, account: int, work: float) -> None:
        self._work[account] += work

    def refuse(self, request: Request) -> None:
        """Turn a newcomer away."""
        self._has_refused = True
        self.arrive(account := self.account + request.source)
        self.drop(account, None, request)

    def drop(self, account: int, work: float | None, request: Request | None = None) -> None:
        """A job that arrived will not be done. Give its work if that was known."""
        self._move_out(account, work, 1)
        self.shed(account)
        if request and (drops := request.drops) is not None:
            drops.append((self, account, work))

    def shed(self, account: int) -> None:
        self._shed[account // SOURCES] += 1.0

    def take_back(self, account: int, work: float | None, *, first: bool) -> None:
        """A job that was dropped will come again. Its work counts only the `first` time."""
        self._move_out(account, work, -first)
        self._shed[account // SOURCES] -= 1.0

    def resize(self, size: float) -> None:
        self.size = size
        self._review_capacity()

    def set_available(self, available: bool) -> None:
        self._available = available
        self._review_capacity()

    def has_refused(self) -> bool:
        return self._has_refused

    def is_only_refusing(self) -> bool:
        """Whether it has just turned work away, and never makes any wait."""
        return False

    def has_queued(self) -> bool:
        return self.time_waited() > 1e-9

    def has_run_out(self) -> bool:
        """Whether any job has had to wait, or was turned away."""
        return self.has_queued() or any(self._shed)

    def backlog(self) -> int:
        return int(self.queued.value)

    def work_done(self) -> float:
        return self.in_use.area()

    def time_waited(self) -> float:
        return self.queued.area()

    def close_window(self) -> None:
        self.account += SOURCES
        self._readings.extend(self._read())

    def last_window(self) -> tuple[float, float, float, float]:
        """The work done, the capacity, the jobs that arrived and the time waited."""
        done, capacity, arrivals, _, waited = map(sub, self._readings[-5:], self._readings[-10:-5])
        return done, capacity, arrivals, waited

    def record(self) -> ResourceRecord:
        """A job that had not begun by the end counts as one of those that began as it waited."""
        work, unbegun = (
            np.array(e).reshape(-1, SOURCES)[:-1] for e in (self._charges(), self._unbegun)
        )
        readings = np.array(self._readings).reshape(-1, 5)
        growth = np.zeros((len(work), 5))
        growth[: len(readings) - 1] = np.diff(readings, axis=0).round(9).clip(min=0)
        done, capacity, arrivals, begun, waited = growth.T
        shed = np.array(self._shed[:-1])
        # One job can stop a serial resource, so those after it are no fair sample.
        since = 0 if self.info.is_serial else int((unbegun.sum(axis=1) > shed).argmax())
        work = (work + unbegun * done[since:].sum() / max(begun[since:].sum(), 1)).clip(min=0)
        by_node = work.sum(axis=1), work[:, OPEN] + work[:, MESSAGE], done, capacity
        columns = np.array(by_node)[:, :, None]
        return ResourceRecord(
            self.info, [self.node], *columns, *np.array([arrivals, begun, shed, waited])
        )

    def _charges(self) -> Floats:
        return np.array(self._work)

    def _read(self) -> tuple[float, ...]:
        done, begun = self.work_done(), self._arrivals - self._not_begun
        return done, self._capacity.area(), self._arrivals, begun, self.time_waited()

    def _move_out(self, account: int, work: float | None, times: int) -> None:
        """Of the demand, though it was still asked for."""
        ledger, amount = (self._unbegun, times) if work is None else (self._work, times * work)
        ledger[account] -= amount
        ledger[account - account % SOURCES + PACED] += amount

    def _review_capacity(self) -> None:
        self._capacity.set(self.size * self._available)


class Quota(Resource):
    """An allowance for each second, such as a rate limit. Its owner decides what it admits."""

    _used = _waited = 0.0

    def ask(self, request: Request, amount: float = 1.0, *, queues: bool = False) -> int:
        """Gives the account. Unless it `queues`, only what comes back if refused can pile up."""
        piles_up = queues or (request.source == MESSAGE and self.size > 0)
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

    def is_only_refusing(self) -> bool:
        return not self._waited and self._shed[self.account // SOURCES - 1] > 0
