"""A manager of a large cluster, for `bench.scale`: `python -m bench.large_cluster DIRECTORY SCALE`.

`fill` writes its store. The process is a real manager, which recovers from that, and whose nodes are played in the
process. It prints a line when the nodes are full, and then a `Reading` for each line of its input.
"""

import asyncio
import contextlib
import sqlite3
import sys
import time
from pathlib import Path
from typing import NamedTuple

import uvloop
from msgspec import json
from msgspec.structs import replace

from mohair.config.cluster_config import make_config
from mohair.config.discovery import LOOPBACK, MANAGER_PORTS
from mohair.manager.core import effects, events
from mohair.manager.core.engine import Manager
from mohair.manager.host import ManagerHost
from mohair.manager.shell import LAST_NUMBER_KEY, NODE_KEY, Shell
from mohair.model.filters import searched_text
from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.jobs import APPLICATION_TYPE, SPEC_VERSION, JobLaunch, JobSpec, RoleSpec
from mohair.model.records import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerState,
    ContainerStatus,
    FinalStatus,
)
from mohair.model.requests import Submission
from mohair.model.resources import Resource
from mohair.model.tracking import Heartbeat, NodeRegistration
from mohair.model.utilization import Utilization
from mohair.net import listening
from mohair.net.listener_policy import choose_listener_policy
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.store.writer import Store
from mohair.system import daemon
from mohair.system.common import now_ms
from mohair.web.servers import manager_server

STARTED_MS = 1_700_000_000_000
NODE_SIZE = Resource(8192, 4)
LEAVES_IN_PARENT = 20
USERS_IN_QUEUE = 3

_HOUR_MS = 3_600_000
_TICK_S = 0.002


class Size(NamedTuple):
    """How much a cluster has. Each node also has one running job, and there are as many users as queues."""

    waiting: int
    ended: int
    nodes: int
    queues: int

    @classmethod
    def of(cls, scale: float) -> "Size":
        return cls(*(max(round(scale * full), 1) for full in (100_000, 1_000_000, 5_000, 2_000)))

    @property
    def applications(self) -> int:
        return self.ended + self.nodes + self.waiting


class Reading(NamedTuple):
    """The manager's processor time since the last reading, and the most of it between two turns of its event loop."""

    busy_ms: float
    held_ms: float


def queue_path(number: int) -> str:
    return f"root.team{number // LEAVES_IN_PARENT}.queue{number}"


def queue_file(size: Size, weight: int = 1) -> str:
    """A Capacity file in which any queue or user may have the whole cluster. The first queue has the `weight`."""
    children: dict[str, list[str]] = {"root": []}
    settings = {"maximum-applications": 10**9, "maximum-am-resource-percent": 1}
    for number in range(size.queues):
        parent, _, name = (path := queue_path(number)).rpartition(".")
        if parent not in children:
            children["root"].append(parent.removeprefix("root."))
            settings[f"{parent}.capacity"] = "1w"
        children.setdefault(parent, []).append(name)
        settings |= {f"{path}.capacity": f"{1 if number else weight}w", f"{path}.user-limit-factor": -1}
    settings |= {f"{parent}.queues": ",".join(names) for parent, names in children.items()}
    rows = (f"<name>yarn.scheduler.capacity.{key}</name><value>{value}</value>" for key, value in settings.items())
    return f"<configuration>{''.join(f'<property>{row}</property>' for row in rows)}</configuration>"


def configuration(directory: Path, size: Size):
    settings = dict.fromkeys(MANAGER_PORTS, f"{LOOPBACK}:0") | {
        "yarn.resourcemanager.max-completed-applications": str(2 * size.applications),
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": str(_HOUR_MS),
        "yarn.nm.liveness-monitor.expiry-interval-ms": str(24 * _HOUR_MS),
    }
    return make_config(directory / "settings", settings, 0, "--set")[0]


def registrations(size: Size) -> list[NodeRegistration]:
    ids = (NodeId(f"127.1.{number // 250}.{number % 250 + 1}", 1) for number in range(size.nodes))
    return [NodeRegistration(node, 2, NODE_SIZE, incarnation="first") for node in ids]


