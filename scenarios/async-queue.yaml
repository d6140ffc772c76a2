name: Asynchronous work
description: Checkout renders an invoice before it replies. Would a queue carry it through a sale?
duration: 2m
runs: 3

clients:
  shoppers:
    to: shop
    rate: {spike: {base: 20/s, peak: 100/s, at: 20s, for: 20s}}
    timeout: 2s

components:
  shop:
    type: app
    nodes: 2
    cores: 2
    endpoints:
      checkout:
        - cpu: {p50: 8ms, p99: 30ms}
        - {name: invoice, call: invoices.render}
  jobs:                              # idle until a variant publishes to it
    type: queue
    to: invoices.render
    consumers: 2                     # on each node of invoices: one for each core
    visibility_timeout: 10s
    dead_letter: {after: 5}
    network: 1ms
  invoices:
    type: app
    nodes: 3
    cores: 2
    endpoints:
      render:
        - cpu: {p50: 90ms, p99: 250ms}      # 60/s at most

events:
  - {at: 30s, for: 5s, crash: invoices/0}

slos:
  - availability >= 99.9%
  - p99 < 500ms
  - jobs.max_age < 60s

# The sale brings 100/s to workers that can do 60/s, and every shopper waits in their queue.
variants:
  # Checkout only publishes. The work is not gone: about 900 invoices pile up, and the last are a
  # quarter of a minute late. What the crashed worker held is delivered again, so rendering an
  # invoice twice must do no harm.
  queued: {shop.endpoints.checkout.invoice.call: jobs.publish}
expect_to_fail: [base]
