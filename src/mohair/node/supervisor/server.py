"""The supervisor's process: one thread that waits on the agent, the runners and the lease."""

import math
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from mohair.model.batches import Batch, BatchReport
from mohair.model.errors import StoreError
from mohair.model.ids import ContainerId
from mohair.model.records import ExitStatus
from mohair.node.supervisor import confinement, freezing, out_of_memory
from mohair.node.supervisor.channel import Channel, address_in, frame
from mohair.node.supervisor.journal import LOG_FILE, Added, BatchGiven, Entry, Journal
from mohair.node.supervisor.messages import (
    LEASE_EXPIRED,
    PROTOCOL_VERSION,
    Assign,
    CallTunnel,
    Done,
    Ended,
    Forget,
    Instances,
    Lease,
    Limits,
    NextBatch,
    Resize,
    SendSignal,
    Start,
    Started,
    Stop,
    SupervisedContainer,
    ToSupervisor,
    TunnelAnswer,
    Welcome,
)
from mohair.node.supervisor.pool import Pool, PooledRunner
from mohair.node.supervisor.runner_process import cannot_enter
from mohair.system.cgroups import Cgroup
from mohair.system.common import ProcessTree, uptime_s

_MAX_PAUSE_S = 1.0  # A wait does not count the time that the machine sleeps, and the lease does.
_SWEEP_S = 0.1
_QUICK_S = 0.05  # A container that ends within this wakes the agent only once.
_RUNNER_PATIENCE_S = 1.0  # After a stop's grace, the supervisor no longer leaves the killing to the runner.

_decoder: "msgpack.Decoder[ToSupervisor]" = msgpack.Decoder(ToSupervisor)


class _Running(Struct):
    """A container that has a runner. From `kill_s` on, the supervisor kills its processes."""

    runner: PooledRunner
    limits: Limits
    grace_s: float
    expiry_s: float
    kill_s: float = math.inf
    is_frozen: bool = False


def _prepare(start: Start, new_cgroup: Cgroup | None) -> str:
    """Make a container's paths, and its runner's cgroup if that is new, or return why that cannot be done."""
    try:
        confinement.make_paths(start.paths, start.account)
    except OSError as error:
        return f"Cannot write {os.fsencode(error.filename or '').decode(errors='replace')}: {error.strerror}"
    if new_cgroup:
        try:
            new_cgroup.create()
            confinement.limit(new_cgroup, start.limits)
        except OSError as error:
            return cannot_enter(new_cgroup, error)
    return ""


