name: Thundering herd
description: A cache was warmed in one go. What happens when all its entries expire together?
duration: 40s
warmup: 10s
runs: 5

clients:
  shoppers:
    to: app
    rate: 1000/s
    keys: {count: 300, zipf: 1.2}    # category pages: a few get most of the views
    timeout: 1s

components:
  app:
    type: app
    nodes: 2
    cores: 4
    endpoints:
      view:
        - cpu: {p50: 2ms, p99: 8ms}
        - read: cache
  cache:
    type: cache
    to: db
    capacity: 1000                   # everything fits, so only expiry causes misses
    ttl: 20s
    preload: true                    # a deploy script set every key at time 0
    lookup: 0.3ms
  db:
    type: store
    cores: 8
    read: {p50: 60ms, p99: 150ms}    # a heavy query: about 120/s at most, against 1,000 views/s

slos:
  - availability >= 99.9%
  - p99 < 750ms in every 5s

# At 20s every read misses, and goes on missing until its key's first query is back. Most of the
# queue is duplicate queries for the popular keys, and all the other keys wait behind them.
variants:
  # Spreads the expiries over 10s to 30s. A popular key still sends a burst of duplicates when
  # its turn comes, and after a flush or a cold start jitter is no help at all.
  jitter: {cache.ttl_jitter: 50%}
  # One query for each key, however many wait for it. All keys still expire together, so a
  # smaller spike stays, and it grows with the number of keys.
  coalesce: {cache.coalesce: true}
  # Serves the expired page while one query renews it. Nobody waits, but the store gets the same
  # burst as under coalesce, pages are older than their TTL, and an empty cache has none to serve.
  serve-stale: {cache.stale_while_revalidate: 30s}
expect_to_fail: [base]
