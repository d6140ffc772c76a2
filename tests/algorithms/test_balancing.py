from collections import Counter, deque
from functools import partial
from random import Random

import pytest

from sim.algorithms import (
    LeastRequests,
    PowerOfChoices,
    RandomChoice,
    RoundRobin,
    SmoothWeighted,
    StickyHash,
)

POLICIES = {
    "round_robin": RoundRobin,
    "smooth": SmoothWeighted,
    "random": lambda: RandomChoice(random=Random(1).random),
    "least": LeastRequests,
    "two": lambda: PowerOfChoices(random=Random(1).random),
    "sticky": partial(StickyHash, 1000),
}


def over(balancer, nodes, weights=None):
    balancer.set_nodes(nodes, weights)
    return balancer


def picks(balancer, count):
    """The nodes chosen for requests that never overlap."""
    chosen = []
    for key in range(count):
        chosen.append(balancer.pick(key))
        balancer.release(chosen[-1])
    return chosen


@pytest.mark.parametrize("policy", POLICIES)
def test_picks_only_current_nodes_while_they_come_and_go(policy):
    rng, balancer, in_flight = Random(2), POLICIES[policy](), []
    for _ in range(60):
        nodes = rng.sample(range(5), rng.randrange(5))
        balancer.set_nodes(nodes, rng.choice([None, [rng.choice([0.1, 0.5]) for _ in nodes]]))
        for key in range(10 if nodes else 0):
            in_flight.append(balancer.pick(key))
            assert in_flight[-1] in nodes
        rng.shuffle(in_flight)
        while len(in_flight) > 8:
            balancer.release(in_flight.pop())


@pytest.mark.parametrize("policy", POLICIES)
def test_idle_nodes_share_by_weight(policy):
    counts = Counter(picks(over(POLICIES[policy](), "abc", [5, 2, 1]), 8000))
    expected = [1 / 3] * 3 if policy == "round_robin" else [5 / 8, 2 / 8, 1 / 8]
    assert [counts[node] / 8000 for node in "abc"] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("kind", [RoundRobin, SmoothWeighted, LeastRequests])
def test_equal_nodes_take_turns(kind):
    assert "".join(picks(over(kind(), "abc"), 7)) == "abcabca"


@pytest.mark.parametrize("kind", [RoundRobin, SmoothWeighted, LeastRequests])
def test_a_flapping_node_starves_no_other(kind):
    balancer, counts = kind(), Counter()
    for change in range(200):
        counts.update(picks(over(balancer, range(change % 2, 20)), 5))
    steady = [counts[node] for node in range(1, 20)]
    assert max(steady) - min(steady) <= 2


def test_smooth_weights_give_nginxs_documented_sequence():
    assert "".join(picks(over(SmoothWeighted(), "abc", [5, 1, 1]), 14)) == "aabacaa" * 2


@pytest.mark.parametrize("size", [1, 2, 3, 7, 40])
@pytest.mark.parametrize("heaviest", [3, 50])
def test_smooth_weights_follow_nginxs_rule(size, heaviest):
    weights = Random(size).choices(range(1, heaviest + 1), k=size)
    scores, expected = [0] * size, []
    for _ in range(1500):
        scores = [score + weight for score, weight in zip(scores, weights, strict=True)]
        expected.append(scores.index(max(scores)))
        scores[expected[-1]] -= sum(weights)
    assert picks(over(SmoothWeighted(), range(size), weights), 1500) == expected


def test_smooth_weights_stay_smooth_when_the_fleet_shrinks():
    balancer = over(SmoothWeighted(), range(1000))
    picks(balancer, 500)
    assert picks(over(balancer, [0, 999]), 20).count(0) in (9, 10, 11)


