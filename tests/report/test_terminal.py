import re

from sim.report.terminal import print_summary
from sim.results.comparison import Comparison
from tests.results.made_up import design, recording, result, with_slow_shares


def lines_of(document, capsys):
    print_summary(document)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert all(line.isprintable() for line in lines)
    return lines


def test_names_stay_text(capsys):
    document = with_slow_shares([0, 0]).document
    name = "[red]:smile:[/blue] \x1b[2J\u202e 日本語"
    lines = lines_of(document.model_copy(update={"name": name}), capsys)
    assert lines[0].startswith(r"[red]:smile:[/blue] \x1b[2J\u202e 日本語")


def test_a_failure_is_shown_however_many_slos_pass(capsys):
    slos = [f"p50 < {limit}s" for limit in range(1, 40)] + ["p99 < 200ms"]
    lines = lines_of(with_slow_shares([0.5, 0.5], slos=slos).document, capsys)
    assert lines[4].split() == ["p99", "<", "200ms", "fail", "1s"]
    assert len(lines) <= 24


def test_a_large_comparison_fits_a_screen_with_the_winner_first_and_the_baseline(capsys):
    of = design(runs=2, slos=["p99 < 75ms"])
    runs = {f"{'long-' * 3}{n}": [recording(of, [n / 100] * 100)] * 2 for n in range(30, 0, -1)}
    compared = Comparison([result(of, each, label) for label, each in runs.items()])
    lines = lines_of(compared.document, capsys)
    rows = [line.split()[:2] for line in lines if line.startswith("long")]
    assert rows[0] == ["long-long-long-1", "pass"]
    assert ["long-long-long-30", "fail"] in rows
    assert len(lines) <= 22


def test_a_comparison_shows_each_slo_and_its_misses_on_one_screen(capsys):
    slos = ["p99 < 200ms during 2s..8s", "mean < 100ms", "availability >= 99%", "p50 < 1s"]
    of = design(runs=3, slos=slos)

    def variant(latency, unserved):
        return [recording(of, [latency * k] * 100, unserved * k) for k in (1, 1.1, 1.2)]

    runs = {"base": variant(0.3, 10)} | {f"v{n}": variant(n / 20, 0) for n in range(1, 12)}
    compared = Comparison([result(of, each, label) for label, each in runs.items()])
    lines = lines_of(compared.document, capsys)
    assert len(lines) <= 22
    best = next(line for line in lines if line.startswith("v1 "))
    assert re.match(r"v1 +pass +55ms +55ms +100%", best)
    assert "∞ *" in next(line for line in lines if line.startswith("base "))


def test_violations_against_none_are_never_called_no_clear_difference(capsys):
    of = design(runs=3, slos=["failed == 0"])
    runs = {"base": (1, 2, 9), "sound": (0, 0, 0)}
    results = [
        result(of, [recording(of, [0.1] * 100, n) for n in failed], label)
        for label, failed in runs.items()
    ]
    assert "no clear" not in " ".join(lines_of(Comparison(results).document, capsys))
