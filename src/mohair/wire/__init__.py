"""Hadoop RPC as bytes in and bytes out, for both ends of a connection.

`frames` cuts the stream, `handshake` and `digest` authenticate it, and `calls` lists the methods.
`tokens` and `credentials` sign, check and carry tokens. Protobuf stops at this border: `convert` turns
messages into `model`'s values and back.

Pure: callers bring the sockets, the time and the random bytes.
"""
