"""The policies, each of which supplies an order and limits, as `policy` defines. `fifo` is also the default."""
