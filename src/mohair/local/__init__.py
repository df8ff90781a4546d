"""The processes: `mohair manager`, `mohair node`, and the local cluster, which is both in one.

It owns the event loop, signals, ports and the state directory, and decides nothing about jobs.

`manager` puts a manager together for each of its terms, `worker` the nodes, and `assembly` the two for the local
cluster. Each process has its `daemon` module, and `standby` ties terms to an election.

`home` is a state directory and its locks, and `control` starts and stops the local cluster from outside. Those two
import little, as every command needs them.
"""
