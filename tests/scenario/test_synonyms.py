"""Another tool's word for a setting leads to ours."""

import pytest

from sim.errors import InputError
from sim.scenario import Scenario

FILE = {
    "duration": "10s",
    "clients": {"users": {"to": "app", "rate": "1/s"}},
    "components": {"app": {"type": "app", "endpoints": {"view": []}}},
}


@pytest.mark.parametrize(
    ("change", "meant"),
    [
        ({"app.rate_limit": {"capacity": 10, "refill": "5/s"}}, ["burst", "rate"]),
        ({"app.autoscale": {"max": 2, "target_utilization": "50%"}}, ["target"]),
        ({"db": {"type": "database"}}, ["store"]),
        ({"events": [{"at": "1s", "slow": "app", "factor": 2}]}, ["by"]),
    ],
)
def test_the_message_offers_our_word_and_nothing_else(change, meant):
    with pytest.raises(InputError) as refusal:
        Scenario(FILE).resolve(set=change)
    offered = [line.partition("Did you mean ")[2] for line in str(refusal.value).splitlines()]
    assert offered == [f'"{word}"?' for word in meant]
