import math
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from sim.kernel import Environment
from sim.kernel.timeline import LONGEST_PAGE


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.randoms(use_true_random=True), st.sampled_from([1, 3, 50, 10_000]))
def test_many_sleepers_wake_by_time_and_then_in_order_of_falling_asleep(random, instants):
    env, tickets, asleep, woken = Environment(), count(), [], []

    def sleeper():
        for _ in range(3):
            seconds, ticket = random.randrange(instants), next(tickets)
            asleep.append((env.now + seconds, ticket))
            if random.random() < 0.5:
                yield seconds
            else:
                yield from env.sleep_until(env.now + seconds)
            woken.append((env.now, ticket))

    for _ in range(3 * LONGEST_PAGE):
        env.start(sleeper())
    for until in sorted(random.randrange(3 * instants) for _ in range(5)):
        env.advance(until)
        assert len(woken) == sum(time < until for time, _ in asleep)
        assert env.sleeping == len(asleep) - len(woken)
        assert env.peek() == min(sorted(asleep)[len(woken) :], default=[math.inf])[0]
    env.advance(math.inf)
    assert woken == sorted(asleep)
    assert len(woken) == 9 * LONGEST_PAGE


def test_withdrawn_tasks_come_soonest_first_and_only_the_others_wake():
    env, woken = Environment(), []

    def sleeper(seconds):
        yield seconds
        woken.append(seconds)

    tasks = {seconds: sleeper(seconds) for seconds in range(4 * LONGEST_PAGE, 0, -1)}
    for task in tasks.values():
        env.start(task)
    env.advance(0.5)
    taken = [seconds for seconds in sorted(tasks) if seconds % 5 == 0 or 300 < seconds < 1500]
    withdrawn = env.withdraw({tasks[seconds] for seconds in taken})
    assert withdrawn == [(seconds - 0.5, tasks[seconds]) for seconds in taken]
    env.advance(math.inf)
    assert woken == sorted(tasks.keys() - taken)


def test_endless_sleeps_never_end_and_keep_nobody_waiting():
    env, woken = Environment(), []

    def sleeper(seconds):
        yield seconds
        woken.append(seconds)

    for seconds in [math.inf] * 2 * LONGEST_PAGE + [1.0]:
        env.start(sleeper(seconds))
    env.advance(1e300)
    assert (woken, env.sleeping) == ([1.0], 2 * LONGEST_PAGE)
