import pytest

import sim
from tests.model.traffic import Run, app, at_once


@sim.handler("not_found")
async def not_found(ctx: sim.Context):
    return sim.Response(404)


@sim.handler("idle")
async def idle(ctx: sim.Context):
    pass


@pytest.mark.parametrize("last", [[], [{"handler": "idle"}]])
@pytest.mark.parametrize(
    "first", [{"call": "lookup"}, {"parallel": [{"call": "lookup"}, {"wait": "0s"}]}]
)
def test_a_refusal_ends_the_steps_whether_or_not_a_handler_is_among_them(first, last):
    parts = {"app": app(first, {"wait": "1s"}, *last), "lookup": app({"handler": "not_found"})}
    assert Run(at_once(), parts).ends() == [(0, "served")]
