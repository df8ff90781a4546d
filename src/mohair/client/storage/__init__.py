"""The file systems that a cluster's nodes can read. `base` says what is needed of one, and `opening` picks it."""
