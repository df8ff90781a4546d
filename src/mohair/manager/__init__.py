"""The ResourceManager: a pure `core` that decides, and around it all that uses the clock, the store and the network.

A call arrives at a service in `rpc`, past `security`, and becomes an event. `shell` gives that to the core with the
time, performs the effects, and returns the answer, which the service turns into a reply. Nothing else changes the core.

- `host` puts a manager together, with `ports` and `startup`. `daemon` is its process, and `ha` ties it to an election.
- `actions`, `queries`, `links` and `lifetimes` are what the services share with the web, which gets a `web_backend`.
- `launcher` starts masters, and `metrics` counts what has happened.
- `refresh` changes the queues, and `node_overrides` saves labels and drains.
- `crashes` stops a manager that finds a bug in itself, and `history_repair` mends what a stopped one left.
- `measurement_history` stores what containers really use.
- `conversion` makes hosted jobs of those that Mohair 0.1 left waiting.

Keys, tokens, nodes and node overrides are values in the store, and have its version. The audit log carries its own.
`tests/manager/test_formats.py` has a frozen sample of each.
"""
