"""The local cluster: a manager and its nodes in one process, which a command starts when it needs one.

- `daemon` is that process. It puts the two together, and has the signals, the locks, and leaving when idle.
  `inheritance` rids it of the niceness, limits and CPUs of the command that started it, if it can.
  `closing` keeps other users out where the system cannot tell who is connecting.
- `control` starts and stops that process from outside, and `finding` chooses between it and a configured cluster.
  Every command needs these two, so they import little.
- `temporary` starts one for a test, in a directory of its own.
- `connecting` is `mohair.connect`.
"""
