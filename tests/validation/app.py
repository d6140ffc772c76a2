"""The small real app: HTTP nodes with a fixed number of workers that sleep for each request.

A node serves first come, first served. A request that finds every worker busy and `queue_limit`
others waiting gets 503 at once. The node never notices that a caller has gone: an abandoned
request keeps its place and takes its time. A reply's body holds the seconds that the worker meant
to sleep and the seconds that it was held.
"""

import asyncio
import gc
import json
import math
import random
import statistics
import sys
import time
from collections import deque
from dataclasses import dataclass

from tests.validation import loop

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Node:
    """One node. Its sleep is lognormal through `p50` and `p99`, in seconds."""

    workers: int
    p50: float
    p99: float
    queue_limit: int | None = None

    @property
    def sigma(self):
        return math.log(self.p99 / self.p50) / statistics.NormalDist().inv_cdf(0.99)

    @property
    def capacity(self):
        """Requests per second, if sleeps were exact."""
        return self.workers / (self.p50 * math.exp(self.sigma**2 / 2))


class _Workers:
    def __init__(self, node, seed):
        self._node = node
        self._random = random.Random(seed)
        self._free = node.workers
        self._waiting = deque()

    def admit(self, transport):
        if self._free:
            self._free -= 1
            self._start(transport)
        elif len(self._waiting) == self._node.queue_limit:
            _reply(transport, b"503 Busy", b"")
        else:
            self._waiting.append(transport)

    def _start(self, transport):
        meant = self._node.p50 * self._random.lognormvariate(0, self._node.sigma)
        began = time.monotonic()
        asyncio.get_running_loop().call_at(began + meant, self._finish, transport, meant, began)

    def _finish(self, transport, meant, began):
        held = time.monotonic() - began
        if self._waiting:
            self._start(self._waiting.popleft())
        else:
            self._free += 1
        _reply(transport, b"200 OK", b"%f %f" % (meant, held))


def _reply(transport, status, body):
    if not transport.is_closing():
        transport.write(b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))


class _Connection(asyncio.Protocol):
    def __init__(self, workers):
        self._workers = workers
        self._head = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._head += data
        if self._head.endswith(b"\r\n\r\n"):
            self._head = b""
            self._workers.admit(self._transport)


async def _listen(port, node, seed):
    workers = _Workers(Node(**node), seed)
    # A long backlog lets the kernel hold every caller while the process is paused.
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(workers), HOST, port, backlog=4096
    )
    await server.serve_forever()


async def _serve(nodes):
    await asyncio.gather(*(_listen(**node) for node in nodes))


if __name__ == "__main__":
    gc.disable()  # a collection would be a pause that no experiment asked for
    loop.run(_serve(json.loads(sys.argv[1])))
