"""A cluster that a test changes by hand, on a clock of its own, and a recorder of it."""

import asyncio
import contextlib
from types import SimpleNamespace

from mohair.model.errors import UnreachableError
from mohair.model.resources import Resource
from mohair.recording.cluster import read_cluster
from mohair.recording.directory import is_recording, writing
from mohair.recording.entries import Container, Kind, Node
from mohair.recording.recorder import Recorder
from mohair.recording.replies import read_rows

ZERO_MS = 1_700_000_000_000
GIB = Resource(1024, 1)
CAPACITY = "yarn.scheduler.capacity."


def watched_until(directory):
    """The time of a recording's last poll, or 0 until it has the queues."""
    cluster = is_recording(directory) and read_cluster(directory)
    return cluster.until_ms if cluster and cluster.queues else 0


class App:
    """An application whose containers each have 1 GiB."""

    def __init__(self, cluster, name, user, queue, has_master):
        self.cluster, self.wants, self.containers, self.numbers, self.mib_ms = cluster, 0, [], 0, 0
        number = len(cluster.apps) + 1
        self.row = {"id": f"application_1_{number:04d}", "name": name, "user": user, "queue": queue, "state": "RUNNING"}
        self.row |= {"finalStatus": "UNDEFINED", "startedTime": cluster.at_ms, "unmanagedApplication": not has_master}
        if has_master:
            self.grant(1, Resource(2048, 1), is_master=True)

    def grant(self, count, size=GIB, is_master=False):
        for self.numbers in range(self.numbers + 1, self.numbers + count + 1):  # noqa: B020
            self.containers.append(Container(f"1_{self.numbers}", Kind(size), self.cluster.at_ms, 0, is_master))
        self.wants = max(self.wants - count, 0)

    def free(self, masters_too=False):
        for each in [each for each in self.containers if masters_too or not each.is_master]:
            self.containers.remove(each)
            self.mib_ms += each.kind.size.memory_mib * (self.cluster.at_ms - each.created_ms)

    def end(self):
        self.free(masters_too=True)
        self.wants = 0
        self.row |= {"state": "FINISHED", "finalStatus": "SUCCEEDED", "finishedTime": self.cluster.at_ms}

    def reply(self):
        ask = {"resourceName": "*", "numContainers": self.wants, "capability": {"memory": 1024, "vCores": 1}}
        return self.row | {
            "elapsedTime": self.row.get("finishedTime", self.cluster.at_ms) - self.row["startedTime"],
            "runningContainers": len(self.containers),
            "memorySeconds": self.mib_ms // 1000,
            "resourceRequests": [ask, ask | {"resourceName": "/rack"}],
        }


class Cluster:
    """Stands in for a recorder's `Source`. It has one node of 12 GiB, and Mohair's route for its settings."""

    rate = 20

    def __init__(self, manager="rm:8032", **queues):
        self.at_ms, self.apps, self.is_down, self.told, self.listings = ZERO_MS, {}, False, [], 0
        self.session = SimpleNamespace(endpoints=SimpleNamespace(clients=[manager]))
        self.cluster = SimpleNamespace(user="carol")
        self.machines = {"n:1": Node("n:1", Resource(12288, 12), "/rack")}
        keys = {"root.queues": "a,b", "root.a.capacity": "15", "root.b.capacity": "85"} | queues
        self.settings = {CAPACITY + key: value for key, value in keys.items()}
        self.settings["yarn.resourcemanager.scheduler.class"] = "CapacityScheduler"

    def submit(self, name="job", user="ann", queue="root.a", has_master=False):
        app = App(self, name, user, queue, has_master)
        return self.apps.setdefault(app.row["id"], app)

    @contextlib.contextmanager
    def recording(self, directory):
        """Yields a function that lets seconds pass, with a poll in the middle of each."""
        with asyncio.Runner() as runner, writing(directory) as writer:
            recorder = runner.run(Recorder.open(self, writer, self.told.append))

            def wait(seconds):
                for _ in range(seconds):
                    self.at_ms += 500
                    runner.run(recorder.poll(1000))
                    self.at_ms += 500

            yield wait
        self.summary = recorder.summary()

    def now_ms(self):
        return self.at_ms

    async def is_mohair(self):
        return True

    async def web(self, path):
        return {"settings": self.settings, "allocations": None}

    async def nodes(self):
        return dict(self.machines)

    async def unfinished(self):
        if self.is_down:
            raise UnreachableError("rm is down")
        return [row for row in self._rows() if not row.finished_time]

    async def ended_since(self, at_ms):
        return [row for row in self._rows() if row.finished_time >= at_ms]

    async def application(self, application):
        return next((row for row in self._rows() if row.id == application), None)

    async def attempt(self, application):
        return self.apps[application]

    async def containers(self, attempt, with_ended=False):
        self.listings += 1
        return list(attempt.containers)  # As on Hadoop, those that have ended are forgotten.

    def _rows(self):
        return read_rows({"apps": {"app": [app.reply() for app in self.apps.values()]}})
