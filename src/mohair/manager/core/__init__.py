"""The manager's core: the lives of applications, attempts, containers and nodes.

`engine.Manager.step` takes the time and one of `events`, and returns the answer and a list of `effects` for a shell
to perform. What comes of an effect (a save, a launch, a timer) returns as another event. A refused request raises a
`MohairError` and changes nothing. Any other exception is a bug, after which the state must not be used.

- `state` holds the data, `lifecycles` the legal moves, and `timers` the deadlines.
- `applications`, `changes`, `masters`, `nodes`, `containers`, `resizing`, `placement` and `preemption` have the rules.
- `jobs` hosts jobs' controllers, with `job_asks`, `job_nodes` and `job_saving`.
- `measurements` keeps what containers really use. `bare_workers` is a shortcut for the simulator.
- `node_admin` has operators' labels and drains, and `recovery` takes over from an earlier manager.
- `reports` and `views` read the state without changing it.
- `validate` checks the state's invariants, and `event_log` keeps the last events for the log of a crash.

Pure: it uses only `model`, `scheduler` and `controller`, and has no I/O, clock or randomness.
"""
