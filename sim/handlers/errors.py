"""What a handler can catch, and what stops the run when it goes wrong."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sim.errors import InputError
from sim.model.service import Outcome, Refusal, Reply

_OURS = tuple(
    str(Path(__file__).parents[1] / each) for each in ("handlers", "components", "model", "kernel")
)


class Unavailable(Exception):
    """An operation was not served. Unless this is caught, the request ends with its `outcome`.

    A write that ends like this may have taken effect all the same.
    """

    def __init__(self, outcome: Outcome = "failed") -> None:
        super().__init__(outcome)
        self.outcome: Outcome = outcome
        self._reply = Reply(outcome)


def unavailable(reply: Reply) -> Unavailable:
    """Keeps the reply's cause, for the request to end with if nothing catches this."""
    error = Unavailable(reply.outcome)
    if isinstance(reply, Refusal):
        error._reply = Refusal(reply.outcome, *reply.cause)
    return error


class Deadlock(Unavailable):
    """The store has rolled the transaction back, as its wait for a lock could never end."""


class Conflict(Exception):
    """The store refused a write that breaks a constraint. Uncaught, the reply is 409."""


class Misuse(Exception):
    """A handler asked for what the simulator cannot do."""


class HandlerError(InputError):
    """An exception in a handler, its setup or an invariant."""


def blame(error: BaseException, who: str, when: str) -> HandlerError:
    """Reports `error` with the frames of the user's own code."""
    told = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = told
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        link = link.__cause__ or link.__context__
    lines = "".join(told.format()).replace(f"{__name__}.", "").splitlines()
    in_asyncio = any("asyncio" in Path(frame.filename).parts for frame in told.stack)
    if in_asyncio and not isinstance(error, Misuse):
        lines.append(NOT_ASYNCIO)
    return HandlerError(f"{who} raised an exception {when}:", *lines)


@contextmanager
def awaits_required(running: Callable[[], Any]) -> Iterator[None]:
    """An operation without its `await` does nothing, so the run's results would be wrong.

    Python only warns, from a place where nothing can be raised, so the error comes at the end.
    `running` gives the handler's coroutine that is running or just returning, if there is one.
    """
    forgotten: dict[str, None] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("always", "coroutine .* was never awaited", RuntimeWarning)
        show = warnings.showwarning

        def note(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
            if "was never awaited" not in str(message):
                show(message, category, filename, lineno, *rest)
            elif not filename.startswith(_OURS):
                forgotten[f"{filename}:{lineno}: {message}"] = None
            elif code := running():  # Else a crash or an exception dropped it.
                forgotten[f"In {code.__qualname__}: {message}"] = None

        warnings.showwarning = note  # type: ignore[assignment]
        yield
    if forgotten:
        raise HandlerError(*(f"{each}, so it did nothing. Add await." for each in forgotten))


NOT_ASYNCIO = (
    "A handler runs in simulated time, so it can await only the operations of its context and"
    " its connections. In place of asyncio's, use ctx.sleep, ctx.gather and ctx.lock."
)
