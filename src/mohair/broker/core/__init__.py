"""The broker's decisions. `Core.step` takes the time and an input, and returns an answer and effects.

A reservation has parts, each on one node. A part is made of containers: `sizing` says which, and `supply`
finds them in the cache or asks the cluster. `statuses` follows what becomes of them. `admission` lets
reservations in, `deadlock` frees those that block one another, and `clients` and `queues` keep the owners
and the masters. Nothing here has a socket, a clock or randomness of its own.
"""
