"""The application master of a job. It reports to the controller, and carries out its effects."""

import asyncio
import errno
import socket
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, assert_never

from msgspec.structs import replace

from mohair.client.master import AsyncMasterClient
from mohair.client.node import AGENT_RESTART_MS, AsyncNodeClient
from mohair.jobs.control_protocol import Event
from mohair.jobs.control_server import ControlServer
from mohair.jobs.controller import JobController
from mohair.jobs.effects import AskFor, Effect, Note, Release, Start, Stop, Withdraw
from mohair.jobs.failures import NEVER_FITS
from mohair.jobs.plan import Instance, Outcome, Plan
from mohair.model.errors import InvalidResourceRequestError, MohairError, StoreError
from mohair.model.ids import ContainerId
from mohair.model.records import Allocation, Container, FinalStatus
from mohair.model.requests import AskKey
from mohair.model.units import count_of
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.jobs.checkpoint import CheckpointStore

_HEARTBEAT_S = 2.0
_GANG_PORTS = range(20_000, 30_000)  # Below those that systems hand out by themselves.


class JobMaster:
    """A job's master, which gives its events to `tell`.

    `credentials` are for every instance. With `checkpoints` it can be restarted.
    """

    def __init__(
        self,
        plan: Plan,
        manager: AsyncMasterClient,
        control_server: ControlServer,
        credentials: bytes,
        tell: Callable[[Event], None],
        checkpoints: "CheckpointStore | None" = None,
    ) -> None:
        self._plan = plan
        self._manager = manager
        self._server = control_server
        self._credentials = credentials
        self._tell = tell
        self._checkpoints = checkpoints
        # Finishing the application ends whatever still runs.
        self._nodes = AsyncNodeClient(manager.node_tokens, leave_running=True)
        self._roles: dict[AskKey, str] = {}
        self._due: Counter[AskKey] = Counter()
        self._warned: set[ContainerId] = set()
        self._changed = asyncio.Event()
        self._seen = asyncio.Event()  # Set, and replaced, by the next `_reconcile`.

    async def run(self, read_output: Callable[[], Awaitable[None]] | None = None) -> Outcome:
        """Run the job to its end, and return its outcome.

        `read_output` is awaited between the end of the instances and that of the application.
        """
        try:
            async with self._nodes:
                await self._register()
                try:
                    await self._loop()
                except InvalidResourceRequestError as error:  # The cluster has shrunk since the job was accepted.
                    self._controller.end(Outcome(FinalStatus.FAILED, NEVER_FITS, str(error)))
                outcome = self._controller.outcome
                assert outcome
                self._tell(Event(outcome=outcome))
                if read_output:
                    await self._linger(read_output)
            await self._manager.finish(outcome.status, f"{outcome.summary}\n{outcome.last_output}".strip())
            return outcome
        finally:
            await self._server.close()

    async def _register(self) -> None:
        registration = await self._manager.register(host=self._server.address.host, rpc_port=self._server.address.port)
        self._controller = controller = JobController(self._plan, self._manager.has_gangs)
        self._server.counts_vcores = registration.counts_vcores
        store: dict[str, bytes] = {}
        if self._checkpoints and self._manager.attempt.number > 1:
            alive = {container.id for container in registration.inherited}
            try:
                checkpoint, store = await self._checkpoints.load(required=bool(alive))
            except StoreError as error:
                controller.end(Outcome(FinalStatus.FAILED, 1, f"The job's master was restarted, and {error}."))
            else:
                if checkpoint:
                    controller.resume(checkpoint, alive, now_ms())
                kept = [instance for instance in controller.running.values() if instance.container in alive]
                self._note(f"the job's master was restarted, and took back {count_of(len(kept), 'running instance')}")
                for instance in kept:
                    self._tell(Event(started=(instance.container, instance.node)))
        await self._server.open(controller, store, self._see_change)

    async def _loop(self) -> None:
        allocation = None
        try:
            while True:
                await self._reconcile()
                if self._controller.outcome:
                    return
                # Only now, since a call tells the manager that it may forget the last one's updates.
                allocation = allocation or asyncio.create_task(
                    self._manager.allocate(progress=self._controller.progress, wait=_HEARTBEAT_S)
                )
                change = asyncio.create_task(self._changed.wait())
                due_ms = self._controller.next_decision_ms(self._decided_ms)
                timeout = (due_ms - now_ms()) / 1000 if due_ms else None
                await asyncio.wait((allocation, change), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                change.cancel()
                if allocation.done():
                    self._on_allocation(allocation.result())
                    allocation = None
        finally:
            if allocation:
                allocation.cancel()
                await asyncio.gather(allocation, return_exceptions=True)

    async def _reconcile(self) -> None:
        """Apply the controller's effects until it has none.

        Nothing is started, and no change is confirmed, before it has been saved.
        """
        self._changed.clear()
        seen, self._seen = self._seen, asyncio.Event()
        while True:
            self._decided_ms = now_ms()
            effects = self._controller.decide(self._decided_ms)
            if self._checkpoints:
                checkpoint = self._controller.checkpoint()
                await self._checkpoints.save(checkpoint, self._server.store, self._server.store_version)
            if not effects:
                break
            await asyncio.gather(*map(self._apply, effects))
        seen.set()

    async def _see_change(self) -> None:
        """Wake the loop, and wait until it has acted on a change and saved it."""
        self._changed.set()
        await self._seen.wait()

    def _on_allocation(self, allocation: Allocation) -> None:
        for container in allocation.granted:
            self._controller.granted(self._roles.get(container.key), container, now_ms())
            self._due[container.key] -= 1
            if self._due[container.key] <= 0:
                self._forget_ask(container.key)
        for status in allocation.completed:
            self._nodes.forget(status.id)
            self._controller.completed(status, now_ms())
        if newly := (set(allocation.warned) - self._warned) & self._controller.running.keys():
            self._note(f"{count_of(len(newly), 'instance')} will be preempted, unless another queue's need passes")
        self._warned = set(allocation.warned)

    async def _apply(self, effect: Effect) -> None:
        match effect:
            case AskFor():
                self._ask(effect)
            case Withdraw(name):
                for key in [key for key, role in self._roles.items() if role == name]:
                    self._manager.cancel(key)
                    self._forget_ask(key)
            case Start(waves):
                shared = {"MOHAIR_APPLICATION": str(self._manager.attempt.application)}
                shared["MOHAIR_MASTER"] = str(self._server.address)
                if self._plan.gang:
                    first, _, env = waves[0][0]
                    shared["MASTER_PORT"] = str(await asyncio.to_thread(_gang_port, env["MASTER_ADDR"], first.id))
                for wave in waves:
                    await asyncio.gather(*(self._start(container, role, env | shared) for container, role, env in wave))
            case Stop(instance):
                await self._stop(instance)
            case Release(container_id):
                self._manager.release(container_id)
            case Note(text):
                self._note(text)
            case _:
                assert_never(effect)

    def _ask(self, effect: AskFor) -> None:
        wanted = [(self._plan.roles[name], count) for name, count in effect.counts.items()]
        if effect.together:
            sizes, first = [(role.size, count) for role, count in wanted], wanted[0][0]
            keys = self._manager.ask_gang(sizes, on=first.on, strict=first.strict)
        else:
            keys = [self._manager.ask(r.size, count, on=r.on, strict=r.strict, label=r.label) for r, count in wanted]
        for key, (name, count) in zip(keys, effect.counts.items(), strict=True):
            self._roles[key], self._due[key] = name, count

    def _forget_ask(self, key: AskKey) -> None:
        self._roles.pop(key, None)
        del self._due[key]

    async def _start(self, container: Container, role: str, env: dict[str, str]) -> None:
        if container.id not in self._controller.running:  # An earlier wave has failed, or it was scaled away.
            self._controller.not_started(container.id, "", now_ms())
            return
        launch = self._plan.roles[role].launch
        launch = replace(launch, env=launch.env | env, tokens=self._credentials)
        try:
            await self._nodes.start(container, launch, timeout=AGENT_RESTART_MS / 1000)
        except MohairError as error:
            self._controller.not_started(container.id, str(error), now_ms())
        else:
            self._tell(Event(started=(container.id, container.node)))

    async def _stop(self, instance: Instance) -> None:
        """Stop an instance, if possible through its node, which reports the end only when the processes have gone."""
        try:
            await self._nodes.stop(instance.container, instance.node)
        except MohairError:
            self._manager.release(instance.container)

    async def _linger(self, read_output: Callable[[], Awaitable[None]]) -> None:
        """Keep the application alive until the output is read, since Hadoop's nodes drop the logs when it ends."""

        async def heartbeat() -> None:
            with suppress(MohairError):
                while True:
                    await self._manager.allocate(progress=self._controller.progress, wait=_HEARTBEAT_S)

        for name in self._plan.roles:
            await self._apply(Withdraw(name))
        heartbeats = asyncio.create_task(heartbeat())
        try:
            checkpoint = self._controller.checkpoint()
            await asyncio.gather(*map(self._stop, checkpoint.running + checkpoint.stopping))
            await read_output()
        finally:
            heartbeats.cancel()
            await asyncio.wait([heartbeats])

    def _note(self, text: str) -> None:
        self._tell(Event(note=text))


def _gang_port(host: str, container: ContainerId) -> int:
    """Choose a port that differs from gang to gang. Only on this machine can we also see that it is free."""
    first = zlib.crc32(str(container).encode())
    for step in range(100):
        port = _GANG_PORTS[(first + step) % len(_GANG_PORTS)]
        try:
            with socket.socket() as probe:
                probe.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
        break
    return port
