"""The one reply of several steps, among which is a handler."""

from copy import copy

from sim.kernel import Work
from sim.model.service import OK, Reply, Request, Service


def answering(steps: list[Service]) -> Service:
    """The steps in turn. One that refuses, as with 404, ends the request."""
    if len(steps) == 1:
        return steps[0]
    half = len(steps) // 2
    first, second = answering(steps[:half]), answering(steps[half:])

    def call(request: Request) -> Work[Reply]:
        reply = yield from first(request)
        if not reply.ok or reply.status >= 400:
            return reply
        later = yield from second(request)
        return later if reply is OK else merged(reply, later)

    return call


def merged(first: Reply, second: Reply) -> Reply:
    """A handler's answer outlasts a later reply that says nothing, and so do its promises."""
    silent = second.ok and second.status == 200 and (second.value is None or second.version > 0)
    answer = first if (silent and not second.size) or first.status >= 400 else second
    if first.promises or second.promises:
        answer = copy(answer)
        answer.promises = first.promises + second.promises if answer.ok else ()
    return answer
