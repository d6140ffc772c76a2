name: Conditional GET
description: Apps poll a 110kB JSON feed through a 100Mbit/s link. Do ETags or gzip get it through?
duration: 30s
warmup: 10s                          # the devices start with no copy
runs: 3

keys:
  feeds: {count: 3}

clients:
  users: {to: devices, rate: 120/s, sessions: 60, keys: feeds, timeout: 5s}
  editors: {to: api.edit, rate: 1/s, arrivals: even, keys: feeds}

components:
  devices:                           # stands for all the phones, each with its last copy
    type: app
    endpoints:
      refresh: {handler: feed_refresh, api: api.get}
  api:
    type: app
    network: 15ms
    bandwidth: 100Mbit/s             # replies that overlap share it
    endpoints:
      get: {handler: feed_get, db: db, items: 800, rendering: {p50: 5ms, p99: 9ms}}
      edit: {handler: feed_edit, db: db}
  db: {type: store, read: 0.3ms, write: 2ms}

slos:
  - users.p99 < 150ms
  - api.egress < 20Mbit/s            # the budget for traffic

# The code is in sim/case_studies/conditional_get.py. Sizes come from real JSON and real gzip.
# Whole feeds need more than the link has, so each transfer slows all the others.
variants:
  # Fails: the link is relieved, but compressing every reply overloads the one core.
  gzip: {api.endpoints.get.gzip_speed: 30MB/s}
  # Quick, as a 304 needs no rendering and no body. Changed feeds still break the budget.
  etag: {api.endpoints.get.etags: true}
  # Only changed feeds are compressed, which the core can afford.
  etag-and-gzip:
    api.endpoints.get.etags: true
    api.endpoints.get.gzip_speed: 30MB/s
expect_to_fail: [base, gzip, etag]
