name: Rate limiting
description: A script in a customer's office floods the API. Does the limiter protect everyone else?
duration: 60s
runs: 3

clients:
  public: {to: gateway, rate: 100/s, sessions: 2000, timeout: 1s}
  office:
    to: gateway
    rate: 10/s
    sessions: 50                     # each with an API key, all behind one NAT
    addresses: office-nat
    timeout: 1s
  script:
    to: gateway
    sessions: 1
    addresses: office-nat
    # Two seconds of flood, which straddle the end of every other window.
    rate: {bursts: {base: 0/s, peak: 600/s, at: 9s, for: 2s, every: 20s}}

components:
  gateway:
    type: load_balancer
    to: api
    rate_limit: {type: fixed_window, limit: 300, window: 10s, per: address}
  api:
    type: app
    nodes: 2
    cores: 4
    endpoints:
      query:
        - cpu: {p50: 8ms, p99: 40ms}

slos:
  - office.availability >= 99%
  - public.p99 < 200ms
  - script.served <= 330 during 5s..15s     # the promise was 300 in ten seconds

# The script spends the allowance of the whole office, whose staff get 429 until the window ends.
# It also gets two windows' worth within two seconds.
variants:
  # Spares the office, but the script still gets 600 through around each boundary.
  by-key: {gateway.rate_limit.per: api_key}
  # Never more than 300 in any ten seconds, at the price of remembering each call's time.
  sliding: {gateway.rate_limit: {type: sliding_window, limit: 300, window: 10s, per: api_key}}
  # The same average from two numbers for each key. A flood gets the burst, and then the rate.
  bucket: {gateway.rate_limit: {type: token_bucket, rate: 30/s, burst: 30, per: api_key}}
expect_to_fail: [base, by-key]
