"""`wire` on asyncio: an RPC server and client, and an HTTP server.

`door` says whom a port admits. `limits` and `crowd` say how much, and cut off the heaviest client first.
"""
