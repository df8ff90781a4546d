"""Jobs of many roles and instances, on any YARN. They know a cluster only through `client`.

What is wanted:  `spec` is the job, checked by `fields`. `spec_files` and `skein` read one from a file.
Sending it:      `prepare` turns it into launches, with `launch`, `environments` and `packing`. `submit` makes a
                 `plan` of those, and ships the `bundle` if the master is to run on another machine.
Its master:      `master` runs inside `mohair run` or, as `managed`, in a container. `desk` answers its owner, and
                 `journal` is for its successor.
Its decisions:   `tally` gives the master its `orders`, with `roster`, `grants`, `gang` and `failures`. All are pure.
Reaching it:     `control` is the connection to the desk and `keys` guards it. `remote` finds it, `output` follows
                 what its instances write, and `handle` is the public face.

A shipped master has only the standard library, protobuf in plain Python, and `plain_msgspec`.
"""
