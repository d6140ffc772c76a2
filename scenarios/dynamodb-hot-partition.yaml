name: DynamoDB hot partition
description: A table with capacity to spare throttles its writes. Would buying more help?
duration: 15s
warmup: 3s
runs: 3

keys:
  tenants: {count: 2000}

clients:
  devices:
    to: readings.write
    rate: 600/s
    keys: tenants                    # the partition key is the tenant, and the sort key the time

components:
  readings:
    type: table
    write_units: 12_000              # on 12 partitions; the load needs 2,400
    item_size: 4KiB                  # 4 units for each write
    write: {p50: 5ms, p99: 15ms}

events:
  - {at: 3s, hot_key: devices, share: 60%}   # one tenant brings its whole fleet online

slos:
  - availability >= 99.9%
  - p99 < 50ms

# That tenant needs 1,440 units a second, and no partition takes more than 1,000. Neither burst
# nor adaptive capacity can lift that ceiling.
variants:
  more-capacity: {readings.write_units: 40_000}
  # A suffix from 0 to 9 on the partition key. Reading the tenant's data then takes ten queries.
  write-sharding: {readings.salt: {ways: 10}}
  # Compressed to one unit a write, it fits until the tenant has nearly tripled.
  smaller-items: {readings.item_size: 1KiB}
expect_to_fail: [base, more-capacity]
