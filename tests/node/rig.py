"""A real `mohair node` under a manager that does just what a test tells it."""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading

import psutil
from msgspec.structs import replace

from mohair.client import Launch, NodeClient, Resource
from mohair.model.batches import Batch
from mohair.model.errors import StandbyError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.jobs import JobLaunch, Program
from mohair.model.records import Container, MasterKey
from mohair.model.requests import AskKey
from mohair.model.tracking import BatchStart, HeartbeatResponse, JobStarts, NodeAction, NodeKeys, RunningContainer
from mohair.net.client import Channel
from mohair.net.pool import node_login
from mohair.net.server import RpcServer
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import tracking
from mohair.wire.handshake import Access
from mohair.wire.tokens import Signer
from tests.support import ONE_GIB, SMALL_NODE, Mohair, pid_in, until

QUICK = {
    "yarn.nodemanager.container-retry-minimum-interval-ms": 1,
    "yarn.nodemanager.container-monitor.interval-ms": 20,
}


def key(number):
    return MasterKey(number, f"secret {number}".encode())


class Manager:
    """A stand-in manager, whose `mode` is "active", "standby" or "silent". It acknowledges no end by itself."""

    def __init__(self):
        self.keys = NodeKeys(1, key(1), key(2))
        self.mode, self.expiry_ms = "active", 600_000
        self.registrations, self.heartbeats, self.ends, self.grown, self.left = [], 0, {}, {}, False
        self.reports, self.measurements, self.interval_ms = {}, {}, 30
        self.last_heartbeat = self.known_key_ids = None
        self.refused_registrations = 0
        self._commands, self._knows_node = [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._server = RpcServer(Access(without_token=True))
        for call, handler in ((calls.JOIN, self._join), (calls.HEARTBEAT, self._heartbeat), (calls.LEAVE, self._leave)):
            self._server.route(call, handler)
        self.run(self._server.start(self._listener))

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self):
        self.run(self._server.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def command(self, **commands):
        """Put commands in the next heartbeat response, and wait until the node has acted on them."""
        self._commands.append(commands)
        until(lambda: not self._commands)
        if "action" not in commands:
            self.next_heartbeat()

    def next_heartbeat(self):
        seen = self.heartbeats
        until(lambda: self.heartbeats > seen + 1)
        return self.last_heartbeat

    def restart(self, **changes):
        """Forget the node, as a restarted manager does, and return its new registration."""
        self.keys, seen = replace(self.keys, **changes), len(self.registrations)
        self._knows_node = False
        return until(lambda: self.registrations[seen:])[-1]

    async def _wait_until_active(self):
        if self.mode == "standby":
            raise StandbyError("This manager is a standby")
        if self.mode == "silent":
            await asyncio.Event().wait()

    async def _join(self, request, caller):
        await self._wait_until_active()
        if self.mode == "closed to registrations":
            self.refused_registrations += 1
            raise StandbyError("This manager is not ready")
        registration, self._knows_node = tracking.read_registration(request), True
        self._record(registration)
        self.registrations.append(registration)
        return tracking.registration_response(HeartbeatResponse(), self.keys, self.expiry_ms)

    async def _heartbeat(self, request, caller):
        await self._wait_until_active()
        if not self._knows_node:
            return tracking.heartbeat_response(HeartbeatResponse(action=NodeAction.RESYNC))
        self.last_heartbeat = heartbeat = tracking.read_heartbeat(request)
        self._record(heartbeat)
        self.grown |= {each.id: each.size for each in heartbeat.increased}
        self.heartbeats += 1
        given = self._commands.pop(0) if self._commands else {}
        reply = tracking.heartbeat_response(
            HeartbeatResponse(response_id=heartbeat.response_id + 1, interval_ms=self.interval_ms, **given)
        )
        self.known_key_ids = (
            request.last_known_container_token_master_key.key_id,
            request.last_known_nm_token_master_key.key_id,
        )
        if self.known_key_ids != (self.keys.container_key.id, self.keys.node_key.id):
            keys = tracking.registration_response(HeartbeatResponse(), self.keys)
            reply.container_token_master_key.CopyFrom(keys.container_token_master_key)
            reply.nm_token_master_key.CopyFrom(keys.nm_token_master_key)
        return reply

    def _leave(self, request, caller):
        self.left = True
        return pb.UnRegisterNodeManagerResponseProto()

    def _record(self, message):
        self.measurements |= {each.container: each for each in message.measurements}
        self.reports |= {report.container: report for report in message.reports}
        self.ends |= {status.id: status for status in message.statuses if status.state == "COMPLETE"}


class Node:
    """A `mohair node` process with its managers. `prelude` is Python that each agent runs before it starts."""

    def __init__(self, directory, settings=(), standbys=0, prelude=""):
        self._prelude = prelude
        self.directory = directory
        self.command = Mohair(directory, MOHAIR_HOME=str(directory / "home"))
        self.files = directory / "home" / "node" / "node-files"
        self.managers = [Manager() for _ in range(1 + standbys)]
        self.manager = self.managers[-1]
        for standby in self.managers[:-1]:
            standby.mode = "standby"
        self.settings = SMALL_NODE | QUICK | dict(settings)
        self.process = None
        self._applications = itertools.count(1)

    @property
    def arguments(self):
        join = ",".join(manager.address for manager in self.managers)
        return "node", "--join", join, *(f"--set={name}={value}" for name, value in self.settings.items())

    @property
    def log(self):
        return (self.directory / "node.log").read_text()

    def start(self):
        """Start an agent, and return its registration."""
        seen = len(self.manager.registrations)
        with open(self.directory / "node.log", "ab") as log:
            main = f"{self._prelude}\nimport runpy; runpy.run_module('mohair', run_name='__main__')"
            command = [sys.executable, "-c", main, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.directory, env=self.command.env)
        until(lambda: self.manager.registrations[seen:] or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.id = self.manager.registrations[-1].node
        return self.manager.registrations[-1]

    @property
    def supervisor(self):
        """The process of the node's supervisor, if it is running."""
        directory = str(self.files / "supervisors" / "0")
        found = [each for each in psutil.process_iter(["cmdline"]) if directory in (each.info["cmdline"] or ())]
        return next((each for each in found if each.parent() not in found), None)

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait()

    def close(self):
        """Stop the agent. One that is down is first started once more, so that nothing of it is left."""
        for manager in self.managers:
            manager.mode = "active" if manager is self.manager else "standby"
        if (
            self.process
            and self.process.poll() is not None
            and (self.supervisor or list(self.files.glob("*/records/*")))
        ):
            self.start()
        if self.process and self.process.poll() is None:
            os.kill(self.process.pid, signal.SIGCONT)
            assert self.kill(signal.SIGINT) == 0, self.log
        for manager in self.managers:
            manager.close()
        assert not self.process or "Traceback" not in self.log, self.log

    def application(self, user="ann"):
        return Application(self, AttemptId(ApplicationId(1, next(self._applications)), 1), user)

    def job(self, script, user="ann", **program):
        attempt = AttemptId(ApplicationId(1, next(self._applications)), 1)
        return Job(self, attempt, user, Program(argv=(b"sh", b"-c", script.encode()), **program))


class Job:
    """A hosted job of one role, whose batches the test gives out."""

    def __init__(self, node, attempt, user, program):
        self.id, self._node, self._attempt, self._user = attempt.application, node, attempt, user
        self.launch = JobLaunch(programs={"main": program})
        self._numbers = itertools.count(1)

    def first(self, size=ONE_GIB, last=True, **fields):
        """Make the start of a new container."""
        container = ContainerId(self._attempt, next(self._numbers))
        batch = Batch(container=container, node=self._node.id, role="main", number=1, first=0, role_size=9, last=last)
        incarnation = self._node.manager.registrations[-1].incarnation
        return BatchStart(batch, incarnation, RunningContainer(container, size, **fields), self._user)

    def following(self, start, **changes):
        first = start.batch.first + start.batch.count
        batch = replace(start.batch, number=start.batch.number + 1, first=first, close_ms=3_600_000, **changes)
        return BatchStart(batch, start.incarnation)

    def send(self, *starts, **commands):
        """Put starts in one heartbeat response, and return the first."""
        self._node.manager.command(jobs=JobStarts(starts, {str(self.id): self.launch}), **commands)
        return starts[0]

    def report(self, start):
        """Wait for the report of a batch of which nothing runs any more."""
        reports, batch = self._node.manager.reports, start.batch
        until(lambda: (each := reports.get(batch.container)) and each.number == batch.number and not each.running)
        return reports[batch.container]

    def end(self, start):
        """Wait for a container's end, and return its exit status with the ranks and statuses, or None if in doubt."""
        status = until(lambda: self._node.manager.ends.get(start.batch.container))
        report = self._node.manager.reports.get(status.id)
        is_reported = report and report.number == start.batch.number and not report.running
        return status.exit_status, [(end.rank, end.exit_status) for end in report.ends] if is_reported else None


class Application:
    """An application's master, with a node token under the manager's present keys."""

    def __init__(self, node, attempt, user):
        self.id, self._node, self._attempt, self._user = attempt.application, node, attempt, user
        self._numbers = itertools.count(1)
        self._tokens = {node.id: Signer(key(0), node.manager.keys).node_token(attempt, node.id, user)}

    def signed(self, container, **changes):
        container = replace(container, **changes)
        token = Signer(key(0), self._node.manager.keys).container_token(container, self._user, now_ms(), 600_000)
        return replace(container, token=token)

    def grant(self, size=ONE_GIB, **fields):
        container_id = ContainerId(self._attempt, next(self._numbers))
        return self.signed(Container(container_id, self._node.id, size, AskKey()), **fields)

    def client(self):
        """Make a new client, which remembers nothing."""
        return NodeClient(self._tokens, leave_running=True)

    def start(self, command, container=None, **launch):
        container = container or self.grant()
        with self.client() as client:
            client.start(container, Launch(command, **launch))
        return container

    def hold(self, container=None, before=":", then="exit 7", **launch):
        """Start a container that waits for `release`, and return it with the pid of its shell."""
        container = container or self.grant()
        base = self._node.directory / str(container.id)
        wait = f"echo $$ >{base}.pid; until [ -e {base}.go ]; do sleep 0.02; done"
        base.write_text(f"{before}\n{wait}\n{then}\n")
        self.start(f". {base}", container, **launch)
        return container, pid_in(base.with_suffix(".pid"))

    def release(self, container):
        (self._node.directory / f"{container.id}.go").touch()

    def end(self, container):
        return until(lambda: self._node.manager.ends.get(container.id))

    def run(self, command, size=None, **launch):
        return self.end(self.start(command, self.grant(size or Resource(1024, 1)), **launch))

    def call(self, call, request):
        async def once():
            channel = Channel(self._node.id, calls.NODE, node_login(self._tokens, self._node.id))
            try:
                return await channel.call(call, request)
            finally:
                channel.close()

        return self._node.manager.run(once())
