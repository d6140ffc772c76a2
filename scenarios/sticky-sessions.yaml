name: Sticky sessions
description: Sessions live in the memory of the app nodes. What do users see when a node dies?
duration: 50s
warmup: 20s                          # by now everyone has signed in
runs: 3

clients:
  users: {to: edge, rate: 300/s, sessions: 500, timeout: 2s}

components:
  edge:
    type: load_balancer
    to: app
    policy: sticky
    health_check: {every: 500ms}
    retry: {attempts: 3, base: 500ms}       # outlasts the health check, so that nothing fails
  app:
    type: app
    nodes: 4
    cores: 2
    endpoints:
      page:
        - {read: sessions, key: session}
        - cpu: {p50: 6ms, p99: 25ms}
  sessions:
    type: cache
    local: true                      # one in each app node, and gone with it
    capacity: 10_000
    to: login.sign_in                # a user without a session must sign in again
  login:
    type: app
    cores: 16
    endpoints:
      sign_in:
        - cpu: {p50: 80ms, p99: 150ms}      # a password hash

events:
  - {at: 30s, crash: app/1}

slos:
  - availability >= 99.9%
  - login.offered <= 5                      # nobody is signed out

# A quarter of the users move to nodes that do not know them, and all sign in again.
variants:
  # Any node can serve any user. The price is a network hop on every request, and a session
  # store whose own loss would sign everybody out.
  stateless: {sessions.local: false, sessions.network: 0.3ms, edge.policy: round_robin}
expect_to_fail: [base]
