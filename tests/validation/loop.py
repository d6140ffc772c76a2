"""An asyncio event loop whose timers are not rounded up to whole milliseconds."""

import asyncio
import select
import selectors
import time


class _PreciseSelector(selectors.DefaultSelector):
    def select(self, timeout=None):
        # epoll counts milliseconds. select counts microseconds, and can wait on the epoll handle.
        if timeout:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def run(coroutine):
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_PreciseSelector())) as loop:
        return loop.run(coroutine)


async def sleep_until(moment):
    await asyncio.sleep(moment - time.monotonic())
