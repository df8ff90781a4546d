"""The manager's live shell.

`shell` owns the core, gives it the time and carries out its effects. The services turn Hadoop's
calls into events, each on its own port. `lookup` and `actions` are what they share with the web
routes, and `tally` counts for the metrics. `startup` loads what the last manager left. `security` puts
`delegation`, `rights`, `guard`, `keys` and `audit` round the ports.
"""
