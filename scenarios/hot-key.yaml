name: Hot key
description: One post goes viral, and its like counter lives on one shard. Do more shards help?
duration: 20s
runs: 3

clients:
  fans:
    to: db
    rate: 600/s
    mix: {write: 90%, read: 10%}
    keys: {count: 100_000}
    timeout: 1s

components:
  db:
    type: store
    shards: 8
    cores: 1
    read: {p50: 1ms, p99: 4ms}
    write: {p50: 4ms, p99: 10ms}     # about 230/s for each shard, and 1,850/s in all
    sharding: jump

events:
  - {at: 5s, hot_key: fans, share: 50%}

slos:
  - p99 < 150ms
  - availability >= 99.9%

# The store as a whole is under a third busy, but 270 writes/s go to one shard. Its queue grows
# without end, and every other key that lives there suffers too.
variants:
  # A key cannot be split by adding shards.
  more-shards: {db.shards: 32}
  # The counter becomes 16 counters, and a write picks one. The price is that each read of it
  # asks for all 16, so this suits keys that are mostly written. For a hot read, use a cache.
  salted: {db.salt: {ways: 16}}
expect_to_fail: [base, more-shards]
