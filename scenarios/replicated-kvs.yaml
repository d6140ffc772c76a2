name: Replicated key-value store
description: A key lives on server hash mod N. What does it take to survive losing a server?
duration: 20s
runs: 3

clients:
  users:
    to: kvs
    rate: 400/s
    mix: {read: 80%, write: 20%}
    keys: {count: 2000}
    timeout: 200ms

components:
  kvs:
    type: store
    shards: 5
    cores: 1
    read: {exponential: 1ms}
    write: {exponential: 2ms}
    sharding: modulo
    replication: {mode: quorum, n: 1, delay: {exponential: 0.3ms}}   # one copy of each key

events:
  - {at: 5s, for: 8s, crash: kvs/1}

slos:
  - availability >= 99.9%
  - stale_read_ratio == 0
  - lost_writes == 0
  - p99 < 50ms

# While the server is down, a fifth of the keys can be neither read nor written.
variants:
  # Each key is also on the next two servers, and the first answer counts. Always available, but
  # the server comes back without the writes that it missed, and then answers with old values.
  three-copies: {kvs.replication.n: 3, kvs.replication.r: 1, kvs.replication.w: 1}
  # Two of the three must answer. It takes three times the work of a single copy.
  majority: {kvs.replication.n: 3, kvs.replication.r: 2, kvs.replication.w: 2}
expect_to_fail: [base, three-copies]
