name: Slow node
description: One node in eight slows to a fifth of its speed. Does the balancer steer around it?
duration: 40s
runs: 3

clients:
  users: {to: edge, rate: 600/s, timeout: 2s}

components:
  edge:
    type: load_balancer
    to: app
    policy: round_robin
    health_check: {every: 2s}        # no help here: a slow node still answers its probes
  app:
    type: app
    nodes: 8
    cores: 2
    endpoints:
      view:
        - cpu: {p50: 9ms, p99: 25ms} # each node is 37% busy

events:
  - {at: 10s, slow: app/3, by: 5}    # a noisy neighbour, or a throttled CPU

slos:
  - availability >= 99.9%
  - p99 < 250ms
alerts:
  - p99 > 250ms for 5s

# Round robin keeps sending the slow node 75/s when it can do 40/s. Its queue grows without end,
# and one request in eight times out, although the fleet has capacity to spare.
variants:
  # Requests pile up on the slow node, so it is passed over.
  least-requests: {edge.policy: least_requests}
  # Nearly as good from a look at two nodes, and less prone to herding among several balancers.
  two-choices: {edge.policy: power_of_choices}
  # Fails too: half as much again on nodes, and the slow one still gets 50/s.
  more-nodes: {app.nodes: 12}
expect_to_fail: [base, more-nodes]
