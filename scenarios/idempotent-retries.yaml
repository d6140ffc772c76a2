name: Idempotent retries
description: A reply is lost and the client tries again. Is the customer charged twice?
duration: 30s
runs: 3

clients:
  customers:
    to: payments
    rate: 150/s
    keys: {count: 500}               # accounts
    timeout: 1s
    retry: {attempts: 5, backoff: equal_jitter, base: 200ms}

components:
  payments:
    type: app
    nodes: 2
    cores: 2
    network: {p50: 20ms, p99: 80ms}
    endpoints:
      charge:
        - cpu: {p50: 3ms, p99: 10ms}
        - write: ledger
  ledger:
    type: store
    cores: 4
    write: {p50: 4ms, p99: 15ms}

events:
  - {at: 10s, for: 10s, loss: payments, share: 3%}   # of the requests, and of the replies

slos:
  - duplicate_writes == 0
  - reordered_writes == 0
  - availability >= 99.9%

# A client cannot tell a lost request from a lost reply. After a lost reply its retry charges
# again, and overwrites whatever was written to the account in between.
variants:
  # No duplicates, but some charges fail, and half of those were made all the same.
  no-retries: {customers.retry: null}
  # The ledger logs each request's ID with its write, and answers a retry from the log.
  request-ids: {ledger.idempotency: {keep: 24h}}
  # The entry is gone by the time that the retry comes.
  short-log: {ledger.idempotency: {keep: 500ms}}
expect_to_fail: [base, no-retries, short-log]
