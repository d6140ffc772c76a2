"""Samples designs that are small enough to run in full too."""

import re
from contextlib import contextmanager
from copy import deepcopy
from unittest.mock import patch

from sim.model.run import simulate
from sim.results.result import Candidate, Result
from sim.scenario import sampling
from sim.units import parse_duration


@contextmanager
def sampling_at(design, speed=20):
    sample = max(1, sampling.calls_of(design)) / speed
    with patch.multiple(sampling, SAMPLED_FROM=0, SAMPLE=sample):
        yield


def one_run(design):
    return Result(Candidate("base", design), [simulate(design.untraced(), 0)])


def sampled_run(design, speed=20):
    """None if the file rules sampling out."""
    with sampling_at(design, speed):
        return sampling.plan_of(design) and one_run(design)


def stretched(file, quiet):
    """With so many seconds of its first load before all that happens, and of its last after."""
    file = deepcopy(file)

    def later(time):
        seconds = parse_duration(time)
        return f"{seconds and seconds + quiet!r}s"

    for client in file["clients"].values():
        for kind, shape in client["rate"].items() if isinstance(client.get("rate"), dict) else ():
            if kind in ("steps", "ramp"):
                client["rate"][kind] = {later(time): rate for time, rate in shape.items()}
            elif "at" in shape:
                shape["at"] = later(shape["at"])
    for event in file.get("events", ()):
        if "at" in event:
            event["at"] = later(event["at"])
    times = re.compile(r"(?<=during )[\d.]+[a-z]+|(?<=\.\.)[\d.]+[a-z]+")
    for key in "slos", "alerts":
        file[key] = [times.sub(lambda time: later(time[0]), each) for each in file.get(key, ())]
    return file | {"duration": f"{parse_duration(file['duration']) + 2 * quiet!r}s"}
