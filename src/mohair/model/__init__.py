"""The values that every other package speaks in. They are frozen, and decide nothing.

    Everywhere              `ids`, `resources`, `units`, `errors`, `queue_names`, `text`
    To and from a cluster   `requests`, `constraints` and `filters` go in; `records` and `capabilities` come out
    Between its daemons     `tracking`
    Saved by the manager    `saved`, `node_overrides`
    Read from files         `settings`, `queues` and `protection`. `declarations` says how to add a setting

It imports no other package of Mohair's, and has no I/O or clock. A job's managed master ships with it, so it may use
only as much of msgspec as `jobs.plain_msgspec` imitates.
"""
