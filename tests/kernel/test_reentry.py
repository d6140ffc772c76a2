import pytest

import sim
from sim.kernel import Environment
from tests.handlers.bench import run

CALLS = {
    "run": lambda env: env.run(),
    "run until a time": lambda env: env.run(env.now + 1),
    "run until an event": lambda env: env.run(env.timeout(1)),
    "step": lambda env: env.step(),
    "advance": lambda env: env.advance(env.now + 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_reentry_is_refused_and_leaves_the_loop_as_it_was(call):
    env, log = Environment(), []

    def process():
        yield env.timeout(1)
        with pytest.raises(RuntimeError, match="while the simulation is running"):
            call(env)
        log.append(env.now)
        yield env.timeout(2)
        log.append(env.now)

    env.process(process())
    env.advance(10)
    assert (log, env.now) == ([1, 3], 10)


def runs_the_loop(env):
    yield env.timeout(1)
    env.run(env.now + 1)


async def directly(ctx):
    ctx.env.run(ctx.env.now + 1)


async def in_a_process(ctx):
    await ctx.wait_for(ctx.env.process(runs_the_loop(ctx.env)))


async def in_a_process_that_nobody_awaits(ctx):
    ctx.env.process(runs_the_loop(ctx.env))


@pytest.mark.parametrize(
    ("handler", "kind", "culprit"),
    [
        (directly, sim.HandlerError, "directly"),
        (in_a_process, sim.HandlerError, "runs_the_loop"),
        (in_a_process_that_nobody_awaits, sim.InputError, "runs_the_loop"),
    ],
)
def test_the_user_is_shown_their_line_and_the_remedy(handler, kind, culprit):
    with pytest.raises(kind, match=rf"line \d+, in {culprit}\n.*env\.run\(") as caught:
        run(handler)
    assert "await ctx.wait_for(...)" in str(caught.value)
