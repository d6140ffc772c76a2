"""One scenario, and ways to spoil it."""

from functools import cache

import pytest

from sim.errors import InputError
from sim.scenario import Scenario
from sim.scenario.reading import read_yaml

TEXT = """\
duration: 2m
warmup: 20s
keys:
  products: {count: 100_000, zipf: 0.99}
clients:
  shoppers:
    to: edge
    rate: 2000/s
    mix: {view: 95%, edit: 5%}
    keys: products
    timeout: 1s
    retry: {attempts: 5, backoff: full_jitter, base: 50ms, cap: 2s}
components:
  edge: {type: load_balancer, to: app, policy: round_robin}
  app:
    type: app
    nodes: 4
    endpoints:
      view:
        - cpu: {exponential: 2ms}
        - read: cache
      edit:
        - cpu: {p50: 3ms, p99.9: 20ms}
        - {write: cache, name: save, timeout: 200ms}
  cache:
    type: cache
    to: db
    capacity: 10_000
    ttl: 60s
  db: {type: store, shards: 4, read: 5ms, write: 8ms}
events:
  - {at: 60s, flush: cache}
  - {at: 80s, for: 10s, crash: app/0}
slos:
  - p99 < 200ms
  - availability >= 99.9%
variants:
  bigger:
    app.nodes: 8
    cache.ttl: 5m
expect_to_fail: [base]
"""


@cache
def shop():
    return Scenario(read_yaml(TEXT, "shop.yaml").data)


def refused(action, *arguments):
    with pytest.raises(InputError) as error:
        action(*arguments)
    return list(error.value.problems)


def refused_with(overrides):
    return refused(shop().resolve, "base", overrides)


def save(folder, *replacements, text=TEXT):
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    path = folder / "shop.yaml"
    path.write_bytes(text.encode())
    return path


def problems(folder, *replacements, text=TEXT):
    lines = refused(Scenario.load, save(folder, *replacements, text=text))
    return [line.removeprefix(f"{folder}/") for line in lines]