class Server:
    """Serves one agent at a time, beginning with the one on `connection`, until that has gone and nothing runs."""

    def __init__(self, directory: Path, journal: Journal, connection: socket.socket) -> None:
        self._directory = directory
        self._journal = journal
        self._running: dict[ContainerId, _Running] = {}
        self._lease = Lease()
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], None]] = {}
        self._blocked: dict[int, Channel[Any]] = {}
        self._pool = Pool(lambda runner: self._unwatch(runner.channel))
        self._cleaner = confinement.Cleaner()
        self._agent: Channel[ToSupervisor] | None = None
        self._tell_s = math.inf
        self._listener = socket.socket(socket.AF_UNIX)
        with address_in(directory) as address:
            with suppress(FileNotFoundError):
                os.unlink(address)
            self._listener.bind(address)
        self._listener.listen()
        self._watch(self._listener, self._accept)
        self._welcome(connection)

    def run(self) -> None:
        while self._agent or self._running or self._guards_adopted() or not self._journal.is_safe_to_leave():
            due_s = self._on_time(now_s := uptime_s())
            if self._agent and now_s >= self._tell_s:
                self._tell_s = math.inf
                self._flush(self._agent)
            due_s = min(due_s, self._tell_s if self._agent else now_s + _MAX_PAUSE_S)
            self._cleaner.clean()
            for descriptor, events in self._poll.poll(None if due_s == math.inf else (due_s - now_s) * 1000):
                if events & select.POLLOUT and descriptor in self._blocked:
                    self._flush(self._blocked[descriptor])
                if events != select.POLLOUT and (read := self._readers.get(descriptor)):
                    read()
        self._pool.expire(math.inf)
        self._cleaner.finish()

    # The agent

    def _accept(self) -> None:
        """Take a new agent in place of the last, once all that that one sent has been read."""
        try:
            connection = self._listener.accept()[0]
        except OSError:
            return
        if self._agent:
            with suppress(OSError):
                self._agent.socket.shutdown(socket.SHUT_RDWR)
        while self._agent:
            self._hear_agent()
        self._welcome(connection)

    def _welcome(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._agent = Channel(connection, _decoder)
        self._watch(connection, self._hear_agent)
        containers = tuple(self._journal.containers.values())
        self._tell(Welcome(PROTOCOL_VERSION, self._journal.incarnation, containers, self._lease))

    def _hear_agent(self) -> None:
        assert self._agent
        try:
            messages = self._agent.receive()
        except DecodeError:
            messages = None
        if messages is None:
            self._unwatch(self._agent)
            self._agent.socket.close()
            self._agent = None
            return
        for message in messages:
            self._obey(message)

    def _obey(self, message: ToSupervisor) -> None:
        if isinstance(message, Start):
            self._start(message)
        elif isinstance(message, NextBatch):
            self._next_batch(message.batch)
        elif isinstance(message, Forget):
            self._record(Forget(tuple(each for each in message.containers if each not in self._running)))
        elif isinstance(message, Lease):
            self._lease = message
        elif message.container not in self._running:
            return
        elif isinstance(message, Stop):
            self._stop(message)
        elif isinstance(message, Resize):
            self._resize(message)
        elif isinstance(message, CallTunnel) or message.to_leader:
            self._send(self._running[message.container].runner, message)
        else:
            self._signal(message)

    def _tell(self, message: Struct, by_s: float = 0) -> None:
        """Add to what the agent is sent by that time, or at once. With no agent, the next one's welcome has it."""
        if self._agent:
            self._tell_s = min(self._tell_s, by_s)
            self._agent.unsent += frame(message)

    # Containers

    def _start(self, start: Start) -> None:
        container, runner = start.container, None
        if container in self._journal.containers:
            return
        self._cleaner.finish_with(container)
        status, why = LEASE_EXPIRED if uptime_s() >= self._lease.freezes_s(start.expiry_s) else (ExitStatus.INVALID, "")
        if not why:
            try:
                runner = self._pool.take(start)
            except OSError as error:
                why = f"The node cannot start a process: {error.strerror}"
        leader, cgroup = (runner.pid, runner.cgroup) if runner else (None, None)
        mark, uid = confinement.mark_of(self._directory, container), start.account.uid if start.account else None
        known = SupervisedContainer(
            id=container,
            record=start.record,
            tree=ProcessTree(mark, leader, cgroup.memory if cgroup else "", uid),
            cgroup=cgroup,
            temporary=tuple([each.path for each in start.paths if each.temporary]),
            batch=start.work.batch.number if isinstance(start.work, Instances) else 0,
        )
        try:
            self._journal.record(Added(known))
            why = why or _prepare(start, cgroup if runner and runner.is_new else None)
        except StoreError as error:
            why = str(error)
        if why or not runner:
            if runner:
                self._pool.discard(runner)
            self._end(Ended(container, int(status), why, BatchReport(container, known.batch) if known.batch else None))
            return
        runner.container = container
        self._running[container] = _Running(runner, start.limits, start.grace_s, start.expiry_s)
        self._watch(runner.channel.socket, lambda: self._hear_runner(runner))
        self._send(runner, Assign(replace(start, cgroup=cgroup), mark))
        self._tell(Started(container, known.tree), uptime_s() + _QUICK_S)

    def _next_batch(self, batch: Batch) -> None:
        running = self._running.get(batch.container)
        if not running or batch.number <= self._journal.containers[batch.container].batch:
            return
        try:
            self._journal.record(BatchGiven(batch.container, batch.number))
        except StoreError as error:
            self._stop(Stop(batch.container, int(ExitStatus.DISKS_FAILED), str(error), 0))
        else:
            self._send(running.runner, NextBatch(batch))

    def _stop(self, stop: Stop) -> None:
        running = self._running[stop.container]
        if not self._journal.containers[stop.container].stop:
            self._record(stop)
        if running.is_frozen and stop.grace_s <= running.grace_s:
            stop, running.kill_s = replace(stop, grace_s=0), 0
        running.kill_s = min(running.kill_s, uptime_s() + stop.grace_s + _RUNNER_PATIENCE_S)
        self._send(running.runner, stop)

    def _resize(self, resize: Resize) -> None:
        running, cgroup = self._running[resize.container], self._journal.containers[resize.container].cgroup
        running.limits, running.runner.kind = resize.limits, None
        self._send(running.runner, resize)
        with suppress(OSError):
            if cgroup and not confinement.limit(cgroup, resize.limits):
                self._stop(Stop(resize.container, int(ExitStatus.OVER_MEMORY), resize.limits.over_memory, 0))

    def _signal(self, message: SendSignal) -> None:
        tree, number = self._journal.containers[message.container].tree, message.number
        if not confinement.send_signal([tree], number, [tree.leader]) and number in (signal.SIGTERM, signal.SIGKILL):
            why = f"The container was sent {signal.Signals(number).name} before its command had begun"
            self._stop(Stop(message.container, 128 + number, why, 0))

    def _hear_runner(self, runner: PooledRunner) -> None:
        if (messages := runner.channel.receive()) is None:
            self._runner_died(runner)
        for message in messages or ():
            if isinstance(message, Done):
                self._done(runner, message)
            elif isinstance(message, TunnelAnswer):
                self._tell(message)
            else:
                self._record(message)
                self._tell(message)

    def _done(self, runner: PooledRunner, done: Done) -> None:
        end, known = done.end, self._journal.containers[done.end.container]
        del self._running[known.id]
        runner.container = None
        if end.report and end.report.number < known.batch:
            end = replace(end, report=BatchReport(known.id, known.batch))
        self._end(end)
        if not done.is_reusable:
            runner.kind = None
        if runner.kind is None and self._agent:  # It takes a moment to exit, which the agent need not wait for.
            self._flush(self._agent)
        self._pool.put(runner)

    def _runner_died(self, runner: PooledRunner) -> None:
        if not runner.container:
            self._pool.discard(runner)
            return
        known, limits = self._journal.containers[runner.container], self._running.pop(runner.container).limits
        confinement.kill_all([known.tree])  # Before it is reaped, while its pid still names its session.
        group = known.cgroup
        over_memory = out_of_memory.diagnostics(group, limits) if group and group.oom_kills() else ""
        code = self._pool.discard(runner)
        how = f"was killed by signal {-code}" if code < 0 else f"failed; see {self._directory / LOG_FILE}"
        status, why = int(ExitStatus.ABORTED), os.fsencode(f"The container's runner {how}").decode(errors="replace")
        if known.stop:
            status, why = known.stop.exit_status, known.stop.why
        elif over_memory:
            status, why = int(ExitStatus.OVER_MEMORY), over_memory
        self._end(Ended(known.id, status, why, known.report))

    def _end(self, end: Ended) -> None:
        self._record(end)
        self._tell(end)
        self._cleaner.add(self._journal.containers[end.container])

    def _record(self, entry: Entry) -> None:
        """Record something whose loss would only leave a container in doubt."""
        with suppress(StoreError):
            self._journal.record(entry)

    # Time

    def _on_time(self, now_s: float) -> float:
        """Do what is due, and return when more will be."""
        due_s = self._pool.expire(now_s) or math.inf
        overdue = []
        if self._lease.expiry_s and (self._running or self._lease.adopted):
            due_s = min(due_s, self._enforce_lease(now_s))
        for container, running in self._running.items():
            if running.kill_s <= now_s:
                overdue.append(self._journal.containers[container].tree)
            due_s = min(due_s, max(running.kill_s, now_s + _SWEEP_S))
        if overdue:  # The runners are spared, to keep their instances' results. One that was suspended must go on.
            confinement.send_signal(overdue, signal.SIGKILL, runners := {tree.leader for tree in overdue})
            for pid in filter(None, runners):
                os.kill(pid, signal.SIGCONT)
        return due_s

    def _enforce_lease(self, now_s: float) -> float:
        """Freeze the containers whose lease has ended, thaw those that have one again, and say when to look next."""
        lease, due_s, frozen, thawed = self._lease, now_s + _MAX_PAUSE_S, [], []
        if now_s >= lease.freezes_s():
            confinement.send_signal(lease.adopted, signal.SIGKILL)
        for container, running in self._running.items():
            if running.kill_s <= now_s:
                continue
            if now_s >= (freezes_s := lease.freezes_s(running.expiry_s)):
                running.is_frozen = True
                frozen.append(self._journal.containers[container].tree)
                continue
            due_s = min(due_s, freezes_s)
            if running.is_frozen:
                running.is_frozen = False
                thawed.append(self._journal.containers[container].tree)
        if frozen:
            freezing.freeze(frozen)
        if thawed:
            freezing.thaw(thawed)
        return due_s

    def _guards_adopted(self) -> bool:
        return bool(self._lease.adopted and confinement.send_signal(self._lease.adopted, 0))

    # Sockets

    def _watch(self, connection: socket.socket, read: Callable[[], None]) -> None:
        if connection.fileno() not in self._readers:
            self._readers[connection.fileno()] = read
            self._poll.register(connection, select.POLLIN)

    def _unwatch(self, channel: Channel[Any]) -> None:
        self._blocked.pop(channel.socket.fileno(), None)
        if self._readers.pop(channel.socket.fileno(), None):
            self._poll.unregister(channel.socket)

    def _send(self, runner: PooledRunner, message: Struct) -> None:
        runner.channel.unsent += frame(message)
        self._flush(runner.channel)

    def _flush(self, channel: Channel[Any]) -> None:
        channel.flush()
        if channel.unsent:
            self._blocked[channel.socket.fileno()] = channel
            self._poll.modify(channel.socket, select.POLLIN | select.POLLOUT)
        elif self._blocked.pop(channel.socket.fileno(), None):
            self._poll.modify(channel.socket, select.POLLIN)
