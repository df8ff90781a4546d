"""`spark_shuffle`: serves the blocks that Spark's executors have written, even once those have gone.

Spark expects one port on each machine, so the nodes of a process share one `server`. That has the connections, and the
`service` decides what each may have. `files` reads it, with no more than the application's own rights.
"""
