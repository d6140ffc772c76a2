"""The same design for a longer time, with its last load kept up."""

from collections.abc import Mapping, Sequence

from sim.errors import InputError
from sim.scenario import limits, timing, workload
from sim.scenario.changes import ChangeSchedule
from sim.scenario.design import Change, Design
from sim.scenario.events import Event, FastForward, Set
from sim.scenario.sampling import plan_of

_FEWEST_WINDOWS = 100
"""Enough to see a trend in. Otherwise it has the default resolution."""


def lengthened(
    design: Design, duration: float, slos: Sequence[str], events: Sequence[Mapping[str, object]]
) -> Design:
    """`events` come as the old duration ends. Raises `InputError` if it is too large to run."""
    end, changes = design.duration, _changes_until(design, duration)
    added = [Event.parse({**each, "at": f"{end!r}s"}) for each in events]
    for path, value in (item for e in added if isinstance(e, Set) for item in e.set.items()):
        name, setting = path.rsplit(".", 1)
        settings = design.versions(name)[-1].model_copy(update={setting: value})
        changes.append(Change(max([end, *(each.at for each in design.changes)]), name, settings))
    changes.sort(key=lambda change: change.at)
    forward = FastForward.model_construct(
        at=max(duration / 10, timing.last_change(design)), after=duration / 20
    )
    update = {
        "duration": duration,
        "resolution": duration / _FEWEST_WINDOWS if duration < _FEWEST_WINDOWS else None,
        "runs": 1,
        # It is there to see what the runs were too short for, which a sample could not.
        "sampling": design.sampling if plan_of(design) else "none",
        "slos": list(slos),
        "alerts": [],
        "events": [*design.events, *added, forward],
    }
    longer = design.model_copy(update=update).with_changes(changes)
    if duration > limits.LONGEST_DURATION or next(workload.too_large(longer), None):
        raise InputError("the longer run is too large")
    return longer


def _changes_until(design: Design, duration: float) -> list[Change]:
    if design._source is None:
        return list(design.changes)
    longer = design.model_copy(update={"duration": duration}).with_changes([])
    if (schedule := ChangeSchedule(longer, *design._source)).issues:
        raise InputError("the longer run has too many changes")
    return schedule.changes
