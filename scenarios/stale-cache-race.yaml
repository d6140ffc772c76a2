name: The stale refill race
description: Every write invalidates the cache. Why do shoppers still see old prices?
duration: 30s
warmup: 2s
runs: 5

keys:
  prices: {count: 500, zipf: 0.9}

clients:
  shoppers: {to: cache.read, rate: 800/s, keys: prices}
  repricer: {to: cache.write, rate: 80/s, keys: prices}

components:
  cache:
    type: cache
    to: db
    capacity: 1000
    ttl: 10m
    preload: true
    lookup: 0.2ms
  db:
    type: store
    cores: 4
    read: {exponential: 2ms}
    write: {exponential: 3ms}
    network: {p50: 2ms, p99: 100ms}  # a long tail: now and then a reply is overtaken

slos:
  - stale_read_ratio < 0.01%
  - p99 < 250ms

# A miss reads the old price, and its reply is held up. A write commits and invalidates. Then the
# reply arrives and is cached, where it stays until the next write or the end of its TTL.
variants:
  # Bounds how long a price stays stale, at twice the load on the store. The race remains.
  short-ttl: {cache.ttl: 1s}
  # Fewer fetches are under way, but the one that is left can still lose the race.
  coalesce: {cache.coalesce: true}
  # A write voids the miss's lease, so the late reply is not cached. Misses wait for each other,
  # and a lease is no help against an old value from a lagging replica.
  leases: {cache.leases: true}
expect_to_fail: [base, short-ttl, coalesce]
