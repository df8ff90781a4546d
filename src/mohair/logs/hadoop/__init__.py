"""Containers' output on Hadoop, whose nodes serve it over HTTP until the application ends, and then aggregate it.

`node_web` calls a node's web port. `aggregated` finds and reads the aggregated files, whose `formats` are two.
`reader` offers both to the log follower, and `application` finds all of an application's containers.
"""
