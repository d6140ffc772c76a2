name: Bookmarks
description: What does a small service need? A unique index and a cursor, but no second node.
duration: 20s
runs: 3

clients:
  readers: {to: app.list, rate: 20/s, keys: {count: 10}}   # users
  savers: {to: app.save, rate: 9/s, keys: {count: 10}}
  double_clickers:
    to: app.save
    rate: 1/s
    keys: {count: 10}
    hedge: {after: 50ms}             # the form is sent again before the answer is back

components:
  app:
    type: app
    network: {p50: 30ms, p99: 50ms}
    cost: 0.04/h
    endpoints:                       # the code is in sim/case_studies/bookmarks.py
      save:
        - cpu: {p50: 2ms, p99: 8ms}
        - {handler: bookmarks.save, db: db, unique: false, users: 10, saved: 400}
      list:
        - cpu: {p50: 3ms, p99: 10ms}
        - {handler: bookmarks.list, db: db, pages: 20, by: offset}
  db:
    type: store
    cores: 2
    read: {p50: 0.3ms, p99: 1ms}
    write: {p50: 1ms, p99: 3ms}
    per_row: 20us
    cost: 0.07/h

slos:
  - duplicate_bookmarks == 0
  - db.p99 < 5ms
  - p99 < 200ms

variants:
  # (user, URL) is unique, so the second submission changes nothing.
  unique: {app.endpoints.save.unique: true}
  # OFFSET reads every row before its page. A cursor goes straight there.
  unique-keyset: {app.endpoints.save.unique: true, app.endpoints.list.by: keyset}
  # Costs more, and is no quicker: the one node was 10% busy.
  three-nodes: {app.endpoints.save.unique: true, app.endpoints.list.by: keyset, app.nodes: 3}
expect_to_fail: [base, unique]
