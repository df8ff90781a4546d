"""Containers' output, on Mohair and on Hadoop.

On a node:       `files` keeps the logs on disk by their `layout`, and `service` serves them over RPC.
For web pages:   `sources` lists and reads one container's files, on this machine or on another node.
For clients:     `follower` follows one container's output, and `application` uses it for all of an application's.
                 On the local cluster they take a backlog from their `own_disk`.
For jobs:        `index` cuts a container's output into its instances', and `instances` selects among those.
                 `selected` reads only what is wanted, in the order that `sorting` gives.
Hadoop's ways:   `hadoop` reads from its nodes' web ports, and reads and writes the files in which logs are aggregated.
"""
