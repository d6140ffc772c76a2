name: URL shortener
description: Are redirects quick, and can links be made while the ID counter is down?
duration: 8s
warmup: 2s
runs: 3

clients:
  visitors: {to: web, rate: 300/s, keys: {count: 2000, zipf: 1.1}, timeout: 1s}   # some get 404
  authors: {to: api, rate: 60/s, sessions: 500, timeout: 1s}
  spammer: {to: api, rate: 40/s, api_keys: spam}

components:                          # the code is in sim/case_studies/shortener.py
  web:
    type: app
    nodes: 2
    endpoints:
      redirect:
        - cpu: {p50: 0.3ms, p99: 1ms}
        - {handler: shortener.redirect, links: cache, clicks: counter}
  api:
    type: app
    nodes: 2
    rate_limit: {rate: 1/s, burst: 5, per: api_key}
    endpoints:
      create: {handler: shortener.create, links: cache, ids: ids, existing: 1000, block: 1}
  counter:
    type: app
    endpoints: {count: {handler: shortener.count, stats: stats}}
  cache: {type: cache, to: db, capacity: 500, lookup: 0.3ms}
  db: {type: store, shards: 3, sharding: consistent_hash, cores: 2, read: 1ms, write: 3ms}
  ids: {type: store, write: 2ms}
  stats: {type: store, cores: 4, write: {p50: 5ms, p99: 30ms}}

events:
  - {at: 5s, for: 1s, crash: ids}

slos:
  - visitors.p99 < 10ms
  - authors.availability >= 99%
  - wrong_links == 0                 # no code ever stands for two URLs
  - uncounted_clicks == 0            # a cache hit is a click too

variants:
  # Each node takes a thousand IDs at a time, and so seldom needs the counter.
  id-ranges: {api.endpoints.create.block: 1000}
  # And a redirect no longer waits for its click to be counted.
  ranges-and-queue:
    api.endpoints.create.block: 1000
    clicks: {type: queue, to: counter, consumers: 4, network: 0.3ms}
    web.endpoints.redirect.clicks: clicks
expect_to_fail: [base, id-ranges]
