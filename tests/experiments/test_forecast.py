import json

import pytest

from sim.cli import main, progress
from sim.experiments import forecast
from sim.experiments.forecast import Forecast, pilot_pace, work_of_run
from sim.model import run
from sim.scenario import Scenario
from tests.experiments.designs import app, fleet


def design(duration="10s", **users):
    clients = {"users": {"to": "app", **(users or {"rate": "100/s"})}}
    components = {"app": app({"wait": "100ms"})}
    return Scenario.of(
        {"duration": duration, "clients": clients, "components": components}
    ).resolve()


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize(
    ("users", "requests"),
    [
        ({"rate": "100/s"}, 1000),
        ({"rate": {"ramp": {"0s": "0/s", "10s": "100/s"}}}, 500),
        ({"users": 20, "think": "400ms"}, 400),
        ({"users": 20, "requests": 3}, 60),
    ],
)
def test_a_request_takes_a_step_for_its_call_and_one_for_its_wait(users, requests):
    assert work_of_run(design(**users)) == pytest.approx(2 * requests, rel=0.01)


def test_a_replay_counts_the_lines_that_are_played(tmp_path):
    lines = "".join(f"{n},get\n" for n in range(0, 100, 3))
    (log := tmp_path / "log.csv").write_text(f"time,endpoint\n{lines}")
    assert work_of_run(design(replay={"file": str(log), "speed": 2})) == 2 * 7


def test_finished_runs_set_the_pace_for_longer_ones_and_for_those_to_follow():
    ahead = Forecast(1, clock := Clock())
    ahead.begin({0: design("10s"), 1: design("30s")})
    assert ahead.seconds_left() is None
    clock.now = 2
    ahead.finish(0)
    assert ahead.seconds_left() == pytest.approx(6)
    ahead.share = 0.5
    assert ahead.seconds_left() == pytest.approx(3)
    ahead.begin({0: design("50s")})
    ahead.later = [design("100s")]
    assert ahead.seconds_left() == pytest.approx(10 + 20)


def test_five_runs_on_four_cores_take_as_long_as_two():
    ahead = Forecast(4, clock := Clock())
    ahead.begin(dict.fromkeys(range(5), design()))
    clock.now = 7
    for number in range(4):
        ahead.finish(number)
        assert ahead.seconds_each() == pytest.approx(7)
    assert ahead.seconds_left() == pytest.approx(7)


def test_a_long_run_is_foretold_before_it_starts_but_not_for_a_cluster():
    for lanes, is_known in ((1, True), (None, False)):
        ahead = Forecast(lanes)
        ahead.begin({0: design("10m")})
        assert bool(ahead.seconds_left()) == is_known


def test_one_longer_run_in_a_search_does_not_pass_for_the_usual():
    ahead = Forecast(1, clock := Clock())
    for duration, seconds in (("10s", 2), ("100s", 20)):
        ahead.begin({0: design(duration)})
        clock.now += seconds
        ahead.finish(0)
        assert ahead.seconds_each() == pytest.approx(2)


def test_the_pilot_of_a_sampled_run_plays_its_requests(monkeypatch):
    large, worlds, build = design("1h", rate="10k/s"), [], run.build
    monkeypatch.setattr(run, "build", lambda *given: worlds.append(build(*given)) or worlds[0])
    monkeypatch.setattr(forecast, "_PILOT_SECONDS", (0.05, 0.05))
    assert pilot_pace(large) and work_of_run(large) < 3600 * 10_000
    assert worlds[0].recorder.meter("app").offered > 0


def test_a_pilot_does_not_leap_into_a_surge():
    quiet = design("10h", rate={"steps": {"0s": "0/s", "9h": "10k/s"}})
    first = next(steps for _, steps in forecast._stops(quiet) if steps)
    assert first <= 100
    assert pilot_pace(design("1s", rate="0/s")) is not None


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("check", "sim run takes about 1.7h for 2 runs, and sim compare about 3.3h."),
        ("compare --no-report --jobs 1", "About 3.3h to go. A run takes about 50min."),
        ("limit --no-report --jobs 1", "until it has its answer: 30 would take 25h."),
    ],
)
def test_only_a_long_wait_is_announced(line, told, tmp_path, monkeypatch, capsys):
    def errors():
        with pytest.raises(SystemExit):
            main([*line.split(), str(file)])
        return capsys.readouterr().err.splitlines()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (file := tmp_path / "a.yaml").write_text(json.dumps(fleet("10/s", variants={"b": {"seed": 2}})))
    assert errors() == []
    monkeypatch.setattr("sim.experiments.local.default_jobs", lambda: 1)
    for module in (forecast, progress):
        monkeypatch.setattr(module, "work_of_run", lambda design: 1e6)
        monkeypatch.setattr(module, "pilot_pace", lambda design: 0.003)
    [said] = errors()
    assert told in said
