import json
import math

import numpy as np
import pytest

import sim
from sim.recording.recording import Mark
from sim.results.comparison import Comparison
from tests.results.made_up import design, recording, result, scenario, with_slow_shares


def test_metrics_series_and_frames_leave_the_warmup_out_of_figures_only():
    of = design(runs=1, warmup="2s")
    found = result(of, [recording(of, lambda w: [] if w == 5 else [1 if w < 2 else 0.01] * 7)])
    assert (found["P(99.95)"].value, found["users.get.offered"].value) == (0.01, 49)
    times, values, unit = found.series("p50")
    np.testing.assert_array_equal(values, [1, 1, 0.01, 0.01, 0.01, np.nan, 0.01, 0.01, 0.01, 0.01])
    assert (times.tolist(), unit) == (list(range(10)), "seconds")
    assert found.to_frame().loc[3, "offered"] == 7
    with pytest.raises(sim.InputError, match=r"app\.utilization"):
        found["app.utilisaton"]


def test_assert_slos():
    found = with_slow_shares([0.5, 0.5], slos=["p99 < 200ms"])
    found.assert_slos("p10 < 200ms")
    with pytest.raises(AssertionError, match=r"FAIL p99 < 200ms: 1s\n.*\n  Worst window: 0s\.\.1s"):
        found.assert_slos()
    with pytest.raises(sim.InputError, match="no SLOs"):
        with_slow_shares([0]).assert_slos()


def test_the_document_tells_infinite_from_missing_and_reads_back(tmp_path):
    of = design(runs=2)
    run = recording(of, lambda w: [0.01] * (w == 0), unserved=np.eye(10)[1])
    text = result(of, [run, run]).document.to_json()
    base = json.loads(text)["variants"]["base"]
    assert base["charts"]["series"]["p99"]["values"][:3] == [0.01, "inf", None]
    assert base["metrics"]["p99"] == {
        **dict.fromkeys(["value", "low", "high"]),
        **{"state": "infinite", "runs": [None, None], "unit": "seconds"},
    }
    (tmp_path / "result.json").write_text(text)
    read = sim.read_document(tmp_path / "result.json")
    assert read.to_json() == text
    assert read.variants["base"].metrics["p99"].value == math.inf
    for bad in (text[:100], text.replace('"format":1', '"format":2'), "[]"):
        (tmp_path / "result.json").write_text(bad)
        with pytest.raises(sim.InputError, match=r"not a result\.json"):
            sim.read_document(tmp_path / "result.json")


def test_the_document_holds_what_a_report_draws():
    charts = sim.run(scenario(duration="40s", runs=3)).variant.charts
    assert [(t.caller, t.callee, t.rate) for t in charts.traffic] == [
        ("users", "app", pytest.approx(50, 0.05))
    ]
    assert np.mean(charts.nodes["app"].utilization) == pytest.approx(0.5, 0.1)
    assert charts.tail.offered[9] == pytest.approx(0.02 * math.log(10), 0.15)
    typical, slow = charts.requests["typical"], charts.requests["slow"]
    assert slow.latency > 3 * typical.latency
    assert sum(span.end - span.start for span in slow.spans) == pytest.approx(slow.latency)


def means(label, values, **series):
    of = design(runs=len(values), slos=["mean < 5s"])
    return result(of, [recording(of, [value] * 100, **series) for value in values], label)


def test_pairing_finds_a_difference_that_the_spread_between_runs_hides():
    base = means("base", [1, 2, 3, 1.5, 2.5])
    compared = Comparison(
        [
            base,
            means("faster", [0.9, 1.91, 2.89, 1.4, 2.4]),
            means("noisy", [1.1, 1.9, 3.1, 1.4, 2.4]),
            means("twin", [1, 2, 3, 1.5, 2.5]),
            means("shedding", [1, 2, 3, 1.5, 2.5], unserved=50),
        ]
    )
    faster = compared.difference("mean", "faster")
    assert faster.finding == "better"
    assert faster.high - faster.value == pytest.approx(2.776 * 0.01 / math.sqrt(10), 1e-3)
    assert compared.difference("mean", "noisy").finding == "no clear difference"
    assert compared.difference("mean", "twin").finding == "same"
    assert compared.difference("stale_read_ratio", "twin").finding == "not comparable"
    infinite = compared.difference("p99", "shedding")
    assert (infinite.finding, infinite.value) == ("worse", None)


def test_the_cheapest_passing_design_wins_and_names_stay_text():
    def priced(label, latency, cost):
        app = {"type": "app", "endpoints": {"get": []}, "cost": f"{cost}/h"}
        of = design(runs=2, slos=["mean < 5s"], components={"app": app})
        run = recording(of, [latency] * 100)
        run.series["", "cost"] = np.full(10, cost)
        return result(of, [run] * 2, label)

    compared = Comparison([priced("base", 9, 1), priced("big", 1, 5), priced("<b>", 2, 3)])
    assert compared.document.ranking == compared.to_frame().index.tolist() == ["<b>", "big", "base"]
    assert "<b> is the cheapest, at 3/h" in compared.summary
    assert "&lt;b&gt;" in compared._repr_html_()
    assert "&lt;b&gt;" in compared["<b>"]._repr_html_()


def watched(alert, slow_windows):
    event = {"at": "5s", "for": "5s", "crash": "app"}
    of = design(duration="20s", runs=1, alerts=[alert], events=[event])
    run = recording(of, lambda w: [1 if w in slow_windows else 0.01])
    run.marks += [Mark(5, 10, "crash app"), Mark(5.5, None, "failover")]
    return result(of, [run]).alerts[0]


def test_an_alert_fires_once_it_has_held_and_tells_the_recovery():
    alert = watched("p99 > 500ms for 3s", [1, 2, *range(6, 14)])
    [firing] = alert.firings
    assert (firing.fired_at, firing.after_fault, firing.cleared_at, firing.recovery) == (
        9,
        4,
        14,
        4,
    )
    assert alert.summary == "Fired at 9s, 4s after crash app. Cleared at 14s; recovery took 4s."


def test_alerts_that_never_fire_or_never_clear():
    assert watched("p99 > 500ms for 3s", [6, 7, 9, 10]).summary == "Never fired."
    [firing] = watched("p99 > 500ms", range(6, 20)).firings
    assert (firing.fired_at, firing.cleared_at, firing.recovery) == (7, None, None)
