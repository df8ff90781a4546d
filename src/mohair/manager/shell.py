"""Drives the manager's core with the real clock, store and network."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from mohair.manager.core import effects, events
from mohair.manager.core.applications import attempts_allowed
from mohair.manager.core.engine import Manager
from mohair.manager.core.event_log import EventLog
from mohair.manager.core.validate import is_small, validate
from mohair.manager.crashes import Leadership, crash
from mohair.manager.history_repair import close_containers, record_previous_epoch_end
from mohair.manager.job_cache import JobCache
from mohair.manager.measurement_history import record_measurements
from mohair.manager.metrics import Metrics
from mohair.model.errors import MohairError, StandbyError, StartInDoubtError, StoreError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, Container, ContainerReport
from mohair.model.saved import JobData
from mohair.model.units import count_of
from mohair.net.backoff import backoff
from mohair.net.listening import first_free_port
from mohair.net.tasks import Background, Notifier
from mohair.scheduler import views
from mohair.store.database import Database
from mohair.store.writer import Store
from mohair.system.common import groups_of, now_ms
from mohair.wire import pb
from mohair.wire.calls import MAX_WAIT_S
from mohair.wire.tokens import Signer

Answer = TypeVar("Answer")

NODE_KEY = "node/"
LAST_NUMBER_KEY = "last application number"
MAX_GRANTS = 1000  # In one step, which then takes a few milliseconds.
VALIDATION_BUDGET = 500

_CLOCK_JUMP_MS = 1000
_MAX_TIMER_S = 3600.0
_VALIDATE_EVERY_S = 60.0

log = logging.getLogger(__name__)


class Shell:
    """Gives events to the core, and performs the effects that it returns.

    Only the event loop's thread calls `step`, and `step` never waits, so the core needs no lock. Once the shell is
    closed or its `leadership` has lapsed, another manager may be active, and every step is refused.
    `add_tokens` returns the credentials with which an application's master is launched, given the submitter's.
    """

    def __init__(
        self,
        core: Manager,
        store: Store,
        signer: Signer,
        add_tokens: Callable[[ApplicationId, bytes], bytes] | None,
        leadership: Leadership | None,
    ) -> None:
        self.state = core.state
        self.store = store
        self.signer = signer
        self.notifier = Notifier()
        self.metrics = Metrics()
        self.guessed_ids: set[ApplicationId] = set()  # Ids that a client has submitted before they were issued.
        self.unused_ids: dict[ApplicationId, None] = {}  # Issued lately, and so known not to be in the history.
        self.just_saved: set[ApplicationId] = set()  # Durable submissions whose `SubmissionSaved` is yet to come.
        self.jobs = JobCache(store, self._is_unfinished, add_tokens)
        # A crash would undo these, so clients are still shown the state that each had before.
        self.unsaved_outcomes: dict[ApplicationId, ApplicationState] = {}
        self._core = core
        self._add_tokens = add_tokens
        self._leadership = leadership
        self._closed = False
        self._last_submitted: ApplicationId | None = None
        self._recovered: set[ApplicationId] = set()
        self._tasks = Background()
        self._timer: asyncio.TimerHandle | None = None
        self._started_s = time.monotonic()
        self._clock_offset_ms = now_ms() - int(self._started_s * 1000)
        self._event_log = EventLog()
        self._validate_at_s = self._started_s + _VALIDATE_EVERY_S

    def recover(self, event: events.Recover) -> None:
        """Recover the previous manager's state. The state is validated as soon as the recovery is over."""
        for saved in event.applications:
            self.metrics.note_recovery(saved)
            self._recovered.add(saved.report.id)
            self._validate_at_s = 0
        self.step(event)
        self.step(events.Loaded())
        if count := len(event.applications):
            log.info("recovering %s", count_of(count, "unfinished application"))

    def require_active(self) -> None:
        if self._closed or (self._leadership and not self._leadership.holds()):
            raise StandbyError("This manager is no longer the active one")

    def step(self, event: events.Event[Answer]) -> Answer:
        """Apply an event and return its answer. A refusal is a `MohairError`; any other error ends the process."""
        self.require_active()
        now, began = now_ms(), time.monotonic()
        if abs(jump_ms := now - int(began * 1000) - self._clock_offset_ms) > _CLOCK_JUMP_MS:
            self._clock_offset_ms += jump_ms
            self.step(events.ClockJumped(jump_ms))
            now = self.state.now_ms
        try:
            answer, step_effects = self._core.step(now, event)
        except MohairError:
            raise
        except Exception as error:
            self._crash(error, event)
        self.metrics.steps.add(time.monotonic() - began)
        try:
            if began >= self._validate_at_s and not self.state.recovering:
                self._validate_at_s = began + _VALIDATE_EVERY_S
                if is_small(self.state, VALIDATION_BUDGET):  # Otherwise `self_checks` takes it in parts.
                    validate(self.state)
            if step_effects:
                self._perform_all(step_effects)
        except Exception as error:
            self._crash(error, event)
        if step_effects or type(event) is not events.NodeHeartbeat:  # Heartbeats with no effect would fill the log.
            self._event_log.add(now, event)
        return answer

    def check(self, work: Callable[[], Answer]) -> Answer:
        """Do a check of the state between steps. Its failure ends the process."""
        try:
            return work()
        except Exception as error:
            self._crash(error, events.Tick())

    async def flush(self) -> None:
        """Wait until all that has happened is durable, and may be shown. Raises `StoreError` if it cannot be."""
        outcomes = list(self.unsaved_outcomes)
        await self.store.flush()
        for app_id in outcomes:
            self._publish_outcome(app_id)

    def use_signer(self, signer: Signer) -> None:
        """Sign with these keys from now on."""
        self.signer = signer

    def signed(self, container: Container, issued_ms: int) -> Container:
        """The container with its token."""
        app, valid_ms = self.state.applications[container.id.application], self.state.settings.grant_expiry_ms
        token = self.signer.container_token(container, app.user, issued_ms, valid_ms, app.is_master(container.id))
        return replace(container, token=token)

    async def groups_of(self, user: str) -> tuple[str, ...]:
        """The user's groups. The system is asked only where a queue file or an ACL may go by them."""
        scheduler, fixed = self.state.scheduler.settings, self.state.settings.user_groups
        if user in fixed or not (scheduler.queues or scheduler.acls_enabled):
            return fixed.get(user, ())
        return await asyncio.to_thread(groups_of, user)

    async def long_poll(self, subject: Hashable, has_updates: Callable[[], bool], wait_ms: int) -> pb.AwaitResponse:
        """Answer once there are updates about the subject, or the wait is over."""
        wait_s = min(wait_ms / 1000, MAX_WAIT_S)
        return pb.AwaitResponse(has_updates=await self.notifier.until(subject, has_updates, wait_s))

    async def close(self) -> None:
        self._closed = True
        await self._tasks.cancel()
        if self._timer:
            self._timer.cancel()

    def _is_unfinished(self, app_id: ApplicationId) -> bool:
        return bool((app := self.state.applications.get(app_id)) and not app.state.ended)

    def _crash(self, error: Exception, event: object) -> NoReturn:
        crash(error, event, self._event_log, time.monotonic() - self._started_s, self.store, self._leadership)

    def _perform_all(self, step_effects: list[effects.Effect]) -> None:
        """Perform a step's effects. Nothing reaches the disk until all else has succeeded."""
        records: list[ContainerReport] = []
        submissions = []
        for effect in step_effects:
            if type(effect) is effects.Notify:  # One step may have thousands.
                self.notifier.notify(effect.subject)
            elif type(effect) is effects.RecordContainers:
                records += effect.reports
                self.metrics.note_containers(effect)
                for report in effect.reports if effect.resized else ():
                    self.store.write_soon(partial(Database.count_resize, report=report, at_ms=self.state.now_ms))
            elif type(effect) is effects.SaveSubmission:
                submissions.append(effect)
            else:
                self._perform(effect)
        if records:
            self.store.add_containers(records)
        self.metrics.note_use(views.used(self.state.scheduler), self.state.now_ms)
        for submission in submissions:
            self._save_submission(submission)

    def _perform(self, effect: effects.Effect) -> None:
        match effect:
            case effects.RecordPreviousEpochEnd(node, status):
                self.store.write_soon(lambda database: record_previous_epoch_end(database, node, status, now_ms()))
            case effects.RecordApplication(report, attempts, scheduling):
                if report.state.ended and (before := self.metrics.unfinished.get(report.id)):
                    self.unsaved_outcomes[report.id] = before
                if self.metrics.note_application(report):
                    fields = {"state": report.state, "queue": report.queue, "user": report.user}
                    log.info("%s is %s", report.id, report.state, extra={"application": report.id, **fields})
                self.store.persist(report.id, lambda database: database.put_application(report, attempts, scheduling))
                if report.state.ended or not scheduling:
                    self._save_end(effect)
            case effects.RecordMeasurements():
                self.store.write_soon(partial(record_measurements, effect=effect))
            case effects.RecordNode(node, registration):
                self.store.persist(node, lambda database: database.put_value(f"{NODE_KEY}{node}", registration))
            case effects.LaunchMaster():
                self._start(self._launch(effect), effect)
            case effects.SaveJob():
                self._save_job(effect)
            case effects.LaunchInstance():
                self._start(self._launch_instance(effect), effect)
            case effects.FindPort():
                self._start(self._find_port(effect), effect)
            case effects.FindEnd():
                self._start(self._find_end(effect), effect)
            case effects.JobCrashed(app_id, error):
                log.error("failing %s after an internal error in its controller", app_id, exc_info=error)
            case effects.WakeAt(at_ms):
                if self._timer:
                    self._timer.cancel()
                delay_s = min((at_ms + 1 - now_ms()) / 1000, _MAX_TIMER_S)
                self._timer = asyncio.get_running_loop().call_later(
                    max(delay_s, 0), self._step_if_active, events.Tick()
                )
            case _:
                raise AssertionError(f"unknown effect {type(effect).__name__}")

    def _start(self, work: Coroutine[None, None, None], effect: effects.Effect) -> None:
        """Perform an effect in the background. The core waits for its outcome, so it must not fail unnoticed."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self._crash(error, effect)

        self._tasks.start(work).add_done_callback(check)

    def _save_submission(self, effect: effects.SaveSubmission) -> None:
        report, last_number = effect.report, self.state.ids_issued
        self.metrics.note_submission(report)

        def write(database: Database) -> None:
            database.put_submission(report, effect.submission, effect.scheduling_state)
            database.put_value(LAST_NUMBER_KEY, last_number)
            if effect.job_data:
                database.put_job_data(report.id, effect.job_data)

        # Handed to the store now, so that no later record can be overtaken by it.
        saved = self.store.save(write, overlaps=self._last_submitted in self.metrics.unfinished)
        self._last_submitted = report.id
        if effect.job_data:
            self.jobs.keep_launch(report.id, effect.job_data[JobData.LAUNCH])
        saved.add_done_callback(partial(self._on_submission_saved, report.id))

    def _on_submission_saved(self, app_id: ApplicationId, saved: asyncio.Future[None]) -> None:
        if isinstance(error := saved.exception(), Exception):  # It was rolled back, so only this submission is harmed.
            self.metrics.note_unsaved(app_id)
            self.jobs.forget(app_id)
            self._step_if_active(events.SubmissionSaved(app_id, _diagnostics_of(error, f"saving {app_id}")))
        else:  # The reply goes first, so that the submitter prepares its next job while this one is placed.
            self.just_saved.add(app_id)
            self.notifier.notify(app_id)
            asyncio.get_running_loop().call_soon(self._accept, app_id)

    def _accept(self, app_id: ApplicationId) -> None:
        self.just_saved.discard(app_id)
        self._step_if_active(events.SubmissionSaved(app_id))

    def _save_job(self, effect: effects.SaveJob) -> None:
        app_id, parts = effect.application, effect.parts
        if effect.is_last:  # Its application's last record follows, and is waited for.
            self.jobs.forget(app_id)
            self.store.persist((app_id, effect.number), lambda database: database.end_job(app_id, parts))
        else:
            self.store.persist((app_id, effect.number), lambda database: database.put_job_data(app_id, parts))
            self.store.when_saved(partial(self._step_if_active, events.JobSaved(app_id, effect.number)))

    async def _find_port(self, effect: effects.FindPort) -> None:
        port = await asyncio.to_thread(first_free_port, effect.request.host, effect.request.candidates)
        self._step_if_active(events.PortFound(effect.application, effect.request, port))

    async def _find_end(self, effect: effects.FindEnd) -> None:
        for pause_s in backoff(1, 30):
            try:
                found = await self.store.run(lambda database: database.application(effect.predecessor))
            except StoreError:
                await asyncio.sleep(pause_s)
            else:
                status = found.report.final_status if found else None
                self._step_if_active(events.PredecessorEnded(effect.application, effect.predecessor, status))
                return

    def _save_end(self, record: effects.RecordApplication) -> None:
        app_id, is_last = record.report.id, not record.scheduling_state
        if is_last and app_id in self._recovered:
            self._recovered.remove(app_id)
            self.store.write_soon(lambda database: close_containers(database, record.attempts, now_ms()))
        self.store.when_saved(partial(self._on_end_saved, app_id, is_last))

    def _on_end_saved(self, app_id: ApplicationId, is_last: bool) -> None:
        self._publish_outcome(app_id)
        if is_last:
            self._step_if_active(events.EndSaved(app_id))

    def _publish_outcome(self, app_id: ApplicationId) -> None:
        if self.unsaved_outcomes.pop(app_id, None):
            self.notifier.notify(app_id)

    async def _launch(self, effect: effects.LaunchMaster) -> None:
        container, state = effect.container.id, self.state

        def is_wanted() -> bool:
            if not (live := state.live_attempt(container.attempt)) or container not in live[0].containers:
                return False
            return time.monotonic() < give_up_s or attempts_allowed(state, live[0]) == 1

        await self.store.until_saved()
        try:
            # These load the whole client package, which a manager that launches no master is spared.
            from mohair.client.node import AGENT_RESTART_MS
            from mohair.manager import launcher

            give_up_s = time.monotonic() + AGENT_RESTART_MS / 1000
            if not is_wanted():
                return
            launch = effect.launch
            if self._add_tokens:
                launch = replace(launch, tokens=self._add_tokens(container.application, launch.tokens))
            launch = launcher.with_master_token(launch, effect.container, self.signer)
            await launcher.start(self.signed(effect.container, now_ms()), effect.user, launch, self.signer, is_wanted)
        except Exception as error:  # A launch is the submitter's data, and changes no state.
            self._step_if_active(
                events.MasterLaunched(container.attempt, _diagnostics_of(error, f"launching {container}"))
            )
        else:
            self._step_if_active(events.MasterLaunched(container.attempt))

    async def _launch_instance(self, effect: effects.LaunchInstance) -> None:
        container = effect.container

        def is_wanted() -> bool:
            return bool((live := self.state.live_attempt(container.id.attempt)) and container.id in live[0].containers)

        try:
            from mohair.jobs.script import script_launch
            from mohair.manager import launcher

            if (job := await self.jobs.launch(container.id.application)) and is_wanted():
                launch = script_launch(job, effect.batch)
                await launcher.start(self.signed(container, now_ms()), effect.user, launch, self.signer, is_wanted)
        except Exception as error:  # A node that does not answer is tried for as long as the container is wanted.
            why = _diagnostics_of(error, f"launching {container.id}")
            self._step_if_active(events.LaunchFailed(container.id, why, in_doubt=isinstance(error, StartInDoubtError)))

    def _step_if_active(self, event: events.Event[None]) -> None:
        """Apply an event that has no caller, or drop it if this manager is no longer active."""
        with suppress(StandbyError):
            self.step(event)


def _diagnostics_of(error: Exception, action: str) -> str:
    """The diagnostics of an effect that failed. An unexpected error is logged too."""
    if isinstance(error, MohairError):
        return str(error)
    log.error("%s failed", action, exc_info=error)
    return f"an internal error, of which the manager's log has more: {type(error).__name__}"
