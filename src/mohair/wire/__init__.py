"""Hadoop's formats as bytes in and bytes out, for both ends of a connection.

- `frames` cuts the stream, `handshake` opens it, `login` and `digest` authenticate it, and `protection` signs or
  encrypts it. `calls` lists the methods, and `errors` their exceptions.
- `pb` has the messages of `protos/`, and `convert` turns them into `model`'s values and back. No core sees one.
  `fields` joins the most frequent from parts.
- `tokens` signs and checks tokens, `credentials` stores them, and `secret` makes one of the cluster secret.
  `keyed_hash` is their HMAC, and that of `protection`.
- `shuffle` is MapReduce's fetch, and `spark` is Spark's. `java` reads what Java writes in aggregated logs and trust
  stores.

Pure: it uses only `model`, and callers bring the sockets, the time and the random bytes.
"""
