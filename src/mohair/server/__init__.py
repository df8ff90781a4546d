"""The manager's live shell.

`shell` owns the core, gives it the time and carries out its effects. The three services turn Hadoop's
calls into events, each on its own port. `lookup` and `actions` are what they share with the web
routes, and `tally` counts for the metrics.
"""
