"""Makes a scenario from traces and manifests, and checks it against the traces."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sim import units
from sim.calibration.source import FilePath
from sim.calibration.traces.assumptions import Assumption
from sim.calibration.traces.draft import Draft
from sim.calibration.traces.manifests import Manifests
from sim.calibration.traces.reading import read_inputs
from sim.calibration.traces.system import System, without_collector
from sim.calibration.traces.writing import Writer
from sim.errors import InputError
from sim.experiments.study import Study, parse_option
from sim.experiments.verify import play
from sim.files import write_atomically
from sim.results.verification import Verification
from sim.scenario import Scenario, overrides
from sim.scenario.problems import input_error, unknown
from sim.scenario.reading import plain, read_yaml
from sim.scenario.wiring import RESERVED

_TOLERANCE, _MOST_CALLS = 0.2, 150_000
_MOST_FITS, _FITTED, _STEEPNESS = 3, 0.05, 3
"""Under throttling, a service's time grows about as the cube of its CPU."""
_SIGNATURE = "# Written by sim import ({}). Check it against new traces with sim verify.\n"


@dataclass(frozen=True)
class Imported:
    text: str
    """The scenario file."""
    scenario: Scenario
    about: str
    assumptions: list[Assumption]
    """Those that matter most first."""
    unused: list[str]
    """Of the manifests."""
    notes: list[str]
    check: Verification

    def write(self, path: FilePath) -> None:
        """Replaces a file only if it is an earlier import that nobody has edited."""
        check_replaceable(Path(path))
        write_atomically(Path(path), self.text)

    def to_data(self) -> dict[str, Any]:
        told = ("path", "text", "settle")
        assumed = [{key: asdict(each)[key] for key in told} for each in self.assumptions]
        about = {"about": self.about, "assumptions": assumed, "unused": self.unused}
        return {"scenario": self.text, **about, "notes": self.notes, "check": self.check.to_data()}


def import_traces(
    files: FilePath | Iterable[FilePath],
    *,
    set: Mapping[str, Any] | None = None,
    cpu: Mapping[str, float | str] | None = None,
    jobs: int | None = None,
) -> Imported:
    """`set` states settings of the traced system by path, and `cpu` what each service used."""
    stated = {_short(path): value for path, value in plain(set or {}).items()}
    with without_collector():
        inputs = read_inputs(files)
        system = System(inputs, RESERVED)
        manifests = Manifests(inputs.manifests, system.visits)
        use = {name: _use(name, each, system) for name, each in (cpu or {}).items()}
        try:
            draft = Draft(system, manifests, stated, use)
        except ValueError as error:
            raise InputError(f"--set: {error}") from None
    found = _checked(draft, system, manifests, stated, jobs)
    for _ in range(_MOST_FITS):
        times = {name: found.check.own_times.get(name, (0, 0)) for name in draft.throttled}
        ratios = {
            name: real / model for name, (real, model) in times.items() if min(real, model) > 0
        }
        if all(abs(ratio - 1) < _FITTED for ratio in ratios.values()):
            break
        for name, ratio in ratios.items():
            draft.scale_cpu(name, ratio ** (1 / _STEEPNESS))
        found = _checked(draft, system, manifests, stated, jobs)
    return found


def _checked(
    draft: Draft, system: System, manifests: Manifests, stated: Mapping[str, Any], jobs: int | None
) -> Imported:
    data, applied, issues = overrides.apply(draft.data, stated)
    if issues:
        raise input_error(f"--set {each.text}" for each in issues)
    settled = {".".join(map(str, each.place[1:3])) for each in applied if len(each.place) == 3}
    assumptions = [each for each in draft.assumptions if each.path not in settled]
    comments = {each.path: f"assumed: {each.comment}" for each in assumptions}
    comments |= {"events": "the errors in the traces"} if "events" not in stated else {}
    comments |= {"slos": "assumed: twice as bad as traced"} if "slos" not in stated else {}
    text = _signed(Writer(data, comments).text())
    scenario = Scenario(read_yaml(text, "the imported scenario").data)
    # The manifests may have moved on since the traces were taken.
    traced = {
        f"{name}.nodes": nodes
        for name, nodes in draft.traced_nodes.items()
        if name not in manifests.splits and "autoscale" not in data["components"].get(name, {})
        if name in data["components"] and f"{name}.nodes" not in stated
    }
    with Study(scenario, set=traced, jobs=jobs) as study:
        check = play(study, "base", system, draft.sampled, _TOLERANCE, _MOST_CALLS)
    about = (
        f"{len(system.requests):,} requests in {units.format_duration(system.duration)}, with"
        f" {system.spans:,} spans of {len(system.visits)} services"
    )
    notes = list(dict.fromkeys([*draft.notes, *check.notes]))
    return Imported(text, scenario, about, assumptions, manifests.unused, notes, check)


def check_replaceable(path: Path) -> None:
    if path.is_file():
        text = path.read_text("utf-8", "replace")
        if text and text != _signed(text.partition("\n")[2]):
            raise InputError(
                f"{path} has been written or edited by hand. Remove it, or name another."
            )


def _signed(body: str) -> str:
    return _SIGNATURE.format(hashlib.sha256(body.encode()).hexdigest()[:8]) + body


def _short(path: str) -> str:
    return path.removeprefix("components.").removeprefix("clients.")


def _use(name: str, written: float | str, system: System) -> float:
    if name not in system.visits:
        raise input_error([f"--cpu: {unknown('service', name, system.visits)}"])
    if not 0 < (cores := parse_option(f"cpu {name}", units.parse_cpu, written)) <= 100_000:
        raise InputError(f"--cpu {name}: must be more than 0, such as 640m.")
    return cores
