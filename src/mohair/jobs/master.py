"""The application master of a job."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.jobs.spec import Plan
from mohair.jobs.tally import Outcome, Tally
from mohair.model.errors import MohairError
from mohair.model.ids import ContainerId
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus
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
        self._tally = Tally(plan.instances, plan.retries)
        # Finishing the application ends whatever still runs.
        self._nodes = AsyncNodeClient(manager.node_tokens, leave_running=True)
        self._given_back: set[ContainerId] = set()
        self._clock_started_ms = plan.submitted_ms
        self._said_waiting = False

    async def run(self) -> Outcome:
        async with self._nodes:
            await self._manager.register()
            self._manager.ask(self._plan.size, self._plan.instances)
            while not self._tally.outcome:
                await self._step()
        outcome = self._tally.outcome
        await self._manager.finish(outcome.status, f"{outcome.summary}\n{outcome.last_output}".strip())
        return outcome

    async def _step(self) -> None:
        tally, plan = self._tally, self._plan
        limit_ms = plan.timeout_ms if tally.started else plan.start_timeout_ms
        left_s = (self._clock_started_ms + limit_ms - now_ms()) / 1000 if limit_ms else _BEAT_S
        allocation = await self._manager.allocate(tally.progress, wait=min(left_s, _BEAT_S))
        for status in allocation.completed:
            self._ended(status)
        if left_s <= 0 and (tally.started or not allocation.granted):
            tally.time_out(limit_ms)
        if tally.outcome:
            return
        if allocation.granted and not tally.started:
            self._clock_started_ms = now_ms()
        await asyncio.gather(*map(self._start, allocation.granted))
        if not tally.started and not self._said_waiting and left_s >= _BEAT_S:
            self._said_waiting = True
            self._note(f"waiting for room: an instance needs {plan.size}, and {allocation.headroom} is free")

    async def _start(self, container: Container) -> None:
        if (rank := self._tally.assign(container.id)) is None:
            self._give_back(container.id)
            return
        launch = self._plan.launch
        env = launch.env | {"MOHAIR_RANK": str(rank), "MOHAIR_SIZE": str(self._plan.instances)}
        try:
            await self._nodes.start(container, replace(launch, env=env))
        except MohairError as error:
            self._ended(ContainerStatus(container.id, ContainerState.COMPLETE, ExitStatus.INVALID, str(error)))
            self._give_back(container.id)
        else:
            self._on_start(container)

    def _ended(self, status: ContainerStatus) -> None:
        self._nodes.forget(status.id)
        if status.id in self._given_back:
            self._given_back.remove(status.id)
        elif not self._tally.is_running(status.id):  # Granted and lost before we fetched it.
            self._manager.ask(self._plan.size)
        elif reason := self._tally.ended(status):
            self._note(reason)
            self._manager.ask(self._plan.size)

    def _give_back(self, container_id: ContainerId) -> None:
        self._given_back.add(container_id)
        self._manager.release(container_id)
