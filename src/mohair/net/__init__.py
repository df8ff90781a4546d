"""Sockets and asyncio, with no knowledge of what the calls mean. It may use `wire`, `config` and `system`.

- `server` and `client` are `wire`'s two ends, and `failover` finds the active one among several servers.
- `http` serves an ASGI application, within the bounds of `http_guard` and `http_connections`.
- `listening` opens a port, and `door` says whom it admits. `limits` and `crowd` say how much, and cut off the
  heaviest client first.
- `tasks`, `threads` and `timing` are small aids for all who run on the event loop.
"""
