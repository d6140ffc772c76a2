name: Replica lag
description: Reads go to replicas. What do users see when an import outruns them?
duration: 40s
runs: 5

clients:
  members:
    to: app
    rate: 200/s
    mix: {view: 90%, edit: 10%}
    sessions: 500
    timeout: 2s
  import:                            # a batch job on another table of the same database
    to: db.write
    rate: {steps: {0s: 0/s, 10s: 400/s, 18s: 0/s}}
    keys: {count: 50_000}

components:
  app:
    type: app
    nodes: 2
    cores: 2
    endpoints:                       # each member views and edits their own profile
      view: [{cpu: 2ms}, {read: db, key: session}]
      edit: [{cpu: 3ms}, {write: db, key: session}]
  db:
    type: store
    replicas: 2
    cores: 8
    read: {p50: 3ms, p99: 12ms}
    write: {p50: 5ms, p99: 20ms}     # on 8 cores, the primary can take over 1,000 writes/s
    replication: {mode: async, delay: 2ms, apply: 4ms}   # but a replica applies 250/s, in order
    read_from: replicas

slos:
  - members.read_your_writes_violations == 0
  - members.stale_read_ratio < 1%
  - members.p99 < 100ms

# The replicas fall over 5s behind, and members' edits wait in the log behind the import's.
variants:
  # Nothing is stale, but the primary carries every read and the replicas are idle.
  primary: {db.read_from: primary}
  # Only those who have just written read from the primary. It holds only while the pin outlasts
  # the lag, and other people's writes would still show late.
  pin-session: {db.read_from: {type: pin_after_write, for: 10s}}
  # Never misses a session's own write, however long the lag, but the reader waits that long.
  wait-for-version: {db.read_from: wait_for_version}
expect_to_fail: [base, wait-for-version]
