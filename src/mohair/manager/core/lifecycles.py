"""The four state machines, as tables.

A trigger either moves a thing, or is ignored for a reason given here. Any other pair is a bug in the
manager, since calls from outside are checked before they get this far.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from mohair.model.records import ApplicationState, AttemptState, NodeState

State = TypeVar("State", bound=StrEnum)


class Trigger(StrEnum):
    """What can move an application, an attempt, a container or a node to another state."""

    SAVED = auto()
    MASTER_GRANTED = auto()
    MASTER_LAUNCHED = auto()
    REGISTERED = auto()
    UNREGISTERED = auto()
    MASTER_GONE = auto()
    RETRIED = auto()
    FAILED = auto()
    KILLED = auto()
    FETCHED = auto()
    SEEN_RUNNING = auto()
    EXITED = auto()
    REVOKED = auto()
    REJOINED = auto()
    UNHEALTHY = auto()
    HEALTHY = auto()
    EXPIRED = auto()
    CHANGED = auto()
    LEFT = auto()
    DRAIN_STARTED = auto()
    RECOMMISSIONED = auto()
    DECOMMISSIONED = auto()


class ManagedContainerState(StrEnum):
    """A container's state in the manager, which is finer than clients are told."""

    ALLOCATED = "ALLOCATED"
    ACQUIRED = "ACQUIRED"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    REVOKED = "REVOKED"


class Stateful(Protocol[State]):
    state: State


class Lifecycle(Struct, Generic[State]):
    """A state machine. States without moves are final, and ignore every trigger, since reports arrive late."""

    moves: Mapping[State, Mapping[Trigger, State]]
    ignored: Mapping[tuple[State, Trigger], str]

    def advance(self, thing: Stateful[State], trigger: Trigger) -> bool:
        """Move the thing if the table says so, and say whether it moved."""
        if (moves := self.moves.get(thing.state)) and trigger in moves:
            thing.state = moves[trigger]
            return True
        assert not moves or (thing.state, trigger) in self.ignored, f"{trigger} cannot happen in {thing.state}"
        return False


_T, _App, _Att, _Con, _Node = Trigger, ApplicationState, AttemptState, ManagedContainerState, NodeState

_APPLICATION_ENDS = {_T.FAILED: _App.FAILED, _T.KILLED: _App.KILLED}
APPLICATION = Lifecycle[ApplicationState](
    {
        _App.NEW_SAVING: {_T.SAVED: _App.ACCEPTED, **_APPLICATION_ENDS},
        _App.ACCEPTED: {_T.REGISTERED: _App.RUNNING, _T.RETRIED: _App.ACCEPTED, **_APPLICATION_ENDS},
        _App.RUNNING: {_T.UNREGISTERED: _App.FINISHED, _T.RETRIED: _App.ACCEPTED, **_APPLICATION_ENDS},
    },
    ignored={(_App.RUNNING, _T.REGISTERED): "its master registers again with a new manager"},
)

_ATTEMPT_ENDS = {_T.MASTER_GONE: _Att.FAILED, _T.KILLED: _Att.KILLED}
ATTEMPT = Lifecycle[AttemptState](
    {
        # An unmanaged master needs no container, and counts as launched at once.
        _Att.SCHEDULED: {_T.MASTER_GRANTED: _Att.ALLOCATED, _T.MASTER_LAUNCHED: _Att.LAUNCHED, **_ATTEMPT_ENDS},
        # A quick master registers before the node's answer to the launch arrives.
        _Att.ALLOCATED: {_T.MASTER_LAUNCHED: _Att.LAUNCHED, _T.REGISTERED: _Att.RUNNING, **_ATTEMPT_ENDS},
        _Att.LAUNCHED: {_T.REGISTERED: _Att.RUNNING, **_ATTEMPT_ENDS},
        _Att.RUNNING: {_T.UNREGISTERED: _Att.FINISHING, **_ATTEMPT_ENDS},
        _Att.FINISHING: {_T.MASTER_GONE: _Att.FINISHED, _T.KILLED: _Att.FINISHED},
    },
    ignored={
        (_Att.RUNNING, _T.MASTER_LAUNCHED): "the master was quicker than the node's answer",
        (_Att.FINISHING, _T.MASTER_LAUNCHED): "the master was quicker than the node's answer",
        (_Att.RUNNING, _T.REGISTERED): "the master registers again with a new manager",
        (_Att.FINISHING, _T.REGISTERED): "the master registers again with a new manager",
        (_Att.FINISHING, _T.UNREGISTERED): "masters repeat the call until they see an answer",
    },
)

_CONTAINER_ENDS = {_T.EXITED: _Con.COMPLETED, _T.REVOKED: _Con.REVOKED}
CONTAINER = Lifecycle[ManagedContainerState](
    {
        _Con.ALLOCATED: {_T.FETCHED: _Con.ACQUIRED, **_CONTAINER_ENDS},
        _Con.ACQUIRED: {_T.SEEN_RUNNING: _Con.RUNNING, **_CONTAINER_ENDS},
        _Con.RUNNING: _CONTAINER_ENDS,
    },
    ignored={
        (_Con.ALLOCATED, _T.SEEN_RUNNING): "no token was issued, so the node is mistaken",
        (_Con.RUNNING, _T.SEEN_RUNNING): "every heartbeat lists it again",
    },
)

_NODE_ENDS = {_T.EXPIRED: _Node.LOST, _T.CHANGED: _Node.REBOOTED, _T.LEFT: _Node.SHUTDOWN}
NODE = Lifecycle[NodeState](
    {
        _Node.NEW: {_T.REJOINED: _Node.RUNNING, _T.EXPIRED: _Node.LOST, _T.LEFT: _Node.SHUTDOWN},
        _Node.RUNNING: {_T.UNHEALTHY: _Node.UNHEALTHY, _T.DRAIN_STARTED: _Node.DECOMMISSIONING, **_NODE_ENDS},
        _Node.UNHEALTHY: {_T.HEALTHY: _Node.RUNNING, _T.DRAIN_STARTED: _Node.DECOMMISSIONING, **_NODE_ENDS},
        _Node.DECOMMISSIONING: {
            _T.RECOMMISSIONED: _Node.RUNNING,
            _T.DECOMMISSIONED: _Node.DECOMMISSIONED,
            **_NODE_ENDS,
        },
    },
    ignored={
        (_Node.RUNNING, _T.HEALTHY): "every heartbeat reports the health again",
        (_Node.UNHEALTHY, _T.UNHEALTHY): "every heartbeat reports the health again",
        (_Node.DECOMMISSIONING, _T.UNHEALTHY): "it gets no new work either way",
        (_Node.DECOMMISSIONING, _T.HEALTHY): "it gets no new work either way",
        (_Node.DECOMMISSIONING, _T.DRAIN_STARTED): "only its timeout has changed",
    },
)
