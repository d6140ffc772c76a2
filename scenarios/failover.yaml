name: Failover
description: The primary dies and a replica takes over. Are all confirmed orders still there?
duration: 30s
runs: 3

clients:
  checkout:
    to: db
    rate: 300/s
    mix: {write: 70%, read: 30%}
    keys: {count: 10_000_000}        # nearly every order is a new row
    timeout: 1s
    retry: {attempts: 8, backoff: equal_jitter, base: 250ms, cap: 2s}

components:
  db:
    type: store
    replicas: 2
    cores: 8
    read: {p50: 1ms, p99: 4ms}
    write: {p50: 2ms, p99: 8ms}
    replication: {mode: async, delay: {uniform: [30ms, 40ms]}, apply: 1ms}   # to another region
    failover: {detect: 3s}
    idempotency: {keep: 10m}         # or the retries would repeat what the replica already has

events:
  - {at: 10s, crash: db/0}

slos:
  - lost_writes == 0
  - duplicate_writes == 0
  - availability >= 99.9%            # retries carry requests across the 3s with no primary
  - p99 < 250ms during 20s..30s

# The primary confirms a write before a replica has it, so the last 35ms of orders die with it.
variants:
  # A write waits until one replica has it. Nothing is lost, and every write pays a round trip.
  semi-sync: {db.replication.mode: semi_sync}
  # A write waits until all replicas have applied it, which also makes them safe to read from.
  # The slowest replica now sets the pace, and one that dies stalls writes until it is noticed.
  sync: {db.replication.mode: sync}
expect_to_fail: [base]
