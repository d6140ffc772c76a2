name: Bulk load
description: Each file is loaded by 30 tasks that fail now and then. Does each row arrive once?
duration: 60s
runs: 3

clients:
  scheduler: {to: coordinator, rate: 12/m, arrivals: even}

components:                          # the code is in sim/case_studies/bulk_load.py
  coordinator:
    type: app
    endpoints:
      load: {handler: bulk_load.job, db: db, workers: workers, tasks: 30}
  workers:
    type: app
    nodes: 4
    cores: 4
    endpoints:
      task:
        handler: bulk_load.task
        db: db
        chunks: 4
        parse: {p50: 200ms, p99: 600ms}   # each chunk
        fails: 5%                         # at each chunk, so one job in 500 has no failure
  db: {type: store, cores: 8, read: 1ms, write: {p50: 20ms, p99: 60ms}, per_row: 2us}

events:
  - {at: 31s, for: 2s, crash: coordinator}

slos:
  - failed == 0
  - duplicate_chunks == 0
  - missing_chunks == 0

variants:
  # Every job ends, but a task that failed half way writes its first chunks again.
  blind-retry:
    coordinator.endpoints.load.workers.retry: {attempts: 8}
    scheduler.retry: {attempts: 5, backoff: constant, base: 3s}
  # A chunk always goes to the same keys, and a job that is run again skips its finished tasks.
  # The store still sees some chunks put twice (duplicate_writes), which now does no harm.
  idempotent:
    coordinator.endpoints.load.workers.retry: {attempts: 8}
    scheduler.retry: {attempts: 5, backoff: constant, base: 3s}
    workers.endpoints.task.idempotent: true
    coordinator.endpoints.load.resume: true
expect_to_fail: [base, blind-retry]
