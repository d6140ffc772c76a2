name: Flash crowd
description: A mention on television brings five times the traffic. Is the autoscaler quick enough?
duration: 5m
runs: 3

clients:
  visitors:
    to: edge
    rate: {ramp: {60s: 12/s, 70s: 60/s}}
    timeout: 3s

components:
  edge: {type: load_balancer, to: app, policy: least_requests}
  app:
    type: app
    nodes: 2
    cores: 2
    cost: 0.09/h
    boot: 45s
    autoscale: {target: 50%, min: 2, max: 20}   # Kubernetes' rules: it looks every 15s
    endpoints:
      page:
        - cpu: {p50: 130ms, p99: 400ms}         # a node renders about 14 pages a second

slos:
  - availability >= 99%
  - p95 < 1s during 4m..5m                      # once the dust has settled
alerts:
  - availability < 95% for 10s

# Utilisation cannot read above 100%, so the autoscaler asks for only twice the nodes, and waits
# out their boot before it asks again. Meanwhile the queues fill with pages that nobody awaits.
variants:
  # Fails too, but serves what it has capacity for, and has no backlog to work off afterwards.
  shed-load: {app.queue.limit: 20}
  # Fails too: a far shorter outage, but the crowd is still quicker than the first look.
  fast-boot: {app.boot: 10s}
  # Only capacity that is already there meets a crowd that arrives in ten seconds.
  headroom: {app.nodes: 6, app.autoscale.min: 6}
expect_to_fail: [base, shed-load, fast-boot]
