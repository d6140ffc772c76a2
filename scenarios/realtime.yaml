name: Realtime updates
description: How should browsers follow a chat, and what happens when its server restarts?
duration: 40s
warmup: 5s                           # tabs are being opened
drain: 25s
runs: 3
clients:
  tabs: {to: browsers.tab, users: 120, think: 3s}   # the pause between polls
  posters: {to: chat.post, rate: 6/s, keys: {count: 12}}

components:
  browsers:                          # stands for all the tabs, each with its cursor
    type: app
    network: 20ms
    endpoints:
      tab: {handler: chat_tab, server: chat.poll, rooms: 12, opened: {uniform: [0s, 3s]},
            reconnect: 3s}
      receive: {handler: chat_receive}
  chat:
    type: app
    network: 20ms
    endpoints:
      post: {handler: chat_post, db: db}
      poll: [cpu: 2ms, {handler: chat_follow, db: db}]
      hold: [cpu: 2ms, {handler: chat_follow, db: db, hold: 20s}]
      stream: [cpu: 2ms, {handler: chat_follow, db: db, hold: 20s, push: browsers.receive}]
  db: {type: store, read: 1ms, write: 2ms, per_row: 2us}

events:
  - {at: 20s, for: 2s, crash: chat}
slos:
  - delivery_p99 < 250ms during 5s..16s             # from posting to the screen
  - chat.offered < 330 during 5s..16s               # requests: about 30 a second
  - missed == 0
  - chat.offered < 80 in every 1s during 20s..40s   # the wave of reconnections

# The code is in sim/case_studies/realtime.py. The metric `connections` is how many the server holds.
variants:
  # Prompt, but each message costs a request from every tab in its room.
  long-polling: {tabs.think: null, browsers.endpoints.tab.server: chat.hold}
  # A bare socket has no cursor, so what is posted while a tab reconnects is gone.
  websocket: {tabs.think: null, browsers.endpoints.tab.server: chat.stream,
              browsers.endpoints.tab.resume: false}
  # Server-sent events resume from Last-Event-ID, but every tab comes back after the same 3s.
  sse: {tabs.think: null, browsers.endpoints.tab.server: chat.stream}
  # A cursor and a random wait mend either kind of stream.
  resume-and-jitter: {tabs.think: null, browsers.endpoints.tab.server: chat.stream,
                      browsers.endpoints.tab.reconnect: {uniform: [2s, 8s]}}
expect_to_fail: [base, long-polling, websocket, sse]
