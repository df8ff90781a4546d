"""The policies, each of which supplies an order and limits: `base` is the interface, and `fifo` also the default."""
