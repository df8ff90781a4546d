"""`wire` on asyncio: an RPC server and client, an HTTP server, and who may connect."""