def fill(directory: Path, size: Size) -> None:
    """Write the settings and the store of a manager that has stopped. Every job is a copy of one that a core took."""
    (directory / "settings").mkdir(parents=True)
    (directory / "settings" / "capacity-scheduler.xml").write_text(queue_file(size))
    core, now = Manager(configuration(directory, size).interpret("").manager, STARTED_MS), now_ms()
    core.step(now, events.NodeJoined(registrations(size)[0]))
    spec = JobSpec(version=SPEC_VERSION, roles={"main": RoleSpec(size=NODE_SIZE)})
    submission = Submission(queue=queue_path(0), type=APPLICATION_TYPE)
    submit = events.Submit(first := ApplicationId(STARTED_MS, 1), "user", submission, (), spec)
    (saved,) = core.step(now, replace(submit, launch=json.encode(JobLaunch(programs={}))))[1]
    begun = core.step(now, events.SubmissionSaved(first))[1]
    record = next(each for each in begun if isinstance(each, effects.RecordApplication))
    ending = {"state": ApplicationState.FINISHED, "final_status": FinalStatus.SUCCEEDED}

    def copy(number: int) -> tuple[ApplicationReport, AttemptReport]:
        app, at_ms = ApplicationId(STARTED_MS, number), now - 10 * (size.applications - number) - 60_000
        user = (number + number // size.queues % USERS_IN_QUEUE) % size.queues
        names = {"name": f"nightly job {number}", "user": f"user{user}", "queue": queue_path(number % size.queues)}
        attempt = replace(record.attempts[0], id=AttemptId(app, 1))
        return replace(record.report, id=app, attempt=attempt.id, submitted_ms=at_ms, **names), attempt

    def ended_row(number: int) -> tuple[object, ...]:
        report, attempt = copy(number)
        report = replace(report, finished_ms=report.submitted_ms + 60_000, **ending)
        columns = report.submitted_ms, report.finished_ms, *map(str, ending.values()), report.type.lower()
        attempts = json.encode([replace(attempt, state=AttemptState.FINISHED)])
        return STARTED_MS, number, *columns, searched_text(report).encode(), json.encode(report), attempts

    (home := StateDir(directory / "manager")).prepare()
    Database(home.database).close()
    with contextlib.closing(sqlite3.connect(home.database)) as db, db:  # Three times as fast, with no totals of usage.
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        rows = map(ended_row, range(1, size.ended + 1))
        db.executemany("INSERT INTO applications VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    with contextlib.closing(Database(home.database)) as database, database.transaction():
        for report, attempt in map(copy, range(size.ended + 1, size.applications + 1)):
            scheduling = replace(record.scheduling_state, queue_path=report.queue)
            database.put_submission(report, replace(saved.submission, name=report.name, queue=report.queue), scheduling)
            database.put_application(report, (attempt,), scheduling)
            database.put_job_data(report.id, saved.job_data)
        for registration in registrations(size):
            database.put_value(f"{NODE_KEY}{registration.node}", registration)
        database.put_value(LAST_NUMBER_KEY, size.applications)
        database.put_value("hosts-jobs", True)


class LoopMeter:
    """Takes `Reading`s. They are of processor time, so that other processes do not count."""

    def __init__(self) -> None:
        self._read_s = self._ticked_s = time.process_time()
        self._held_s = 0.0
        self._tick()

    def read(self) -> Reading:
        self._note()
        reading = Reading(1000 * (self._ticked_s - self._read_s), 1000 * self._held_s)
        self._read_s, self._held_s = self._ticked_s, 0.0
        return reading

    def _tick(self) -> None:
        self._note()
        asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def _note(self) -> None:
        before_s, self._ticked_s = self._ticked_s, time.process_time()
        self._held_s = max(self._held_s, self._ticked_s - before_s)


async def play_nodes(shell: Shell, size: Size) -> None:
    """Have each node join, take the job that it is given, and say that it runs."""
    for registration in registrations(size):
        shell.step(events.NodeJoined(registration))
        await asyncio.sleep(0)
    while not all(node.containers for node in shell.state.nodes.values()):  # noqa: ASYNC110
        await asyncio.sleep(_TICK_S)
    for _ in range(3):
        await shell.flush()
        for node in shell.state.nodes.values():
            running = (each for each in node.containers if each not in node.to_start)
            statuses = tuple(ContainerStatus(each, ContainerState.RUNNING) for each in running)
            in_use = Utilization(4096, 4.0)
            heartbeat = Heartbeat(node.id, node.last_response.response_id, statuses, utilization=in_use)
            shell.step(events.NodeHeartbeat(heartbeat))
            await asyncio.sleep(0)
    await shell.flush()


async def serve(directory: Path, size: Size) -> None:
    meter, home, config = LoopMeter(), StateDir(directory / "manager"), configuration(directory, size)
    settings = config.interpret("")
    policy = choose_listener_policy(settings.access, LOOPBACK)
    manager = ManagerHost(home, config, settings, policy, manager_server)
    with listening.listen([0], LOOPBACK) as web:
        await manager.serve_web(web)
        active = await manager.start(Store(Database(home.database)))
        print(json.encode(meter.read()).decode(), flush=True)
        await play_nodes(active.backend.shell, size)
        print(json.encode(meter.read()).decode(), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(json.encode(meter.read()).decode(), flush=True)
        await manager.close()


if __name__ == "__main__":
    daemon.set_up_process(False, daemon.SERVER_OPEN_FILES)
    uvloop.run(serve(Path(sys.argv[1]), Size.of(float(sys.argv[2]))))
