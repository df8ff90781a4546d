"""What an application's owner or an administrator may change while it is unfinished."""

from mohair.manager import applications
from mohair.manager.events import Move, SetLifetime, SetPriority
from mohair.manager.state import Application, Deadline, State
from mohair.model.errors import ApplicationNotFoundError, YarnError
from mohair.model.records import ApplicationState

_ACTIVE = (ApplicationState.ACCEPTED, ApplicationState.RUNNING)


def move(state: State, event: Move) -> str:
    app = _modifiable(state, event)
    if app.state not in _ACTIVE or not app.claimant:
        raise YarnError(f"App in {app.state} state cannot be moved.")
    placements = [grant.placement for grant in app.grants.values()]
    state.scheduler.move(app.claimant, placements, event.queue, event.user, event.groups)
    applications.announce(state, app)
    return app.claimant.queue_name


def set_priority(state: State, event: SetPriority) -> int:
    app = _modifiable(state, event)
    if app.state.ended or not app.claimant:
        return app.claimant.priority if app.claimant else 0
    if app.state not in _ACTIVE:
        raise YarnError(f"Application in {app.state} state cannot update priority.")
    state.scheduler.set_priority(app.claimant, event.priority)
    applications.announce(state, app)
    return app.claimant.priority


def set_lifetime(state: State, event: SetLifetime) -> int:
    app = _modifiable(state, event)
    if app.state.ended:
        return app.expires_ms
    if app.state not in _ACTIVE:
        raise YarnError(f"Application is in {app.state} state can not update timeout.")
    if event.expires_ms <= state.now_ms:
        raise YarnError(f"The expiry time for {app.id} has already passed")
    app.expires_ms = event.expires_ms
    state.set_alarm(Deadline.LIFETIME, app.id, event.expires_ms - state.now_ms)
    applications.announce(state, app)
    return app.expires_ms


def _modifiable(state: State, event: Move | SetPriority | SetLifetime) -> Application:
    if not (app := state.applications.get(event.application)):
        raise ApplicationNotFoundError(f"Application with id '{event.application}' doesn't exist in RM.")
    applications.check_may_modify(state, app, event.user, event.groups)
    return app
