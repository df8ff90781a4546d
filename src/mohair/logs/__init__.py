"""Containers' output, on Mohair and on Hadoop.

Mohair's nodes serve it over RPC, and keep it. Hadoop's serve it on their web ports (`web_node`) until the
application ends, and then most move it to a file system (`gathered`). `reader` hides that for one container,
and `following` finds an application's containers.
"""
