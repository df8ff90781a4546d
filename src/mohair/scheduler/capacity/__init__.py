"""The Capacity scheduler: guarantees and maximums down a tree of queues."""
