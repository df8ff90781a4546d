"""The methods of `engine.Scheduler`, by job. Each class extends the one before, and `Scheduler` the last.

base          The components, the time, and the queues' limits.
nodes         Nodes and labels.
containers    Asks and containers.
applications  Applications in their queues.
questions     What is only read.
"""
