"""The `sim` command. Modules here import the simulator only inside the commands that use it."""

import atexit
import gc
import io
import os
import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from sim import __version__
from sim.cli import fit, report, scenarios, simulate, traces
from sim.errors import InputError
from sim.experiments.errors import WorkerLostError
from sim.text import printable_lines

BAD_INPUT, OUR_FAULT, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141
_NEW_OBJECTS = 200_000


class _Commands(typer.core.TyperGroup):
    def invoke(self, ctx):  # type: ignore[no-untyped-def]
        """Catches Ctrl-C and a closed pipe before Typer does, to tell them from a failed SLO."""
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except KeyboardInterrupt as error:
            _stop(INTERRUPTED, "Interrupted.", error)
        except BrokenPipeError as error:
            _stop(PIPE_CLOSED, "", error)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    simulate.run,
    simulate.compare,
    simulate.sweep,
    simulate.size,
    simulate.limit,
    simulate.advise,
    simulate.chaos,
    simulate.diff,
    report.report,
    fit.fit,
    traces.import_,
    traces.verify,
    scenarios.check,
    scenarios.new,
    scenarios.schema,
):
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"Windtunnel {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Test a distributed system's design before it is built. Start with `sim new`.

    Exit status: 0 the SLOs pass, 1 they do not, 2 bad input, 3 a fault of ours.
    """


def _stop(status: int, message: str, error: BaseException) -> NoReturn:
    if message:
        message = " ".join([message, *getattr(error, "__notes__", ())])
        with suppress(OSError):
            typer.echo(printable_lines(message), err=True)
    try:
        sys.stdout.flush()
    except OSError:
        # Otherwise Python tries again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Always ends by raising `SystemExit`."""
    # No matrix is ever multiplied here, and idle BLAS threads take CPU time from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments is None:
        # The process is ours. Imports make objects that last, so walking them frees nothing.
        gc.set_threshold(_NEW_OBJECTS)
        atexit.register(gc.freeze)
    sys.stdout = sys.stdout or io.StringIO()  # It is None after `>&-`.
    try:
        app(arguments, prog_name="sim")
    except InputError as error:
        _stop(BAD_INPUT, str(error), error)
    except OSError as error:
        where = error.filename2 or error.filename or "Cannot write the output"
        _stop(BAD_INPUT, f"{where}: {error.strerror or error}.", error)
    except WorkerLostError as error:
        _stop(OUR_FAULT, str(error), error)
    except MemoryError as error:
        _stop(OUR_FAULT, "Out of memory. Use fewer --jobs or a lower max_in_flight.", error)
    except Exception as error:
        traceback.print_exc()
        _stop(OUR_FAULT, "This is a fault in Windtunnel or in a plugin, not in your file.", error)
