"""The manager's live shell. It may use the clock, the store and the network, and changes the core only by `step`.

A call arrives at one of four services, each on its own port: for clients, masters, nodes (`tracker_service`) and
operators (`admin_service`). The service turns it into an event. `shell` gives that to the core with the time, carries
out the effects, and returns the answer, which the service turns into a reply.

- `actions`, `lookup` and `links` are what the services share with the web routes. `tally` counts for the metrics.
- `launching` starts masters. `startup` and `aftermath` take over what the last manager left.
- `security` puts `guard`, `rights`, `delegation`, `keys` and `audit` round the ports.
- The three `staging_` modules keep the files that clients ship.

Keys, tokens, nodes and the roster are facts in the store, and have its version. The audit log and the staging tree
carry their own. `tests/server/test_formats.py` has a frozen sample of each.
"""
