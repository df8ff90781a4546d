"""Jobs of many roles and instances, on any YARN, through `client` alone.

What is wanted:  `spec` is the job, checked by `fields`. `spec_files` and `skein` read one from a file.
Sending it:      `prepare` turns it into launches, with `launch` and `environments`. `submit` makes a `plan` of
                 those, and ships the `bundle` if the master is to run on another machine.
Its master:      `master` runs inside `mohair run` or, as `managed`, in a container. `tally` makes its
                 decisions, as `orders`, and is pure. `desk` answers its owner, and `journal` is for its successor.
Reaching it:     `control` is the connection to the desk and `keys` guards it. `remote` finds it,
                 and `handle` is the public face.
"""
