"""Measures real nginx, Redis and PostgreSQL, for the simulator's predictions to be held against."""

import argparse
import signal
import sys

from tests.validation import measure, servers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.validation", description=__doc__)
    parser.set_defaults(names=[])
    commands = parser.add_subparsers()
    known = ", ".join(measure.EXPERIMENTS)
    command = commands.add_parser("measure", help="update measured.json (the default)")
    command.add_argument("names", nargs="*", metavar="EXPERIMENT", help=f"default: {known}")
    names = list(dict.fromkeys(parser.parse_args().names or measure.EXPERIMENTS))
    for name in names:
        if name not in measure.EXPERIMENTS:
            parser.error(f'unknown experiment "{name}". Choose from {known}.')
    if installs := servers.missing():
        parser.exit(2, "\n  ".join(["Measuring needs more software. Run:", *installs]) + "\n")

    for each in measure.STOP_SIGNALS:
        signal.signal(each, measure.stop)
    try:
        unsaved = measure.measure(names)
    except servers.ServerError as error:
        sys.exit(str(error))
    if unsaved:
        sys.exit(f"The machine was too busy to measure {', '.join(unsaved)}. Try when it is quiet.")


if __name__ == "__main__":
    main()
