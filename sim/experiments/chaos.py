"""`chaos`: tries the faults that a design can suffer, and explains the worst."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

from sim import units
from sim.errors import InputError
from sim.experiments.advise import Adviser
from sim.experiments.faults.pairs import pairs_of, search_pairs
from sim.experiments.faults.shrinking import shrink
from sim.experiments.faults.stage import Blow, Outcome, Stage
from sim.experiments.findings import Findings
from sim.experiments.jobs import Job
from sim.experiments.study import Options, Source, Study, parse_option, variant_words
from sim.experiments.variants import as_variant
from sim.results import measure
from sim.results.consistency import describe_violation
from sim.results.explored import Exploration, FaultTrial
from sim.results.result import Result
from sim.results.sustaining import describe_feedback
from sim.results.wording import describe_fate, plural
from sim.scenario import parse_slo
from sim.units import format_duration

MOST_PAIRS = 200
"""Unless a budget is given."""
_RUNS_TO_SHRINK, _MOST_CALLS_TO_SHRINK = 4, 2_000_000
_MOST_EXPLAINED = 3


class FaultFindings(Findings):
    """`best` is the remedy for the worst fault, if one was needed and found."""

    @property
    def passed(self) -> bool:
        return all(each.verdict == "pass" for each in self.faults)

    def assert_recovers(self) -> None:
        """Raise `AssertionError` unless it recovers from every fault, with its data right."""
        __tracebackhide__ = True
        if bad := [each for each in self.faults if each.verdict != "pass"]:
            lines = [f"{e.mildest_label or e.label}: {describe_fate(e)}" for e in bad[:10]]
            replay = bad[0].command and f"Replay: {bad[0].command}"
            raise AssertionError(
                "\n".join(filter(None, [self.summary, *lines, bad[0].cause, replay]))
            )


def chaos(
    scenario: Source,
    variant: str = "base",
    *,
    faults: int = 1,
    budget: int | None = None,
    length: float | str | None = None,
    **options: Unpack[Options],
) -> FaultFindings:
    """Try every single fault and, with `faults=2`, up to `budget` pairs."""
    with Study(scenario, **options) as study:
        return search_faults(study, variant, faults, budget, length)


def search_faults(
    study: Study, variant: str, faults: int, budget: int | None, length: float | str | None
) -> FaultFindings:
    if faults not in (1, 2):
        raise InputError(f"--faults must be 1 or 2, not {faults}.")
    if budget is not None and (faults == 1 or budget < 1):
        raise InputError("--budget is the number of pairs to try, and goes with --faults 2.")
    stage = Stage(study, variant, None if length is None else _seconds(length))
    outcomes = stage.play([(each,) for each in stage.catalog.singles()])
    notes = list(_describe_singles(stage, outcomes))
    if faults == 2:
        pairs = pairs_of(stage, outcomes)
        tried = search_pairs(stage, outcomes, pairs, budget or _usual_budget(len(pairs)))
        notes.append(
            f"Tried {len(tried):,} of the {plural(len(pairs), 'pair')} of faults that it survives"
            f" alone.{' --budget tries more.' * (len(tried) < len(pairs))}"
        )
        outcomes += tried
    else:
        notes.append("No pairs were tried: --faults 2 does that.")
    words = [*variant_words(variant), *["--faults", "2"] * (faults == 2)]
    words += ["--budget", str(budget)] if budget else []
    words += ["--for", units.dump_duration(_seconds(length))] if length else []
    outcomes.sort(key=lambda each: each.severity, reverse=True)
    return _conclude(stage, outcomes, notes, study.command("chaos", *words))


def _seconds(length: float | str) -> float:
    written = length if isinstance(length, str) else f"{length}s"
    if not (seconds := parse_option("for", units.parse_duration, written)):
        raise InputError("--for must be longer than 0s.")
    return seconds


def _usual_budget(pairs: int) -> int:
    return min(MOST_PAIRS, max(pairs // 5, 8))


def _describe_singles(stage: Stage, outcomes: Sequence[Outcome]) -> Iterator[str]:
    strike = format_duration(stage.strike * stage.window)
    idle = sum(not e.met_work for e in outcomes)
    yield (
        f"Tried {plural(len(outcomes), 'single fault')} at {strike}, each in"
        f" {plural(stage.runs, 'run')}{f', of which {idle} met no work' * bool(idle)}."
        " Of nodes that are alike, only the busiest was struck."
    )
    if stage.held:
        yield f"The load was held level: {stage.describe_load()}."
    if stage.left_out:
        yield f"Left out {plural(stage.left_out, 'event')} of the file."


def _conclude(
    stage: Stage, outcomes: list[Outcome], notes: list[str], command: str | None
) -> FaultFindings:
    bad = _each_harm_first([each for each in outcomes if each.verdict == "fail"])
    spent, shrunk = 0.0, list[Outcome]()
    for each in bad:
        spent += _RUNS_TO_SHRINK * each.calls * len(each.blow)
        shrunk += [each] * (spent <= _MOST_CALLS_TO_SHRINK or not shrunk)
    mildest = dict(zip((e.blow for e in shrunk), shrink(stage, shrunk), strict=True))
    if len(shrunk) < len(bad):
        notes.append(f"Shrank {len(shrunk)} of the {len(bad)} bad ones, as more would take long.")
    firsts = list({_harm(each): each for each in reversed(bad)}.values())[::-1]
    replays = {each.blow: _replay(stage, each) for each in firsts[:_MOST_EXPLAINED] or outcomes[:1]}
    causes = {e.blow: _cause(e, *replays[e.blow]) for e in bad if e.blow in replays}
    listed = [_trial(stage, e, mildest.get(e.blow), causes.get(e.blow, "")) for e in outcomes]
    results = list(replays[outcomes[0].blow])
    cure = _remedy(stage, outcomes[0]) if bad else _Cure("")
    results += filter(None, [cure.result])
    exploration = Exploration(
        varied=[], trials=[], notes=notes, paste=cure.paste, faults=listed, remedy=cure.told
    )
    ranking = [*results[1:], results[0]]
    summary = _summary(listed, down=sum(each.is_down for each in outcomes))
    return FaultFindings("chaos", command, summary, cure.settings, ranking, exploration, results)


def _harm(outcome: Outcome) -> tuple[object, ...]:
    """The same for outcomes that are bad in the same way."""
    how = outcome.severity
    return how.has_lost_data, how.has_wrong_data, how.is_down, how.lasting_kind * how.is_down


def _each_harm_first(bad: Sequence[Outcome]) -> list[Outcome]:
    """The worst of each kind of harm, then the second worst of each, and so on."""
    harms = list(map(_harm, bad))
    turns = [harms[:index].count(harm) for index, harm in enumerate(harms)]
    return [each for _, each in sorted(zip(turns, bad, strict=True), key=lambda pair: pair[0])]


def _label(blow: Blow) -> str:
    return " with ".join(map(str, blow))


def _settings(stage: Stage, outcome: Outcome) -> dict[str, Any]:
    settings = stage.settings(outcome.blow, stage.end_of(outcome.blow) + outcome.watched)
    return settings | {"slos": outcome.slos, "runs": outcome.run + 1}


def _replay(stage: Stage, outcome: Outcome) -> tuple[Result, Result]:
    """Without the faults and with them, judged by the SLOs that they put at stake."""
    struck = _settings(stage, outcome)
    calm = struck | {"events": stage.settings((), 1)["events"]}
    candidates = [
        replace(stage.study.candidate(stage.variant, settings, label), overrides=shown)
        for label, settings, shown in [
            ("no fault", calm, {}),
            ("fault", struck, {"events": stage.events(outcome.blow)}),
        ]
    ]
    runs = stage.study.runner.record([Job(each.design, outcome.run) for each in candidates])
    return Result(candidates[0], [runs[0]]), Result(candidates[1], [runs[1]])


def _cause(outcome: Outcome, calm: Result, struck: Result) -> str:
    [run], design = struck.recordings, struck.design
    of_data = (parse_slo(each, design) for each in outcome.slos[: len(outcome.wrong_data)])
    sentences = [describe_violation(each, design, [run]) for each in of_data]
    if outcome.is_down and not run.overload:
        tail = measure.windows_between(run, *struck.slos[-1].during)
        feedback = describe_feedback(design, run, calm.recordings[0], tail)
        sentences.append(feedback or struck.diagnosis.summary)
    return " ".join(filter(None, dict.fromkeys(sentences))) or struck.diagnosis.summary


def _trial(stage: Stage, outcome: Outcome, mildest: Blow | None, cause: str) -> FaultTrial:
    words = variant_words(stage.variant)
    is_bad = outcome.verdict != "pass"
    return FaultTrial(
        label=_label(outcome.blow),
        kinds=[each.kind for each in outcome.blow],
        targets=[each.place for each in outcome.blow],
        events=stage.events(outcome.blow),
        verdict=outcome.verdict,
        met_work=outcome.met_work,
        unserved=outcome.unserved,
        degraded=outcome.degraded,
        recovery_time=outcome.recovery_time,
        watched=outcome.watched * stage.window,
        lasting_harm=outcome.lasting_harm,
        is_down=outcome.is_down,
        violations=sum(outcome.wrong_data.values()),
        wrong_data=outcome.wrong_data,
        mildest=stage.events(mildest) if mildest else None,
        mildest_label=_label(mildest or ()),
        cause=cause,
        command=stage.study.command("run", *words, set=_settings(stage, outcome))
        if is_bad
        else None,
    )


class _Cure(NamedTuple):
    told: str
    result: Result | None = None
    settings: dict[str, Any] | None = None
    paste: str | None = None


def _remedy(stage: Stage, worst: Outcome) -> _Cure:
    """Advice goes by SLOs. Only what then also recovers from the fault counts as a cure."""
    study, variant = stage.study, stage.variant
    advice = Adviser(study.beside(set=_settings(stage, worst)), variant).answer()
    none = _Cure(f"none found, of {len(advice.trials) - 1} tried.")
    if not advice.best:
        return none
    [cured] = Stage(study.beside(set=advice.best), variant).play([worst.blow])
    if cured.verdict != "pass":
        return none
    trial, fate = advice.trials[0], describe_fate(_trial(stage, cured, None, ""))
    effects = [f"Side effects: {'; '.join(trial.side_effects)}."] * bool(trial.side_effects)
    candidate = replace(advice.result.candidate, label="remedied", overrides=advice.best)
    return _Cure(
        " ".join([f"{trial.label}. With it, {fate}.", *effects, *trial.assumptions]),
        Result(candidate, advice.result.recordings),
        advice.best,
        as_variant(study, variant, advice.best),
    )


def _summary(listed: Sequence[FaultTrial], down: int) -> str:
    worst, total = listed[0], plural(len(listed), "fault")
    wrong = sum(bool(each.violations) for each in listed)
    fate = f"The worst is {worst.label}: {describe_fate(worst)}."
    if worst.verdict == "pass":
        return f"It recovers from each of {total}, with its data right. {fate}"
    if not (wrong or down):
        return f"It has not been seen to recover from every one of {total}. {fate}"
    harms = [f"{wrong} make{'s' * (wrong == 1)} its data wrong"] * bool(wrong)
    harms += [f"{down} outlast{'s' * (down == 1)} the cause for good"] * bool(down)
    return f"Of {total}, {' and '.join(harms)}. {fate}"
