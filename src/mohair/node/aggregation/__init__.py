"""Log aggregation: a node copies each ended application's logs into one file, where Hadoop's tools look for it.

`aggregator` decides when, and tries until it succeeds. `pending` has what is yet to be copied on the disk, for the next
agent. `upload` writes the file, and for HDFS is a process of its own, which has the application's tokens.
"""
