name: Inventory
description: A sale draws a crowd to a few products. Does the shop sell more than it has?
duration: 5s
runs: 3

clients:
  shoppers:
    to: shop
    rate: 200/s
    mix: {order: 55%, pay: 44%, reprice: 1%}
    keys: {count: 200, zipf: 1.3}    # products
    timeout: 500ms
  sweeper: {to: shop.expire, users: 1, think: 1s, timeout: 2s}

components:
  shop:
    type: app
    nodes: 2
    endpoints:                       # the code is in sim/case_studies/inventory.py
      order:
        handler: inventory.order
        db: db
        method: read_then_write
        products: 200
        stock: 40                    # of each
        hold: 2s                     # an unpaid cart then goes back on the shelf
      pay: {handler: inventory.pay, db: db}
      expire: {handler: inventory.expire, db: db}
      reprice: {handler: inventory.reprice, db: db}
  db:
    type: store
    cores: 8
    network: {p50: 0.5ms, p99: 2ms}
    read: {p50: 0.5ms, p99: 2ms}
    write: {p50: 2ms, p99: 6ms}
    per_row: 2us

slos:
  - oversold == 0
  - shoppers.p99 < 200ms

variants:
  # Each line is decremented in one transaction, and the store refuses stock below zero.
  transaction: {shop.endpoints.order.method: transaction}
  # Nearly every order now waits for one row's lock. More cores or nodes would not help.
  hot-product:
    shop.endpoints.order.method: transaction
    shop.endpoints.order.stock: 10_000
    shoppers.keys.zipf: 5
expect_to_fail: [base, hot-product]
