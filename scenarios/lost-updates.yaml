name: Lost updates
description: A hundred users add one to the same counter at the same moment. Does it reach 100?
duration: 90s
runs: 5

clients:
  users: {to: app, users: 100, requests: 1}

components:
  app:
    type: app
    endpoints:
      add:
        handler: counter.add         # the code is in sim/case_studies/counter.py
        db: db
        method: read_then_write
        retry: {attempts: 1000, backoff: none, base: 10ms, cap: 2s}   # after a conflict
  db:
    type: store
    network: {normal: {mean: 10ms, sd: 2ms}}

slos:
  - lost_updates == 0
  - write_calls <= 1200
  - p90 < 10s

variants:
  # Right, but each user holds the row for two round trips while the others wait.
  row-lock: {app.endpoints.add.method: lock}
  # The store does the addition: one call each, and no waiting.
  atomic: {app.endpoints.add.method: atomic}
  # Write only if the value is unchanged. This is the experiment of the AWS Architecture Blog's
  # "Exponential Backoff And Jitter": without jitter the losers come back together.
  no-backoff: {app.endpoints.add.method: optimistic}
  exponential:
    app.endpoints.add.method: optimistic
    app.endpoints.add.retry.backoff: exponential
  equal-jitter:
    app.endpoints.add.method: optimistic
    app.endpoints.add.retry.backoff: equal_jitter
  full-jitter:
    app.endpoints.add.method: optimistic
    app.endpoints.add.retry.backoff: full_jitter
  decorrelated-jitter:
    app.endpoints.add.method: optimistic
    app.endpoints.add.retry.backoff: decorrelated_jitter
    app.endpoints.add.retry.base: 5ms
expect_to_fail: [base, no-backoff, exponential]
