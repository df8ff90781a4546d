"""Drives the manager's core with the real clock, store and network."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from mohair.client.node import AGENT_RESTART_MS
from mohair.manager.core import effects, events
from mohair.manager.core.applications import attempts_allowed
from mohair.manager.core.engine import Manager
from mohair.manager.history_repair import close_containers, record_previous_epoch_end
from mohair.manager.launcher import launch
from mohair.manager.metrics import Metrics
from mohair.model.errors import MohairError, StandbyError, StoreError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, Container
from mohair.model.settings import ManagerSettings
from mohair.model.units import count_of
from mohair.net.tasks import Background, Notifier
from mohair.store.writer import Store
from mohair.system.common import groups_of, now_ms
from mohair.wire import pb
from mohair.wire.calls import LONGEST_WAIT_S
from mohair.wire.tokens import Signer

Answer = TypeVar("Answer")

NODE_KEY = "node/"

_JUMP_MS = 1000
_LONGEST_TIMER_S = 3600.0

log = logging.getLogger(__name__)


class Shell:
    """Only the event loop's thread calls `step`, and `step` never waits, so the core needs no lock.

    Once `is_active` is false another manager may be in charge, and every step is refused.
    """

    def __init__(self, settings: ManagerSettings, store: Store, signer: Signer) -> None:
        self._core = Manager(settings, signer.node_keys.manager_id)
        self.state = self._core.state
        self.store = store
        self.signer = signer
        self.notifier = Notifier()
        self.metrics = Metrics()
        self.guessed_ids: set[ApplicationId] = set()  # Submitted under, though not yet issued.
        # A crash would undo these, so clients are still shown the state that each had before.
        self.unsaved_outcomes: dict[ApplicationId, ApplicationState] = {}
        self.is_active: Callable[[], bool] = lambda: True
        self.add_tokens: Callable[[effects.LaunchMaster], effects.LaunchMaster] = lambda order: order
        self._inherited: set[ApplicationId] = set()
        self._work = Background()
        self._timer: asyncio.TimerHandle | None = None
        self._clock_offset_ms = now_ms() - int(time.monotonic() * 1000)

    def recover(self, inheritance: events.Recover) -> None:
        for saved in inheritance.applications:
            self.metrics.note_recovery(saved)
            self._inherited.add(saved.report.id)
        self.step(inheritance)
        if count := len(inheritance.applications):
            log.info("carrying on with %s", count_of(count, "unfinished application"))

    def require_active(self) -> None:
        if not self.is_active():
            raise StandbyError("This manager is no longer the active one")

    def step(self, event: events.Event[Answer]) -> Answer:
        self.require_active()
        now, began = now_ms(), time.monotonic()
        if abs(jump_ms := now - int(began * 1000) - self._clock_offset_ms) > _JUMP_MS:
            self._clock_offset_ms += jump_ms
            self.step(events.ClockJumped(jump_ms))
        answer, to_do = self._core.step(now, event)
        self.metrics.steps.add(time.monotonic() - began)
        records = []
        for effect in to_do:  # One step may have thousands of the first two.
            if type(effect) is effects.Notify:
                self.notifier.notify(effect.subject)
            elif type(effect) is effects.RecordContainer:
                records.append(effect)
            else:
                self._perform(effect)
        if records:
            self.metrics.note_containers(records, self.state.now_ms)
            self.store.add_containers([record.report for record in records])
        return answer

    async def flush(self) -> None:
        """Returns when all that has happened is durable, and may be shown. Raises `StoreError` if it cannot be."""
        outcomes = list(self.unsaved_outcomes)
        await self.store.flush()
        for app_id in outcomes:
            self._show_outcome(app_id)

    def signed(self, container: Container, issued_ms: int) -> Container:
        app, valid_ms = self.state.applications[container.id.application], self.state.settings.grant_expiry_ms
        token = self.signer.container_token(container, app.user, issued_ms, valid_ms, app.is_master(container.id))
        return replace(container, token=token)

    async def groups_of(self, user: str) -> tuple[str, ...]:
        """Looked up only where a queue file or an ACL may go by them."""
        scheduler, fixed = self.state.scheduler.policy.settings, self.state.settings.user_groups
        if user in fixed or not (scheduler.queues or scheduler.acls_enabled):
            return fixed.get(user, ())
        return await asyncio.to_thread(groups_of, user)

    async def long_poll(self, subject: Hashable, has_updates: Callable[[], bool], wait_ms: int) -> pb.AwaitResponse:
        return pb.AwaitResponse(
            news=await self.notifier.until(subject, has_updates, min(wait_ms / 1000, LONGEST_WAIT_S))
        )

    async def close(self) -> None:
        self.is_active = lambda: False
        await self._work.cancel()
        if self._timer:
            self._timer.cancel()

    def _perform(self, effect: effects.Effect) -> None:
        match effect:
            case effects.RecordPreviousEpochEnd(node, status):
                self.store.write_soon(lambda database: record_previous_epoch_end(database, node, status, now_ms()))
            case effects.RecordApplication(report, attempts, scheduling_state):
                if report.state.ended and (before := self.metrics.unfinished.get(report.id)):
                    self.unsaved_outcomes[report.id] = before
                if self.metrics.note_application(report):
                    fields = {"state": report.state, "queue": report.queue, "user": report.user}
                    log.info("%s is %s", report.id, report.state, extra={"application": report.id, **fields})
                self.store.keep(
                    report.id, lambda database: database.put_application(report, attempts, scheduling_state)
                )
                if report.state.ended or not scheduling_state:
                    self._work.start(self._report_end(effect))
            case effects.RecordNode(node, registration):
                self.store.keep(node, lambda database: database.put_value(f"{NODE_KEY}{node}", registration))
            case effects.SaveSubmission(report, submission, scheduling_state):
                self.metrics.note_submission(report)
                # Handed to the store now, so that no later record can be overtaken by it.
                saved = self.store.run(lambda database: database.put_submission(report, submission, scheduling_state))
                self._work.start(self._report_save(report.id, saved))
            case effects.LaunchMaster():
                self._work.start(self._launch(effect))
            case effects.WakeAt(at_ms):
                if self._timer:
                    self._timer.cancel()
                delay_s = min((at_ms + 1 - now_ms()) / 1000, _LONGEST_TIMER_S)
                self._timer = asyncio.get_running_loop().call_later(max(delay_s, 0), self._tell, events.Tick())
            case _:
                raise AssertionError(f"unknown effect {effect}")

    async def _report_save(self, application: ApplicationId, saved: asyncio.Future[None]) -> None:
        try:
            await saved
        except StoreError as error:
            self.metrics.note_unsaved(application)
            self._tell(events.SubmissionSaved(application, str(error)))
        else:
            self._tell(events.SubmissionSaved(application))

    async def _report_end(self, record: effects.RecordApplication) -> None:
        app_id, is_last = record.report.id, not record.scheduling_state
        if is_last and app_id in self._inherited:
            self._inherited.remove(app_id)
            self.store.write_soon(lambda database: close_containers(database, record.attempts, now_ms()))
        await self.store.until_saved()
        self._show_outcome(app_id)
        if is_last:
            self._tell(events.EndSaved(app_id))

    def _show_outcome(self, app_id: ApplicationId) -> None:
        if self.unsaved_outcomes.pop(app_id, None):
            self.notifier.notify(app_id)

    async def _launch(self, order: effects.LaunchMaster) -> None:
        container, state = order.container.id, self.state

        def is_worth_it() -> bool:
            if not (live := state.live_attempt(container.attempt)) or container not in live[0].containers:
                return False
            return now_ms() < give_up_ms or attempts_allowed(state, live[0]) == 1

        await self.store.until_saved()
        give_up_ms = now_ms() + AGENT_RESTART_MS
        if not is_worth_it():
            return
        try:
            await launch(self.add_tokens(order), self.signer, state.settings.grant_expiry_ms, is_worth_it)
        except MohairError as error:
            self._tell(events.MasterLaunched(container.attempt, str(error)))
        else:
            self._tell(events.MasterLaunched(container.attempt))

    def _tell(self, event: events.Event[None]) -> None:
        """For news that has no caller to be turned away."""
        with suppress(StandbyError):
            self.step(event)
