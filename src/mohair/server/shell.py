"""Drives the manager's core with the real clock, store and network."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from typing import TypeVar, assert_never

from msgspec.structs import replace

from mohair.client.node import AsyncNodeClient
from mohair.manager import effects, events
from mohair.manager.core import Manager
from mohair.model.errors import MohairError, StoreError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.settings import ManagerSettings
from mohair.net.tasks import Background, Bells
from mohair.server.tally import Tally
from mohair.store.writer import Store
from mohair.system.common import groups_of, now_ms
from mohair.wire import credentials, pb
from mohair.wire.calls import LONGEST_WAIT_S
from mohair.wire.tokens import MASTER_TOKEN, Signer

Answer = TypeVar("Answer")

_JUMP_MS = 1000
_LONGEST_TIMER_S = 3600.0

log = logging.getLogger(__name__)


def _clock_offset_ms() -> int:
    return now_ms() - time.monotonic_ns() // 1_000_000


class Shell:
    """Only the event loop's thread calls `step`, and `step` never waits, so the core needs no lock."""

    def __init__(self, settings: ManagerSettings, store: Store, signer: Signer) -> None:
        self._core = Manager(settings, signer.node_keys.manager_id)
        self.state = self._core.state
        self.store = store
        self.signer = signer
        self.bells = Bells()
        self.tally = Tally()
        self.guessed_ids: set[ApplicationId] = set()  # Submitted under, though not yet issued.
        self._work = Background()
        self._timer: asyncio.TimerHandle | None = None
        self._clock_offset_ms = _clock_offset_ms()

    def step(self, event: events.Event[Answer]) -> Answer:
        jump_ms = _clock_offset_ms() - self._clock_offset_ms
        if abs(jump_ms) > _JUMP_MS:
            self._clock_offset_ms += jump_ms
            self.step(events.ClockJumped(jump_ms))
        began = time.perf_counter()
        answer, to_do = self._core.step(now_ms(), event)
        self.tally.steps.add(time.perf_counter() - began)
        for effect in to_do:
            self._perform(effect)
        return answer

    async def groups_of(self, user: str) -> tuple[str, ...]:
        """Looked up only where a queue file or an ACL may go by them."""
        scheduler, fixed = self.state.scheduler.policy.settings, self.state.settings.user_groups
        if user in fixed or not (scheduler.queues or scheduler.acls_enabled):
            return fixed.get(user, ())
        return await asyncio.to_thread(groups_of, user)

    async def await_news(self, subject: Hashable, has_news: Callable[[], bool], wait_ms: int) -> pb.AwaitResponse:
        return pb.AwaitResponse(news=await self.bells.until(subject, has_news, min(wait_ms / 1000, LONGEST_WAIT_S)))

    async def close(self) -> None:
        await self._work.cancel()
        if self._timer:
            self._timer.cancel()

    def _perform(self, effect: effects.Effect) -> None:
        match effect:
            case effects.Notify(subject):
                self.bells.ring(subject)
            case effects.RecordContainer(container):
                self.tally.note_container(container, self._is_master(container.id), self.state.now_ms)
                self.store.write_soon(lambda database: database.put_container(container))
            case effects.RecordApplication(report, attempts):
                fields = {"application": report.id, "state": report.state, "queue": report.queue, "user": report.user}
                log.info("%s is %s", report.id, report.state, extra=fields)
                self.tally.note_application(report)
                self.store.write_soon(lambda database: database.put_application(report, attempts))
            case effects.SaveSubmission(report, submission):
                self.tally.note_submission(report)
                # Handed to the store now, so that no later record can be overtaken by it.
                saved = self.store.run(lambda database: database.put_submission(report, submission))
                self._work.start(self._report_save(report.id, saved))
            case effects.LaunchMaster():
                self._work.start(self._launch(effect))
            case effects.WakeAt(at_ms):
                if self._timer:
                    self._timer.cancel()
                delay_s = min((at_ms + 1 - now_ms()) / 1000, _LONGEST_TIMER_S)
                self._timer = asyncio.get_running_loop().call_later(max(delay_s, 0), self.step, events.Tick())
            case _:
                assert_never(effect)

    def _is_master(self, container: ContainerId) -> bool:
        app = self.state.applications.get(container.application)
        return bool(app and app.attempts and app.attempts[-1].master_container == container)

    async def _report_save(self, application: ApplicationId, saved: asyncio.Future[None]) -> None:
        try:
            await saved
        except StoreError as error:
            self.step(events.SubmissionSaved(application, str(error)))
        else:
            self.step(events.SubmissionSaved(application))

    async def _launch(self, effect: effects.LaunchMaster) -> None:
        """The manager starts a master just as a master starts a worker."""
        container, attempt, signer = effect.container, effect.container.id.attempt, self.signer
        token = signer.container_token(
            container, effect.user, now_ms(), self.state.settings.grant_expiry_ms, for_master=True
        )
        node_tokens = {container.node: signer.node_token(attempt, container.node, effect.user)}
        try:
            held = credentials.load(effect.launch.tokens)
            # A submitter that is itself a master passes its own token on, and Java would pick that one.
            kept = {alias: each for alias, each in held.tokens.items() if each.kind != MASTER_TOKEN}
            tokens = credentials.dump(replace(held, tokens=kept | {"": signer.master_token(attempt)}))
            async with AsyncNodeClient(node_tokens, leave_running=True) as node:
                await node.start(replace(container, token=token), replace(effect.launch, tokens=tokens))
        except MohairError as error:
            self.step(events.MasterLaunched(attempt, str(error)))
        else:
            self.step(events.MasterLaunched(attempt))
