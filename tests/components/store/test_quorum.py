"""Quorums, against Bailis et al., Probabilistically Bounded Staleness."""

import pytest

from tests.components.store.designs import MIXED, even, run, values


def fit(share, least, alpha, rate):
    pareto = {"pareto": {"min": f"{least}ms", "alpha": alpha}}
    rest = {"share": f"{100 - share:.2f}%", "of": {"exponential": f"{1 / rate}ms"}}
    return {"mixture": [{"share": f"{share}%", "of": pareto}, rest]}


SSD, DISK = fit(91.22, 0.235, 10, 1.66), fit(38, 1.05, 1.51, 0.183)


def quorum(shards=3, **replication):
    return {"shards": shards, "replication": {"mode": "quorum", "delay": SSD, **replication}}


@pytest.mark.parametrize(
    ("writes", "later", "fresh"), [(SSD, "0ms", 0.974), (DISK, "0ms", 0.439), (DISK, "10ms", 0.925)]
)
def test_published_chance_of_a_fresh_read(writes, later, fresh):
    steps = [{"write": "db"}, {"wait": later}, {"read": "db"}]
    result = run(quorum(r=1, w=1, write_delay=writes), even("600/s"), steps)
    error = (fresh * (1 - fresh) / 6000) ** 0.5
    assert 1 - result["stale_read_ratio"].value == pytest.approx(fresh, abs=3.5 * error)


@pytest.mark.parametrize(("r", "published"), [(1, "0.66ms"), (2, "1.63ms"), (3, "4.14ms")])
def test_published_read_latency(r, published):
    """Of 30,000 reads, 30 should be slower than the published 99.9th percentile."""
    recording = run(quorum(r=r), even("3000/s", "read", keys=100)).recordings[0]
    reads = recording.tally("", "latency", range(10))
    slower = reads.count - reads.within(float(published[:-2]) / 1000, inclusive=True)
    assert slower == pytest.approx(30, abs=3 * 30**0.5)


@pytest.mark.parametrize(("r", "w"), [(1, 3), (2, 2), (3, 1)])
def test_quorums_that_overlap_are_never_stale(r, w):
    result = run(
        quorum(5, r=r, w=w, write_delay=DISK), even("100/s"), [{"write": "db"}, {"read": "db"}]
    )
    assert values(result, "stale_read_ratio", "availability") == (0, 1)


def test_a_key_lives_on_its_owner_and_the_next_two():
    def availability(*down):
        events = [{"at": "0s", "crash": f"db/{node}"} for node in down]
        return run(quorum(6, r=1), even("200/s", "read"), events=events)["availability"].value

    assert availability(0, 2, 4) == 1
    assert availability(1, 2, 3) == pytest.approx(5 / 6, abs=0.03)


@pytest.mark.parametrize(("repair", "stale"), [(False, 1 / 3), (True, 0)])
def test_read_repair_mends_what_a_node_missed(repair, stale):
    writes = {"steps": {"0s": "200/s", "1s": "0/s"}}
    readers = {"readers": even({"steps": {"2s": "300/s"}}, "read", keys=10)}
    result = run(
        quorum(r=1, w=2, read_repair=repair), even(writes, "write", keys=10), clients=readers,
        events=[{"at": "0s", "for": "1.5s", "crash": "db/0"}], warmup="4s",
    )  # fmt: skip
    assert result["stale_read_ratio"].value == pytest.approx(stale, rel=0.12)


@pytest.mark.parametrize(("cut_off", "availability"), [(["db/0"], 1), (["db/0", "db/1"], 0)])
def test_a_caller_needs_to_reach_a_majority(cut_off, availability):
    events = [{"at": "0s", "partition": ["users", cut_off]}]
    result = run(quorum(), {**MIXED, "timeout": "1s"}, events=events, duration="2s")
    assert result["availability"].value == availability
