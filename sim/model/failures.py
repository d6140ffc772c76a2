"""In a sampled run: whether calls fail often enough to move their retry budgets and breakers."""

from sim.kernel import Work
from sim.model.service import Reply, Request, Service

_CHANCE = 20
"""Failures beyond the tolerated share that chance may leave at any time."""


class Failures:
    """Each holder's state moves only with its own calls, so a sample would move it too slowly.

    This is all of them as one leaky bucket, which a tenth of the share that trips them fills.
    """

    def __init__(self, callee: str, tripping: float, remembered: float) -> None:
        """`remembered` is how many failures the holders can have in mind together."""
        self._callee, self._leak, self._most = callee, tripping / 10, remembered + 2 * _CHANCE
        self._level = 0.0

    def counting(self, attempt: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            reply = yield from attempt(request)
            if not reply.ok and not request.is_cancelled:
                self._level = min(self._most, self._level + 1)
            elif self._level > 0:
                self._level -= self._leak
            return reply

        return call

    def unrest(self, memory: float) -> str:
        clause = f"failures of {self._callee} were moving retry budgets or breakers"
        return clause if self._level > _CHANCE else ""
