"""Counts what each caller sends to each callee."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from sim.kernel import Work
from sim.model.service import Reply, Request, Service
from sim.recording.recorder import UNSERVED, Counter
from sim.recording.recording import Recording
from sim.scenario.calls import CallOptions

if TYPE_CHECKING:
    from sim.model.world import World

_CHANGE_OUTCOMES = CallOptions.model_fields.keys() - {"fallback", "policy", "prefer_zone"}


class Traffic:
    """Where a meter counts the same already, nothing is added to the calls' way."""

    def __init__(self, world: World) -> None:
        self._recorder, design = world.recorder, world.design
        self.callers: dict[str, dict[str, None]] = {}
        """Of each component."""
        self._attempts: dict[tuple[str, str], Counter] = defaultdict(world.recorder.new_counter)
        self._same_as: dict[tuple[str, str], str] = {}
        """The scope whose meter sees a caller's calls to a callee as the caller does."""
        options: dict[tuple[str, str], list[CallOptions]] = defaultdict(list)
        for route in design.routes:
            self.callers.setdefault(route.link.component, {})[route.caller] = None
            options[route.caller, route.link.component].append(route.link.options)
        for (caller, callee), given in options.items():
            plain = not any(getattr(each, name) for each in given for name in _CHANGE_OUTCOMES)
            if caller in design.clients and not design.clients[caller].fallback:
                self._same_as[caller, callee] = caller
            elif plain and len(self.callers[callee]) == 1 and not world.has_deadlines:
                self._same_as[caller, callee] = callee

    def attempts(self, caller: str, callee: str, inner: Service) -> Service:
        """`inner` sends a call once."""
        if len(self.callers.get(callee, ())) < 2:
            return inner
        recorder, counts = self._recorder, self._attempts[caller, callee].values

        def call(request: Request) -> Work[Reply]:
            counts[recorder.window] += 1.0
            return inner(request)

        return call

    def calls(self, caller: str, callee: str, inner: Service) -> Service:
        """`inner` is a call with all its attempts."""
        if (caller, callee) in self._same_as:
            return inner
        recorder = self._recorder
        outcomes = recorder.outcomes(caller, f"calls.{callee}")
        offered, ended = outcomes.offered, outcomes.ended

        def call(request: Request) -> Work[Reply]:
            window = recorder.window
            offered[window] += 1.0
            reply = yield from inner(request)
            if reply.ok or not request.is_cancelled:
                ended[reply.outcome][window] += 1.0
            else:
                offered[window] -= 1.0  # A hedge's loser is withdrawn, and has not failed.
            return reply

        return call

    def add_to(self, recording: Recording) -> None:
        for callee, callers in self.callers.items():
            for caller in callers:
                if len(callers) == 1:
                    attempts = recording.values(callee, "offered")
                else:
                    attempts = np.array(self._attempts[caller, callee].values[:-1])
                recording.traffic[caller, callee] = attempts
        for (caller, callee), scope in self._same_as.items():
            for name in ("offered", "served", *UNSERVED):
                recording.series[caller, f"calls.{callee}.{name}"] = recording.values(scope, name)
