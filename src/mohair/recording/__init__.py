"""Records a cluster, Hadoop's or Mohair's, by read-only calls, and reads a recording back.

`entries` is the format, and `directory` its files. `source` makes the calls, at a bounded rate, and `settings` picks
the scheduler's from what they give. `recorder` writes what has changed since the last poll. `cluster` and
`applications` add the entries up again, for a recorder that resumes, for `usage` and for the simulator.
"""
