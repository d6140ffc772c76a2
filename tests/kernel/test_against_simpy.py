"""Random plain SimPy models must do on our environment exactly what they do on SimPy's."""

import random
from itertools import count

import pytest
import simpy

from sim.kernel import Environment
from sim.kernel.timeline import LONGEST_PAGE

# Few delays make many ties, and tenths make times that differ only in the last bit.
DELAYS = [0, 0, 1, 1, 2, 0.5, 0.1, 0.2, 0.3]


class Model:
    """Its choices come from one stream, so that any change of order changes all that follows."""

    def __init__(self, env, seed, processes):
        self.env, self.rng, self.log, self.ids = env, random.Random(seed), [], count()
        self.events = [env.event() for _ in range(3)]
        self.resource = simpy.Resource(env, 2)
        self.by_priority = simpy.PriorityResource(env, 1)
        self.preemptive = simpy.PreemptiveResource(env, 1)
        self.store = simpy.Store(env, 2)
        self.container = simpy.Container(env, 5, init=2)
        self.processes = []
        for _ in range(processes):
            self.spawn(depth=2)

    def note(self, kind, *values):
        """Exceptions are equal only to themselves, so values are compared as text."""
        self.log.append((self.env.now, kind, repr(values)))

    def spawn(self, depth):
        self.processes.append(self.env.process(self.process(next(self.ids), depth)))
        return self.processes[-1]

    def process(self, name, depth):
        for _ in range(self.rng.randint(1, 6)):
            action = self.rng.choice(ACTIONS)
            try:
                self.note(action.__name__, name, (yield from action(self, depth)))
            except simpy.Interrupt as interrupt:
                cause = interrupt.cause
                kind = "interrupted" if cause == "stop" else "preempted"
                self.note(kind, name, float(getattr(cause, "usage_since", -1)))
            except KeyError as error:
                self.note("caught", name, error.args)
        if self.rng.random() < 0.15:
            raise KeyError(name)
        return name

    def timeout(self):
        return self.env.timeout(self.rng.choice(DELAYS), next(self.ids))

    def some_event(self, depth):
        kind = self.rng.randrange(4)
        if kind == 0 and depth:
            return self.spawn(depth - 1)
        return self.rng.choice(self.events) if kind == 1 else self.timeout()

    def hold(self, request):
        with request:
            if request in (yield request | self.timeout()):
                return (yield self.timeout())

    def drive(self):
        """Stops and goes on in each way that `run` can, and after failures that nobody handles."""
        for _ in range(4):
            later = self.env.now + self.rng.choice([0.1, 0.5, 1])
            self.run(self.rng.choice([later, self.timeout(), self.rng.choice(self.processes)]))
        while self.env.peek() < float("inf"):
            self.run(None)
        return self.log

    def run(self, until):
        try:
            self.note("stopped", self.env.run(until), float(self.env.peek()))
        except (KeyError, simpy.Interrupt) as error:
            self.note("crashed", error, float(self.env.peek()))
        except RuntimeError as error:
            self.note("starved", str(error).partition(":")[0])


def sleep(model, depth):
    return (yield model.timeout())


def wait(model, depth):
    return (yield model.some_event(depth))


def any_of(model, depth):
    return list((yield model.env.any_of([model.some_event(depth) for _ in range(3)])).values())


def all_of(model, depth):
    return list((yield model.env.all_of([model.some_event(depth) for _ in range(2)])).values())


def trigger(model, depth):
    index = model.rng.randrange(len(model.events))
    event, model.events[index] = model.events[index], model.env.event()
    if model.rng.random() < 0.3:
        event.fail(KeyError(next(model.ids)))
    else:
        event.succeed(next(model.ids))
    yield from ()


def interrupt(model, depth):
    victim = model.rng.choice(model.processes)
    if victim.is_alive and victim is not model.env.active_process:
        victim.interrupt("stop")
    yield from ()


def resource(model, depth):
    return model.hold(model.resource.request())


def priority_resource(model, depth):
    return model.hold(model.by_priority.request(model.rng.randrange(3)))


def preemptive_resource(model, depth):
    return model.hold(model.preemptive.request(model.rng.randrange(3)))


def store(model, depth):
    shelf = model.store
    with shelf.get() if model.rng.random() < 0.5 else shelf.put(next(model.ids)) as request:
        return list((yield request | model.timeout()).values()), list(shelf.items)


def container(model, depth):
    tank = model.container
    with model.rng.choice([tank.get, tank.put])(model.rng.randint(1, 3)) as request:
        return request in (yield request | model.timeout()), tank.level


ACTIONS = [
    *(sleep, wait, any_of, all_of, trigger, interrupt),
    *(resource, priority_resource, preemptive_resource, store, container),
]


@pytest.mark.parametrize(("processes", "seeds"), [(2, 200), (12, 150), (2 * LONGEST_PAGE, 2)])
def test_the_same_times_order_and_values(processes, seeds):
    reached = set()
    for seed in range(seeds):
        expected = Model(simpy.Environment(), seed, processes).drive()
        assert Model(Environment(), seed, processes).drive() == expected, f"seed {seed}"
        reached |= {entry[1] for entry in expected}
    assert reached >= {"interrupted", "preempted", "caught", "crashed"}
    assert reached >= {action.__name__ for action in ACTIONS}
