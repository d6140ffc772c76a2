name: Shard rebalancing
description: Three shards become four under load. How long do users feel the copying?
duration: 50s
runs: 5

clients:
  users:
    to: db
    rate: 300/s
    mix: {read: 90%, write: 10%}
    keys: {count: 600_000}
    timeout: 2s

components:
  db:
    type: store
    shards: 3
    cores: 1
    read: {p50: 3ms, p99: 10ms}
    write: {p50: 5ms, p99: 15ms}
    sharding: modulo
    rebalance:
      rate: 12_000/s                 # for the whole store
      batch: 2000                    # a batch holds a core for 80ms at each end
      per_row: 40us

events:
  - {at: 5s, set: {db.shards: 4}}

slos:
  - p99 < 50ms during 25s..50s       # back to normal within 20s
  - db.migration_time < 20s
  - db.keys_moved_ratio < 35%
  - lost_writes == 0
  - stale_read_ratio == 0

# Under modulo a key stays only if its hash gives the same remainder for 3 and for 4, so 75% of
# the keys move, most of them between shards that were there already.
variants:
  # The new shard takes about 25% of the keys, and nothing else moves. Users still wait behind
  # the batches, but for a third of the time.
  consistent-hash: {db.sharding: {type: consistent_hash, vnodes: 200}}
  # Small batches hide the copying from users, but as much must move, and it takes as long.
  small-batches: {db.rebalance.batch: 100}
expect_to_fail: [base, small-batches]
