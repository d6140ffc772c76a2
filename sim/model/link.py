"""The link that a component's replies leave by."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.kernel import Work
from sim.model.node import Node
from sim.model.paced import SharedCores
from sim.model.service import Reply, Request, Service
from sim.recording.resources import ResourceInfo

if TYPE_CHECKING:
    from sim.model.world import World


class Uplink:
    """Counts bytes. Transfers that overlap get equal shares of the bandwidth, if it is limited."""

    def __init__(self, world: World, info: ResourceInfo, bandwidth: float | None) -> None:
        self._world, self._name = world, info.component
        # Sharing a link is sharing one core, whose work is measured in bytes.
        self._transfers = SharedCores(Node(world, self._name, f"{self._name}/link"), info, 1)
        world.recorder.export(info.name, done="link_busy", capacity="link")
        world.queues.append((self._transfers.node, self._transfers))
        self._bandwidth: float | None = None
        self.limit_to(bandwidth)

    def limit_to(self, bandwidth: float | None) -> None:
        """Transfers under way go on at the new pace, or at the old one if the limit is lifted."""
        self._bandwidth = bandwidth
        self._transfers.set_available(bool(bandwidth))
        if bandwidth:
            self._transfers.slow_by(1 / bandwidth)

    def sending(self, fixed: float | None, inner: Service) -> Service:
        """A reply's size is `fixed`, or else its own. A failure has none."""
        env = self._world.env
        name = self._name
        transfers = self._transfers
        recorder = self._world.recorder
        sent, replies = recorder.counter(name, "bytes"), recorder.counter(name, "replies")

        def call(request: Request) -> Work[Reply]:
            reply = yield from inner(request)
            if not reply.ok:
                return reply
            size = reply.size if fixed is None else fixed
            if size and self._bandwidth:
                transfers.run(size, request)
                if request.trace is not None:
                    request.trace.enter(name, "network")
                yield None
            sent.add(env.now, size)
            replies.add(env.now)
            return reply

        return call
