"""What a client can do to an application, by RPC or by REST. Each returns once its result is durable."""

from mohair.manager.core import events
from mohair.manager.core.events import Answer
from mohair.manager.shell import Shell
from mohair.model.errors import StoreError, YarnError
from mohair.model.ids import ApplicationId, AttemptId
from mohair.model.records import ApplicationReport, ApplicationState
from mohair.model.requests import Submission

_LONGEST_REASON = 64 << 10


def new_id(shell: Shell) -> ApplicationId:
    """Never one that a submitter has guessed, or the submission under it would be taken for a repeat and lost."""
    while (app_id := shell.step(events.NewApplication())) in shell.guessed_ids:
        shell.guessed_ids.remove(app_id)
    return app_id


async def submit(shell: Shell, app_id: ApplicationId, user: str, submission: Submission) -> None:
    """A second submission under one id is taken for a repeat, and changes nothing."""
    applications = shell.state.applications
    if app_id.cluster_timestamp == shell.state.started_ms and app_id.number > shell.state.ids_issued:
        shell.guessed_ids.add(app_id)
    if app_id in applications or not await shell.store.run(lambda database: database.application(app_id)):
        groups = await shell.groups_of(user)
        shell.step(events.Submit(app_id, user, submission, groups))
        app = applications[app_id]
        await shell.notifier.until(app_id, lambda: app.state is not ApplicationState.NEW_SAVING, None)
        if app.scheduler_app and not app.finished_ms and app.state.ended:
            raise StoreError(f"The submission could not be saved: {app.diagnostics}")
        if app.state.ended:
            await shell.flush()


async def kill(shell: Shell, app_id: ApplicationId, user: str, diagnostics: str = "") -> None:
    """One that is not in memory has ended, if it ever was."""
    groups = await shell.groups_of(user)
    if app_id in shell.state.applications:
        reason = f" with diagnostic message: {diagnostics.strip()[:_LONGEST_REASON]}" if diagnostics.strip() else ""
        shell.step(events.Kill(app_id, f"Application {app_id} was killed by user {user}{reason}", user, groups))
        await _saved(shell)


async def fail_attempt(shell: Shell, attempt: AttemptId, user: str) -> None:
    groups = await shell.groups_of(user)
    if attempt.application in shell.state.applications:
        await _change(shell, events.FailAttempt(attempt, user, groups))


async def move(shell: Shell, report: ApplicationReport, user: str, queue: str) -> str:
    """Returns the queue's path."""
    if report.state.ended:
        raise YarnError(f"App in {report.state} state cannot be moved.")
    return await _change(shell, events.Move(report.id, queue, user, await shell.groups_of(user)))


async def set_priority(shell: Shell, report: ApplicationReport, user: str, priority: int) -> int:
    """Returns the priority that it has now. One that has ended keeps its own."""
    if report.state.ended:
        return report.priority
    return await _change(shell, events.SetPriority(report.id, priority, user, await shell.groups_of(user)))


async def set_lifetime(shell: Shell, report: ApplicationReport, user: str, expires_ms: int) -> int:
    if report.state.ended:
        return expires_ms
    return await _change(shell, events.SetLifetime(report.id, expires_ms, user, await shell.groups_of(user)))


async def _change(shell: Shell, event: events.Event[Answer]) -> Answer:
    answer = shell.step(event)
    await _saved(shell)
    return answer


async def _saved(shell: Shell) -> None:
    try:
        await shell.flush()
    except StoreError as error:
        shell.require_active()  # If not, the caller is to ask the next manager.
        raise StoreError(f"This has been done, but is not saved yet, and a crash would undo it: {error}") from None
