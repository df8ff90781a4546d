"""Hadoop RPC as bytes in and bytes out, for both ends of a connection.

`frames` cuts the stream, `handshake` opens it, `login` and `digest` authenticate it, `protection` signs or
encrypts it, and `calls` lists the methods. `logfiles` reads the files that Hadoop gathers logs in.
`tokens` and `credentials` sign, check and carry tokens. Protobuf stops at this border: `convert` turns
messages into `model`'s values and back.

Pure: callers bring the sockets, the time and the random bytes.
"""
