"""What holds under any crashes, pauses, partitions and changes of shards and replicas."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.components.store.designs import run, values

QUICK = settings(max_examples=50, derandomize=True, deadline=None, database=None)
SHARDINGS = st.sampled_from(["modulo", "consistent_hash", "jump", "rendezvous", "range"])
JITTER = {"exponential": "15ms"}


def milliseconds(least, most):
    return st.integers(least, most).map(lambda count: f"{count}ms")


def events(nodes, changes):
    node, timed = (
        st.sampled_from(nodes),
        {"at": milliseconds(0, 2500), "for": milliseconds(1, 1500)},
    )
    sides = st.tuples(node, st.sampled_from(["db", "users", ["db", "users"]])).map(list)
    faults = [{"crash": node}, {"pause": node}, {"partition": sides}]
    return st.tuples(
        st.lists(st.one_of([st.fixed_dictionaries(timed | each) for each in faults]), max_size=8),
        st.lists(changes, max_size=3),
    ).map(lambda both: both[0] + [
        {"at": f"{300 + 700 * index}ms", "set": change} for index, change in enumerate(both[1])
    ])  # fmt: skip


SHARDS = st.fixed_dictionaries({"db.shards": st.integers(1, 4)})
REPLICAS = st.fixed_dictionaries({"db.replicas": st.integers(0, 3)})
LED = events(["db/0", "db/1", "db/0/1", "db/0/2", "db/1/1", "db/0/*"], SHARDS | REPLICAS)


def play(db, faults, seed):
    """Users work until 3s. From 12s on, when all is well again, auditors read."""
    keys = {"count": 30}
    users = {
        "rate": {"steps": {"0s": "100/s", "3s": "0/s"}}, "mix": {"read": "50%", "write": "50%"},
        "keys": keys, "sessions": 4, "timeout": "200ms", "retry": {"attempts": 3},
    }  # fmt: skip
    auditors = {"to": "db.read", "rate": {"steps": {"12s": "200/s"}}, "keys": keys, "sessions": 1}
    db = {
        "cores": 2, "read": "1ms", "write": {"exponential": "3ms"}, "idempotency": {"keep": "1m"},
        "rebalance": {"rate": "40/s", "batch": 2}, **db,
    }  # fmt: skip
    result = run(
        db, users, clients={"auditors": auditors}, events=faults, duration="13s", seed=seed
    )
    assert result["auditors.availability"].value == 1
    return result


def led(mode, sharding, read_from, detect):
    return {
        "shards": 2, "replicas": 2, "sharding": sharding, "read_from": read_from,
        "replication": {"mode": mode, "delay": JITTER}, "failover": detect and {"detect": detect},
    }  # fmt: skip


@QUICK
@given(
    st.sampled_from([("sync", "any"), ("semi_sync", "primary")]), SHARDINGS,
    st.none() | milliseconds(1, 400), LED, st.integers(1, 99),
)  # fmt: skip
def test_a_synchronous_store_loses_nothing_and_is_never_stale(kind, sharding, detect, faults, seed):
    result = play(led(kind[0], sharding, kind[1], detect), faults, seed)
    assert values(result, "lost_writes", "duplicate_writes", "stale_read_ratio") == (0, 0, 0)


@QUICK
@given(SHARDINGS, st.none() | milliseconds(1, 400), LED, st.integers(1, 99))
def test_asynchronous_replicas_converge(sharding, detect, faults, seed):
    result = play(led("async", sharding, "any", detect), faults, seed)
    assert not result["auditors.monotonic_read_violations"].value
    assert result["lost_writes"].value or not result["auditors.stale_read_ratio"].value
    assert result["db.failovers"].value or not result["lost_writes"].value


@QUICK
@given(SHARDINGS, LED, st.integers(1, 99))
def test_waiting_for_versions_keeps_both_session_guarantees(sharding, faults, seed):
    result = play(led("semi_sync", sharding, "wait_for_version", "200ms"), faults, seed)
    assert not result["read_your_writes_violations"].value
    assert result["db.failovers"].value or not result["monotonic_read_violations"].value


@QUICK
@given(
    SHARDINGS, st.booleans(), st.sampled_from([None, {"ways": 3, "keys": 5}]), st.integers(1, 99),
    events(["db/0", "db/1", "db/2"], st.fixed_dictionaries({"db.shards": st.integers(3, 7)})),
)  # fmt: skip
def test_majority_quorums_lose_nothing_and_are_never_stale(sharding, repair, salt, seed, faults):
    replication = {"mode": "quorum", "delay": JITTER, "read_repair": repair}
    db = {"shards": 4, "sharding": sharding, "replication": replication, "salt": salt}
    result = play(db, faults, seed)
    assert values(result, "lost_writes", "duplicate_writes", "stale_read_ratio") == (0, 0, 0)
