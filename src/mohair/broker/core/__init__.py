"""The broker's decisions. `engine.step` takes the time and one of `inputs`, and returns an answer and `effects`.

Nothing here has a socket, a clock or randomness of its own.

A reservation has parts, each on one node. A part is made of containers: `chunks` says which, and `supply` finds
them in the cache or orders them from the cluster. `statuses` follows what becomes of them. `admission` lets
reservations in after `checks`, `deadlock` and `stalls` free those that block one another, and `clients` and
`queues` keep the owners and the masters.

The records are in `state`, whose `indexes` are recomputed by `validate`. Clients see `records`, which `reports`
makes, and a connector speaks in the types of `cluster`.
"""
