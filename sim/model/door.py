"""Where a call crosses the network, and is counted and timed."""

from __future__ import annotations

from collections.abc import Iterator

from sim.kernel import Environment, Work
from sim.model.service import Reply, Request, Service, with_cause
from sim.recording.recorder import Meter


def door(
    env: Environment, name: str, meter: Meter, network: Iterator[float] | None, inner: Service
) -> Service:
    """The meter sits on the callee's side, so its times leave out this network."""
    timings = meter.timings

    def call(request: Request) -> Work[Reply]:
        if network is not None:
            if request.trace is not None:
                request.trace.enter(name, "network")
            yield next(network)
        start, durations = env.now, timings.current
        meter.offered += 1.0
        reply = yield from inner(request)
        if reply.ok:
            durations.append(env.now - start)
        else:
            reply = with_cause(reply, name)
            meter.count_unserved(start, reply.outcome, reply.cause)
        if network is not None:
            if request.trace is not None:
                request.trace.enter(name, "network")
            yield next(network)
        return reply

    return call
