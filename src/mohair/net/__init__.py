"""`wire` on asyncio: an RPC server, an RPC client, and who may connect."""