@pytest.mark.parametrize("kind", [LeastRequests, partial(PowerOfChoices, 6, random=lambda: 0.5)])
@pytest.mark.parametrize("weights", [[1, 1, 2, 3, 0.5, 1], [1, 1, 1, 1, 1, 2], [2] * 6])
def test_the_least_loaded_wins_counting_requests_from_before_an_absence(kind, weights):
    rng, balancer, in_flight = Random(1), kind(), deque()
    for step in range(3000):
        if step % 100 == 0:
            nodes = rng.sample(range(6), 4)
            balancer.set_nodes(nodes, [weights[node] for node in nodes])
        if in_flight and rng.random() < len(in_flight) / 40:
            in_flight.rotate(rng.randrange(40))
            balancer.release(in_flight.pop())
        else:
            loads = {node: in_flight.count(node) / weights[node] for node in nodes}
            in_flight.append(balancer.pick())
            assert loads[in_flight[-1]] == min(loads.values())


@pytest.mark.parametrize(
    ("choices", "distinct", "share"),
    [(1, True, 1 / 3), (2, True, 0), (2, False, 1 / 9), (3, True, 0), (3, False, 1 / 27)],
)
def test_a_busy_node_is_picked_only_if_it_is_every_sample(choices, distinct, share):
    balancer = over(PowerOfChoices(choices, distinct=distinct, random=Random(1).random), "b")
    balancer.pick()
    chosen = picks(over(balancer, "abc"), 6000)
    assert chosen.count("b") / 6000 == pytest.approx(share, rel=0.2)


def test_two_choices_give_the_published_queue_length():
    rng, servers, load = Random(1), 50, 0.7
    balancer = over(PowerOfChoices(distinct=False, random=rng.random), range(servers))
    queues, jobs, total, steps = [0] * servers, 0, 0, 300_000
    for _ in range(steps):
        if rng.random() < load / (1 + load):
            queues[balancer.pick()] += 1
            jobs += 1
        elif queues[server := int(rng.random() * servers)]:
            balancer.release(server)
            queues[server] -= 1
            jobs -= 1
        total += jobs
    assert total / steps / servers == pytest.approx(1.1471, rel=0.03)


@pytest.mark.parametrize("make", [str, lambda _: object()])
def test_sticky_keys_move_only_while_their_node_is_away(make):
    nodes = [make(i) for i in range(20)]
    balancer = over(StickyHash(), nodes)
    before = picks(balancer, 1000)
    during = picks(over(balancer, nodes[1:]), 1000)
    assert {old for old, new in zip(before, during, strict=True) if old != new} == {nodes[0]}
    assert picks(over(balancer, nodes), 1000) == before
    assert picks(over(StickyHash(), nodes), 1000) == before


@pytest.mark.parametrize(
    "build", [RoundRobin, SmoothWeighted, RandomChoice, LeastRequests, PowerOfChoices, StickyHash]
)
@pytest.mark.parametrize("weights", [None, [1000, 1000, 1, 1, 1]])
def test_a_retry_gets_an_untried_node_and_the_counts_stay_right(build, weights):
    balancer, held = build(), []
    balancer.set_nodes("abcde", weights)
    for key in range(200):
        tried = [balancer.pick(key)]
        for _ in range(4):
            tried.append(balancer.pick_untried(key, tried))
        assert sorted(tried) == list("abcde")
        held += [*tried, balancer.pick_untried(key, tried)]
        for _ in range(5):
            balancer.release(held.pop(0))
    for node in held:
        balancer.release(node)
    if balancer.tracks_requests:
        with pytest.raises(ValueError, match="in flight"):
            balancer.release("a")


@pytest.mark.parametrize("heavy", [1, 1000])
def test_a_retry_draws_from_the_other_nodes_by_weight(heavy):
    balancer = PowerOfChoices(random=Random(1).random)
    balancer.set_nodes("abc", [heavy, 1, 3])
    picks = []
    for _ in range(2000):
        picks.append(balancer.pick_untried(None, "a"))
        balancer.release(picks[-1])
    assert picks.count("c") / 2000 == pytest.approx(0.75, abs=0.04)  # 4 standard errors
    assert [balancer.pick_untried(None, "a") for _ in range(400)].count("c") == 300


def test_a_retry_looks_at_few_of_many_nodes():
    class Tried(list):
        asked = 0

        def __contains__(self, node):
            self.asked += 1
            return super().__contains__(node)

    balancer = PowerOfChoices(random=Random(1).random)
    balancer.set_nodes(range(10_000))
    balancer.pick_untried(None, tried := Tried([0]))
    assert tried.asked < 50
