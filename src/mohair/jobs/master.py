"""The application master of a job."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.jobs.spec import Plan
from mohair.jobs.tally import Outcome, Tally
from mohair.model.errors import InvalidResourceRequestError, MohairError
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.units import count_of
from mohair.system.common import now_ms

_BEAT_S = 2.0


class JobMaster:
    """`note` is given lines for the user, and `on_start` each container that has been started."""

    def __init__(
        self,
        plan: Plan,
        manager: AsyncMasterClient,
        note: Callable[[str], None],
        on_start: Callable[[Container], None] = lambda container: None,
    ) -> None:
        self._plan = plan
        self._manager = manager
        self._note = note
        self._on_start = on_start
        self._tally = Tally(plan.instances, plan.retries, plan.gang)
        # Finishing the application ends whatever still runs.
        self._nodes = AsyncNodeClient(manager.node_tokens, leave_running=True)
        self._running: dict[ContainerId, NodeId] = {}
        self._given_back: set[ContainerId] = set()
        self._warned: set[ContainerId] = set()
        self._clock_started_ms = plan.submitted_ms

    async def run(self) -> Outcome:
        async with self._nodes:
            await self._manager.register()
            try:
                self._ask(self._plan.instances)
                while not self._tally.outcome:
                    await self._step()
            except InvalidResourceRequestError as error:  # The cluster has shrunk since the job was accepted.
                self._tally.end(Outcome(FinalStatus.FAILED, 2, str(error)))
        outcome = self._tally.outcome
        assert outcome
        await self._manager.finish(outcome.status, f"{outcome.summary}\n{outcome.last_output}".strip())
        return outcome

    async def _step(self) -> None:
        tally, plan = self._tally, self._plan
        limit_ms = plan.timeout_ms if tally.started else plan.start_timeout_ms
        left_s = (self._clock_started_ms + limit_ms - now_ms()) / 1000 if limit_ms else _BEAT_S
        allocation = await self._manager.allocate(tally.progress, wait=min(left_s, _BEAT_S))
        if allocation.granted and not tally.started:
            self._clock_started_ms = now_ms()
        lost = [
            status
            for status in allocation.completed
            if status.id not in self._running and status.id not in self._given_back
        ]
        for status in allocation.completed:
            self._ended(status)
        if left_s <= 0 and (tally.started or not allocation.granted):
            tally.time_out(limit_ms)
        if tally.outcome:
            return
        if newly := set(allocation.warned) - self._warned:
            self._note(f"{count_of(len(newly), 'instance')} will be preempted, unless another queue's need passes")
        self._warned = set(allocation.warned)
        if lost:  # Granted and lost before we fetched them. The rest of such a gang is of no use.
            self._ask(plan.instances if plan.gang else len(lost))
        await self._start_all(allocation.granted, wanted=not (lost and plan.gang))
        await asyncio.gather(*map(self._stop, tally.doomed & self._running.keys()))

    def _ask(self, count: int) -> None:
        if count and self._plan.gang:
            self._manager.ask_gang([(self._plan.size, count)])
        elif count:
            self._manager.ask(self._plan.size, count)

    async def _start_all(self, granted: tuple[Container, ...], wanted: bool) -> None:
        # Every rank is given out first, so that a gang is whole before any start can fail.
        ranks = [self._tally.assign(container.id) if wanted else None for container in granted]
        await asyncio.gather(*map(self._start, granted, ranks))

    async def _start(self, container: Container, rank: int | None) -> None:
        if rank is None:
            self._give_back(container.id)
            return
        launch = self._plan.launch
        env = launch.env | {"MOHAIR_RANK": str(rank), "MOHAIR_SIZE": str(self._plan.instances)}
        self._running[container.id] = container.node
        try:
            await self._nodes.start(container, replace(launch, env=env))
        except MohairError as error:
            self._ended(ContainerStatus(container.id, ContainerState.COMPLETE, ExitStatus.INVALID, str(error)))
            self._give_back(container.id)
        else:
            self._on_start(container)

    async def _stop(self, container_id: ContainerId) -> None:
        """Through its node if we can, which reports the end only when the processes have gone."""
        try:
            await self._nodes.stop(container_id, self._running[container_id])
        except MohairError:
            self._manager.release(container_id)

    def _ended(self, status: ContainerStatus) -> None:
        self._nodes.forget(status.id)
        self._given_back.discard(status.id)
        if self._running.pop(status.id, None) and not self._tally.outcome:
            count, reason = self._tally.ended(status)
            if reason:
                self._note(reason)
            self._ask(count)

    def _give_back(self, container_id: ContainerId) -> None:
        self._given_back.add(container_id)
        self._manager.release(container_id)
