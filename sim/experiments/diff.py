"""`diff`: two files on the same traffic, and whether the new one is worse."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.jobs import Job
from sim.experiments.runner import Runner
from sim.experiments.study import Options, Source, Study, share_option, variant_words
from sim.results.comparison import Comparison
from sim.results.document import Document
from sim.results.explored import Check, Diff, SettingChange
from sim.results.regression import Checked, changed_settings, check_all, moved_metrics
from sim.results.result import Result
from sim.results.statistics import LOOKS
from sim.results.wording import bare_value, plural
from sim.scenario import parse_slo
from sim.scenario.design import Design
from sim.units import dump_share, format_value

_NO_PART_OF_A_DESIGN = {"name": "", "description": "", "seed": 0, "runs": "auto"}


@dataclass(frozen=True, repr=False)
class Changes:
    """What a change to a design does."""

    old: Result
    new: Result
    settings: list[SettingChange]
    checks: list[Check]
    document: Document
    """All of result.json."""

    @property
    def passed(self) -> bool:
        return self.document.passed

    @property
    def summary(self) -> str:
        return self.document.summary

    def assert_no_worse(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            lines = [_describe(each) for each in self.checks if each.regression]
            raise AssertionError("\n".join([*lines, self.new.diagnosis.summary]))

    def __repr__(self) -> str:
        return f"<Changes: {self.summary}>"


def diff(
    old: Source,
    new: Source,
    variant: str = "base",
    *,
    tolerance: float | str = 0.1,
    **options: Unpack[Options],
) -> Changes:
    """Compare a variant of two scenarios. `set` applies to both."""
    with Study(old, **options) as study:
        return judge_change(study, new, variant, tolerance)


def judge_change(study: Study, source: Source, variant: str, tolerance: float | str) -> Changes:
    within = share_option("tolerance", tolerance, may_be_zero=True)
    was, other = study.candidate(variant).design, study.beside(source)
    written = other.candidate(variant).design
    shared = {"slos": list(_slos_for(was, written.slos))}
    seed = {"seed": was.seed} if written.seed != was.seed else {}
    candidates = [
        study.candidate(variant, shared if shared["slos"] != was.slos else None, "old"),
        other.candidate(variant, seed, "new"),
    ]
    old, new = study.runner.evaluate([replace(each, overrides={}) for each in candidates])
    old_slos = [parse_slo(each, was).text for each in was.slos]
    is_fixed = study.fixed_runs is not None
    old, new, checked = settle(study.runner, old, new, within, old_slos, is_fixed=is_fixed)
    settings = [*_settings(was, written), *_data_files(was, written)]
    checks = [e.check.model_copy(update={"is_open": e.is_open}) for e in checked]
    found = Diff(
        tolerance=within,
        settings=settings,
        checks=checks,
        moved=moved_metrics(old, new, within),
        notes=list(_notes(checked, new)),
    )
    words = [*variant_words(variant), *["--tolerance", dump_share(within)] * (within != 0.1)]
    command = other.file_word and study.command("diff", other.file_word, *words)
    passed = not any(each.regression for each in checks)
    update = {"kind": "diff", "summary": _summary(found, old, new), "passed": passed, "diff": found}
    update |= {"name": written.name, "description": written.description}
    document = Comparison([old, new], command).document.model_copy(update=update)
    return Changes(old, new, settings, checks, document)


def settle(
    runner: Runner,
    old: Result,
    new: Result,
    tolerance: float,
    old_slos: list[str],
    *,
    is_fixed: bool = False,
) -> tuple[Result, Result, list[Checked]]:
    """Adds pairs of runs for as long as they might show a regression."""
    most = max(old.runs, new.runs)
    for runs in [most] if is_fixed else [each for each in LOOKS if each >= most] or [most]:
        jobs = [Job(each.design, run) for each in (old, new) for run in range(each.runs, runs)]
        made = runner.record(jobs)
        parts = made[: runs - old.runs], made[runs - old.runs :]
        old, new = (
            Result(each.candidate, [*each.recordings, *more], each.run_longer)
            for each, more in zip((old, new), parts, strict=True)
        )
        checked = check_all(old, new, tolerance, old_slos)
        if any(e.check.regression for e in checked) or not any(e.is_open for e in checked):
            break
    return old, new, checked


def _slos_for(design: Design, slos: list[str]) -> Iterator[str]:
    """Those that name only what it has, within its duration."""
    for each in slos:
        with suppress(InputError):
            parse_slo(each, design)
            yield each


def _settings(old: Design, new: Design) -> Iterator[SettingChange]:
    """Defaults are filled in, so that spelling one out is no change."""
    return changed_settings(*(each.to_data() | _NO_PART_OF_A_DESIGN for each in (old, new)))


def _data_files(old: Design, new: Design) -> Iterator[SettingChange]:
    before: dict[str, Path] = {each.name: each for each in old.data_files()}
    for path in new.data_files():
        if path.name in before and path.read_bytes() != before[path.name].read_bytes():
            yield SettingChange(path=path.name, old="its old contents", new="new contents")


def _notes(checked: list[Checked], new: Result) -> Iterator[str]:
    if not new.slos:
        yield "There are no SLOs, so availability and p99 are checked."
    unsure = [each.check.name for each in checked if each.is_open]
    if unsure and not any(each.check.regression for each in checked):
        yield (
            f"After {plural(new.runs, 'run')}, noise could still hide a regression in"
            f" {'; '.join(unsure)}. More --runs or a longer duration would tell."
        )


def _describe(check: Check) -> str:
    before = f" against {bare_value(check.old)}" if check.old else ""
    return f"{check.name} {check.reason}, at {bare_value(check.new)}{before}."


def _summary(found: Diff, old: Result, new: Result) -> str:
    before, after = (trials.cost_of(each) for each in (old, new))
    costs = [format_value(each, "per_hour") for each in (before, after)]
    cost = f" The cost goes from {costs[0]} to {costs[1]}." * (costs[0] != costs[1])
    cost *= bool(old.design.priced and new.design.priced)
    if bad := [each for each in found.checks if each.regression]:
        more = f" {len(bad)} checks fail in all." * (len(bad) > 1)
        return f"The change makes it worse: {_describe(bad[0])}{more}{cost}"
    doubts = "".join(f" {_describe(each)}" for each in found.checks if each.reason)
    verdicts = [
        (getattr(e.old, "verdict", None), getattr(e.new, "verdict", None)) for e in found.checks
    ]
    cured = sum(was != "pass" == now and was is not None for was, now in verdicts)
    failing = sum(was != "pass" and now not in ("pass", None) for was, now in verdicts)
    told = f" {plural(cured, 'SLO')} now pass{'es' * (cured == 1)}." * bool(cured)
    told += f" {plural(failing, 'SLO')} still do{'es' * (failing == 1)} not pass." * bool(failing)
    within = format_value(found.tolerance, "fraction")
    opening = (
        f"Nothing is clearly worse by over {within}." if found.settings else "No setting changed."
    )
    if found.settings and any(each.is_open for each in found.checks):
        opening = f"{plural(new.runs, 'run')} cannot tell whether it is worse by over {within}."
    return f"{opening}{doubts}{told}{cost}"
