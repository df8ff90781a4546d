"""The local cluster: a manager and its nodes in one process, with a state directory.

`home` is that directory and its locks, `control` starts and stops the process from outside, `daemon` is
the process, and `assembly` puts its parts together. The first two import little, as every command needs them.
"""
