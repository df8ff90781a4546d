"""`mohair tune`: searches for the fewest changes to a queue file, or the fewest nodes, that meet some goals.

`goals` reads the goals and judges a replay by them. `capacity` and `fair` list the `adjustments` that may help, and
`search` decides which to try. Those are pure. `rewriting` puts changes into a file's text, `replays` runs the simulator
on every core, `tuning` joins them all, and `report` presents the answer.
"""
