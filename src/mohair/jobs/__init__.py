"""Running a command as a job of many instances, on any YARN, through `client` alone.

`spec` says what is wanted and `submit` sends it. `master` is the one application master, which runs
inside `mohair run` or, through `__main__`, in a container. `tally` makes its decisions and is pure.
"""
