name: Single-table design
description: A page shows a customer and ten orders. One query on an item collection, or eleven gets?
duration: 20s
runs: 3

clients:
  customers:
    to: app
    rate: 100/s
    keys: {count: 100_000}

components:
  app:
    type: app
    cores: 2
    endpoints:
      account:
        - cpu: 2ms
        - read: shop                 # the customer, which lists the orders' IDs
        - {read: shop, times: 10}    # then each order in turn
  shop:
    type: table
    read_units: 1000
    item_size: 600B
    network: {exponential: 0.5ms}
    read: {p50: 4ms, p99: 15ms}
    queries:
      # The customer and the orders share a partition key, and differ in their sort keys.
      collection: {items: 11, read: {p50: 5ms, p99: 18ms}}

slos:
  - p99 < 50ms
  - shop.read_units < 200/s

# Eleven round trips, and each small item is rounded up to 4 KiB: 5.5 units for a page.
variants:
  # Two round trips, the second as slow as the slowest of ten. The bill stays the same.
  parallel-gets:
    app.endpoints.account: [{cpu: 2ms}, {read: shop}, {parallel: [{read: shop, times: 10}]}]
  # One round trip, and only the total of 6.6 kB is rounded up: 1 unit. The layout serves this
  # page alone, and another way into the same orders needs an index.
  one-query:
    app.endpoints.account: [{cpu: 2ms}, {call: shop.collection}]
expect_to_fail: [base, parallel-gets]
