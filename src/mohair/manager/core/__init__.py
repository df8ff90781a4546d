"""The lives of applications, attempts, containers and nodes.

`core.Manager.step` takes the time and one of `events`, and returns the answer and a list of `effects`
for a shell to carry out. What comes of an effect (a save, a launch, a timer) returns as another event.
A refused call raises a `YarnError` and changes nothing.

- `state` holds the data, `lifecycles` the legal moves, and `alarms` the deadlines.
- `applications`, `changes`, `masters`, `nodes`, `containers`, `resizing` and `preemption` have the rules.
- `roster` has operators' labels and drains, and `recovery` takes over from an earlier manager.
- `reports` and `load` read the state without changing it.

Pure: it uses only `model` and `scheduler`, and has no I/O, clock or randomness.
"""
