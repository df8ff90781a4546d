"""Sockets and asyncio, as client and as server.

- RPC: `server` and `client` are `wire`'s two ends. `failover` finds the active one among several servers, `pool`
  bounds a master's connections to nodes, and `session` holds one caller's connections to a cluster.
- HTTP as a client: `http_client` is the one client, on the bytes of `http_codec`. `hadoop_web` adds SPNEGO to it.
- HTTP as a server: `http_server` serves an ASGI application, within the limits of `http_connections` and behind the
  checks of `http_middleware`.
- Ports: `listening` opens one, and `listener_policy` says whom it admits. `limits` says how much, and
  cuts off the heaviest client first. `addresses` finds the name by which other machines reach this one.
- `backoff`, `tasks`, `threads` and `timing` are helpers for all who run on the event loop, and `blocking` derives
  a blocking class from one for asyncio.
"""
