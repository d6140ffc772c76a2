name: Data growth
description: The table grows a hundredfold while the traffic stays the same. Which pages slow down?
duration: 60s
runs: 3

clients:
  users:
    to: app
    rate: 100/s
    mix: {profile: 60%, orders: 20%, login: 20%}
    keys: {count: 10_000}

components:
  app:
    type: app
    cores: 2
    endpoints:
      profile: [{cpu: 1ms}, {read: db}]
      orders: [{cpu: 2ms}, {call: db.order_page}]
      login: [{cpu: 1ms}, {call: db.by_email}]
  db:
    type: store
    cores: 16
    rows: 20_000
    read: {p50: 0.5ms, p99: 2ms}
    per_row: 0.15us                  # in memory, about 7 million rows a second on one core
    queries:
      by_email: {access: scan}       # nobody added an index, and at launch nobody noticed
      order_page: {access: keyset, returns: 20}

events:                              # three years in a minute
  - {at: 20s, set: {db.rows: 200_000}}
  - {at: 40s, set: {db.rows: 2_000_000}}

slos:
  - users.login.p95 < 50ms in every 20s
  - users.profile.p95 < 20ms in every 20s
  - users.orders.p95 < 20ms in every 20s

# The scan takes 3ms, then 30ms, then 300ms. Look-ups by key and by index stay as they were, for
# as long as the scans leave them a core.
variants:
  # Twenty-one steps down a tree. It would make writes dearer, but this file has none.
  index: {db.queries.by_email.access: index, db.indexes: 1}
  # An email does not name a shard, so all four scan their quarter. That buys a factor of four,
  # for four times the machines.
  shards: {db.shards: 4, db.queries.by_email.scatter: true}
expect_to_fail: [base, shards]
