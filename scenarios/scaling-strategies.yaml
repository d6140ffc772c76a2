name: Scaling strategies
description: A catalogue has outgrown its database. Which way of scaling works, and at what cost?
duration: 30s
warmup: 5s
runs: 3

clients:
  shoppers:
    to: edge
    rate: 600/s
    mix: {view: 90%, edit: 10%}
    keys: {count: 20_000, zipf: 0.9}
    timeout: 1s

components:
  edge: {type: load_balancer, to: app}
  app:
    type: app
    nodes: 2
    cores: 2
    cost: 0.09/h
    endpoints:
      view: [{cpu: {p50: 2ms, p99: 8ms}}, {name: load, read: db}]
      edit: [{cpu: {p50: 3ms, p99: 10ms}}, {name: save, write: db}]
  db:
    type: store
    cores: 4                         # the load needs 4.6
    cost: 0.35/h
    read: {exponential: 7ms}
    write: {exponential: 14ms}

slos:
  - availability >= 99.9%
  - p99 < 150ms

variants:
  # Fails too: the app was never the bottleneck.
  scale-out: {app.nodes: 6}
  # Changes nothing else about the system, for as long as there is a bigger machine.
  scale-up: {db.cores: 8, db.cost: 0.70/h}
  # The cheapest, but the database still cannot carry the load if the cache is lost.
  cache:
    cache: {type: cache, to: db, capacity: 5000, preload: true, lookup: 0.3ms, cost: 0.07/h}
    app.endpoints.view.load.read: cache
    app.endpoints.edit.save.write: cache
  # Spreads reads only: every replica applies every write, late. See stale_read_ratio.
  replicas: {db.replicas: 2, db.read_from: replicas, db.replication: {delay: 20ms, apply: 4ms}}
  # Spreads writes too, but queries across keys get harder, and a hot key stays on one shard.
  shards: {db.shards: 2}
expect_to_fail: [base, scale-out]
