"""Reads Hadoop's configuration files into `model`'s settings. It reads files and the environment, and writes none.

The files:     `xml` and `forms` parse them into `properties`, which remembers where each value came from and which
               were asked for. A refusal names the file and line, and a key that nobody asked for gets a warning.
For clients:   `discovery` finds a cluster, and `security` and `storage` say how to use it.
For servers:   `site`, with `site_node`, `access`, `standby` and `host_lists`.
For queues:    `queue_files` finds them and `queues` reads them. `site_figures` is for `mohair queues check`.
"""
