"""Drives a scheduler directly, with no manager around it."""

from itertools import count

from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Submission
from mohair.model.resources import Resource
from mohair.scheduler.engine import Scheduler


class Cluster:
    """Nodes `n0`, `n1`, ... of 8 GiB and 8 vcores, each in a rack of its own."""

    def __init__(self, settings, nodes=1):
        self.scheduler, self._numbers = Scheduler(settings), count(1)
        for number in range(nodes):
            self.scheduler.add_node(NodeId(f"n{number}", 1), f"/r{number}", Resource(8192, 8))

    def admit(self, queue="default", user="ann", **submission):
        return self.scheduler.admit(
            ApplicationId(1, next(self._numbers)), user, (), Submission(queue=queue, **submission)
        )

    def ask(self, app, *asks):
        """Returns what is then granted, to anyone."""
        self.scheduler.update(app, self.scheduler.check(app, asks))
        return self.scheduler.place()

    def place_at(self, now_ms):
        self.scheduler.set_time(now_ms)
        return self.scheduler.place()

    def preempt_at(self, now_ms):
        self.scheduler.set_time(now_ms)
        return self.scheduler.preempt()
