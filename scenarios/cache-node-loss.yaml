name: Losing a cache node
description: The store is sized for a warm cache. Can it stand in for one dead node of four?
duration: 30s
warmup: 2s
runs: 5

clients:
  readers:
    to: cache.read
    rate: 1200/s
    keys: {count: 2000, zipf: 1.0}
    timeout: 1s

components:
  cache:
    type: cache
    to: db                           # a read whose node is down goes here, and fills nothing
    nodes: 4
    sharding: consistent_hash
    capacity: 800                    # each; three nodes can still hold nearly everything
    preload: true
    network: 0.2ms
  db:
    type: store
    cores: 4
    read: {p50: 18ms, p99: 50ms}     # about 200/s at most; a quarter of the reads is 300/s

events:
  - {at: 10s, crash: cache/1}

slos:
  - availability >= 99.9%
  - p99 < 800ms in every 5s

# The dead node keeps its keys, so their reads miss for ever and the store's queue only grows.
variants:
  # The other nodes take its keys over, and the store recovers as they warm up. A node that
  # was only paused would come back with values that have been overwritten since.
  rehash: {cache.rehash_after: 200ms}
  # The same under modulo moves three quarters of all keys: nearly a cold start.
  rehash-modulo: {cache.rehash_after: 200ms, cache.sharding: modulo}
  # A smaller share to lose. Its reads are slow until the node is back, and a second loss, or a
  # node that holds the hottest keys, may still be too much.
  more-nodes: {cache.nodes: 12, cache.capacity: 270}
expect_to_fail: [base, rehash-modulo]
