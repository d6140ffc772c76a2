import os
import subprocess
import sys
from collections import Counter
from functools import partial
from statistics import mean, pstdev

import numpy as np
import pytest
from uhashring import HashRing

from sim.algorithms import (
    ConsistentHashRing,
    JumpSharding,
    ModuloSharding,
    RangeSharding,
    RendezvousSharding,
    jump_hash,
    stable_hash,
)

KEYS = range(4000)
ketama = partial(ConsistentHashRing, ketama=True)
ranges = partial(RangeSharding, size=len(KEYS))
SCHEMES = [ConsistentHashRing, ketama, ModuloSharding, JumpSharding, RendezvousSharding, ranges]


def names(count):
    return [f"node-{i}" for i in range(count)]


def owners(sharding, keys=KEYS):
    return [sharding.get_node(key) for key in keys]


def moves(before, after):
    return [(old, new) for old, new in zip(before, after, strict=True) if old != new]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_array_of_keys_is_placed_as_each_key_is(scheme):
    keys = KEYS if scheme is ranges else [*KEYS, 2**63, 2**64 - 1]
    array, sharding = np.array(keys, np.uint64), scheme(names(7))
    assert list(sharding.owners(array)) == owners(sharding, keys)
    with pytest.raises(ValueError, match="no nodes"):
        scheme().owners(array)


@pytest.mark.parametrize("scheme", [ConsistentHashRing, ModuloSharding])
def test_an_array_of_keys_is_placed_as_a_subclass_says(scheme):
    class ByTens(scheme):
        def get_node(self, key):
            return super().get_node(key // 10)

    sharding = ByTens(names(7))
    assert list(sharding.owners(np.array(KEYS, np.uint64))) == owners(sharding)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_membership(scheme):
    sharding = scheme()
    for node in "abc":
        sharding.add(node)
    sharding.remove("a")
    assert sharding.nodes == ("b", "c")
    assert set(owners(sharding)) == {"b", "c"}
    with pytest.raises(ValueError, match="already a node 'b'"):
        sharding.add("b")
    with pytest.raises(ValueError, match="no node 'a'"):
        sharding.remove("a")
    sharding.remove("c")
    sharding.remove("b")
    with pytest.raises(ValueError, match="no nodes"):
        sharding.get_node(1)
    with pytest.raises(ValueError, match="no nodes"):
        sharding.get_nodes(1, 2)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("size", [1, 5, 100])
def test_replicas_are_distinct_and_start_with_the_owner(scheme, size):
    sharding = scheme(names(size))
    for key in KEYS[::37]:
        everyone = sharding.get_nodes(key, size + 1)
        assert sorted(everyone) == sorted(names(size))
        assert everyone[0] == sharding.get_node(key)
        assert sharding.get_nodes(key, 3) == everyone[:3]


@pytest.mark.parametrize("scheme", [ConsistentHashRing, ketama, RendezvousSharding])
def test_a_removed_nodes_keys_go_to_their_second_choice(scheme):
    sharding = scheme(names(5))
    expected = [next(n for n in sharding.get_nodes(key, 2) if n != "node-2") for key in KEYS]
    sharding.remove("node-2")
    assert owners(sharding) == expected
    sharding.add("node-2")
    assert owners(sharding) == owners(scheme(names(5)))


@pytest.mark.parametrize(
    ("scheme", "share", "margin"),
    [
        (ModuloSharding, 0.75, 0.025),
        (ConsistentHashRing, 0.25, 0.07),
        (JumpSharding, 0.25, 0.025),
        (RendezvousSharding, 0.25, 0.025),
    ],
)
def test_keys_moved_from_three_nodes_to_four(scheme, share, margin):
    sharding = scheme(names(3))
    before = owners(sharding)
    sharding.add("new")
    moved = moves(before, owners(sharding))
    assert len(moved) / len(KEYS) == pytest.approx(share, abs=margin)
    assert ({new for _, new in moved} == {"new"}) == (scheme is not ModuloSharding)


def test_jump_removal_from_the_middle_disturbs_only_that_node_and_the_last():
    sharding = JumpSharding(names(6))
    before = owners(sharding)
    sharding.remove("node-1")
    assert {old for old, _ in moves(before, owners(sharding))} == {"node-1", "node-5"}


@pytest.mark.parametrize("scheme", [ModuloSharding, JumpSharding, RendezvousSharding])
@pytest.mark.parametrize("size", [16, 256])
def test_shares_differ_only_by_chance(scheme, size):
    counts = Counter(owners(scheme(names(size)), range(100 * size)))
    chi_square = sum((counts[node] - 100) ** 2 / 100 for node in names(size))
    assert chi_square < size + 4 * (2 * size) ** 0.5


@pytest.mark.parametrize(("vnodes", "spread"), [(10, 0.315), (100, 0.0997)])
def test_a_rings_spread_is_the_published_one(vnodes, spread):
    counts = Counter(owners(ConsistentHashRing(names(200), vnodes), range(100_000))).values()
    sampling_variance = 1 / mean(counts)
    measured = ((pstdev(counts) / mean(counts)) ** 2 - sampling_variance) ** 0.5
    assert measured == pytest.approx(spread, rel=0.18)


def test_ketama_agrees_with_uhashring():
    hosts = [f"192.168.1.{i}:11210" for i in range(101, 105)]
    keys = [*KEYS[:500], *(f"user:{i}" for i in KEYS)]
    assert owners(ketama(hosts), keys) == owners(HashRing(hosts, hash_fn="ketama"), keys)


def test_jump_hash_gives_guavas_buckets():
    expected = [0, 55, 62, 8, 45, 59, 86, 97, 82, 59, 73, 37, 17, 56, 86, 21, 90, 37, 38, 83]
    assert [jump_hash(key, 100) for key in range(20)] == expected


def test_ranges_split_the_widest_and_merge_into_the_narrower_neighbour():
    sharding = RangeSharding(["a", "b", "c"], size=10)
    assert "".join(owners(sharding, range(10))) == "aaabbbcccc"
    sharding.add("d")
    assert "".join(owners(sharding, range(10))) == "aaabbbccdd"
    sharding.remove("b")
    assert "".join(owners(sharding, range(10))) == "aaacccccdd"
    sharding.remove("a")
    sharding.remove("d")
    assert "".join(owners(sharding, range(10))) == "c" * 10


@pytest.mark.parametrize("key", [-1, 10, "3", (1, 2)])
def test_ranges_refuse_other_keys(key):
    with pytest.raises(ValueError, match="integer key from 0 to 9"):
        RangeSharding(["a"], size=10).get_node(key)


def test_hashes_are_distinct_and_the_same_in_another_process():
    keys = [0, 1, -1, 2**64, 2**64 - 1, "", "1", "é", b"x", (), (1,), (1, 2), (2, 1), ("a", (1,))]
    hashes = [stable_hash(key) for key in keys]
    assert len(set(hashes)) == len(keys)
    assert all(0 <= value < 2**64 for value in hashes)
    code = f"from sim.algorithms import stable_hash; print([*map(stable_hash, {keys!a})])"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.strip() == str(hashes)
