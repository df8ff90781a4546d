"""Runs the instances of a job inside one container.

    What it is given      `setup`
    What it does          `batches` runs each rank in turn, and reports
    For each instance     `environment`, `directory` and `logs`; `own_command` is its `mohair`
    A disk that fills     `instance_disk` ends the instance that is to blame, by the rules of `disk_reserve`.
                          `sandbox_files` has what it wrote in a sandbox's HOME and /tmp
    Processes             `runtime` starts one, and `children` sees it and all its descendants to their end.
                          `rusage` has what they used
    Getting in            `tunnels` starts commands beside an instance and connects to it; each has a `tunnel`

A node's supervisor forks the process that uses it. On Hadoop it is shipped in the bundle, so it imports nothing
compiled, and uses only as much of msgspec as `jobs.plain_msgspec` imitates.
"""
