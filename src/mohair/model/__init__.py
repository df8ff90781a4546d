"""The values that every other package speaks in. They are frozen, and decide nothing.

    Everywhere              `ids`, `resources`, `units`, `errors`
    To and from a cluster   `requests`, `constraints` and `filters` go in, and `records` come out
    Between its daemons     `tracking`
    Kept by the manager     `saved`, `roster`
    Read from files         `settings`, `queues`, `protection`

It imports no other package of Mohair's, and has no I/O or clock. A job's managed master ships with it, so it may use
only as much of msgspec as `jobs.plain_msgspec` imitates.
"""
