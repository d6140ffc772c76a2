name: Quorums
description: Each key is on three nodes. How many must a read and a write wait for?
duration: 20s
runs: 3

clients:
  carts:
    to: db
    rate: 400/s
    mix: {read: 70%, write: 30%}
    keys: {count: 1000, zipf: 1.1}
    timeout: 500ms

components:
  db:
    type: store
    shards: 6
    cores: 4
    read: {p50: 0.5ms, p99: 2ms}
    write: {p50: 2ms, p99: 40ms}     # now and then a node waits for its disk
    sharding: consistent_hash
    replication: {mode: quorum, n: 3, r: 1, w: 1, delay: {p50: 0.5ms, p99: 5ms}}

events:
  - {at: 8s, for: 4s, crash: db/2}   # it comes back without the writes that it missed

slos:
  - stale_read_ratio == 0
  - availability >= 99.9%
  - p99 < 50ms

# With r + w no more than n, the node that answers a read first may not have the write yet.
variants:
  # Mends what the crashed node missed as keys are read. Fewer reads are stale, but not none.
  read-repair: {db.replication.read_repair: true}
  # Any two nodes overlap with any other two, and one node may be down.
  majority: {db.replication.r: 2, db.replication.w: 2}
  # Overlaps too, but a write fails while any of its three nodes is down.
  write-all: {db.replication.w: 3}
expect_to_fail: [base, read-repair, write-all]
