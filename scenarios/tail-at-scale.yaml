name: The tail at scale
description: A search asks 40 index servers, each slow once in a hundred calls. How slow is a search?
duration: 20s
runs: 3

clients:
  users: {to: root, rate: 40/s}

components:
  root:
    type: app
    cores: 4
    endpoints:
      search:
        - name: gather
          parallel:
            - {name: ask, call: index, times: 40}
        - cpu: 2ms
  index:
    type: app
    nodes: 20                        # any of them can answer any call
    cores: 2
    endpoints:
      lookup:
        - cpu: {p50: 4ms, p99: 12ms}
        - wait: {uniform: [200ms, 600ms]}   # a hiccup, such as a read from a cold disk
          probability: 1%

slos:
  - p95 < 100ms
  - index.attempts_per_request < 1.1        # a remedy may add a tenth to the load

# A search waits for its slowest call, so 1 - 0.99^40 = 33% of searches meet a hiccup.
variants:
  # Fails too: the hiccups have nothing to do with load.
  more-nodes: {index.nodes: 40}
  # A second copy of the few calls that take over 20ms. It needs hiccups to be independent.
  hedge: {root.endpoints.search.gather.parallel.ask.hedge: {after: 20ms}}
  # Answers from the first 38 replies, so every result misses a twentieth of the index.
  partial: {root.endpoints.search.gather.wait_for: 38}
expect_to_fail: [base, more-nodes]
