"""The four state machines, as tables.

A trigger either moves a thing, or is ignored for a reason given here. Any other pair is a bug in the
manager, since calls from outside are checked before they get this far.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Generic, Protocol, TypeVar

from mohair.model.records import ApplicationState, AttemptState, NodeState

State = TypeVar("State", bound=StrEnum)


class Trigger(StrEnum):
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
    SICKENED = auto()
    RECOVERED = auto()
    FELL_SILENT = auto()
    CHANGED = auto()
    LEFT = auto()
    DRAINED = auto()
    TAKEN_BACK = auto()
    RETIRED = auto()


class ManagedContainerState(StrEnum):
    """A container's state in the manager, which is finer than clients are told."""

    ALLOCATED = "ALLOCATED"
    ACQUIRED = "ACQUIRED"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    REVOKED = "REVOKED"


class Stateful(Protocol[State]):
    state: State


class Lifecycle(Generic[State]):
    """States without moves are final. News arrives late in a cluster, so those ignore every trigger."""

    def __init__(
        self, moves: Mapping[State, Mapping[Trigger, State]], ignored: Mapping[tuple[State, Trigger], str]
    ) -> None:
        self.moves = moves
        self.ignored = ignored

    def advance(self, thing: Stateful[State], trigger: Trigger) -> bool:
        """Move the thing if the table says so, and say whether it moved."""
        if (moves := self.moves.get(thing.state)) and trigger in moves:
            thing.state = moves[trigger]
            return True
        assert not moves or (thing.state, trigger) in self.ignored, f"{trigger} cannot happen in {thing.state}"
        return False


_T, _App, _Att = Trigger, ApplicationState, AttemptState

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

_CONTAINER_ENDS = {_T.EXITED: ManagedContainerState.COMPLETED, _T.REVOKED: ManagedContainerState.REVOKED}
CONTAINER = Lifecycle[ManagedContainerState](
    {
        ManagedContainerState.ALLOCATED: {_T.FETCHED: ManagedContainerState.ACQUIRED, **_CONTAINER_ENDS},
        ManagedContainerState.ACQUIRED: {_T.SEEN_RUNNING: ManagedContainerState.RUNNING, **_CONTAINER_ENDS},
        ManagedContainerState.RUNNING: _CONTAINER_ENDS,
    },
    ignored={
        (ManagedContainerState.ALLOCATED, _T.SEEN_RUNNING): "no token was issued, so the node is mistaken",
        (ManagedContainerState.RUNNING, _T.SEEN_RUNNING): "every heartbeat lists it again",
    },
)

_NODE_ENDS = {_T.FELL_SILENT: NodeState.LOST, _T.CHANGED: NodeState.REBOOTED, _T.LEFT: NodeState.SHUTDOWN}
NODE = Lifecycle[NodeState](
    {
        NodeState.NEW: {_T.REJOINED: NodeState.RUNNING, _T.FELL_SILENT: NodeState.LOST, _T.LEFT: NodeState.SHUTDOWN},
        NodeState.RUNNING: {_T.SICKENED: NodeState.UNHEALTHY, _T.DRAINED: NodeState.DECOMMISSIONING, **_NODE_ENDS},
        NodeState.UNHEALTHY: {_T.RECOVERED: NodeState.RUNNING, _T.DRAINED: NodeState.DECOMMISSIONING, **_NODE_ENDS},
        NodeState.DECOMMISSIONING: {
            _T.TAKEN_BACK: NodeState.RUNNING,
            _T.RETIRED: NodeState.DECOMMISSIONED,
            **_NODE_ENDS,
        },
    },
    ignored={
        (NodeState.RUNNING, _T.RECOVERED): "every heartbeat reports the health again",
        (NodeState.UNHEALTHY, _T.SICKENED): "every heartbeat reports the health again",
        (NodeState.DECOMMISSIONING, _T.SICKENED): "it gets no new work either way",
        (NodeState.DECOMMISSIONING, _T.RECOVERED): "it gets no new work either way",
        (NodeState.DECOMMISSIONING, _T.DRAINED): "only its timeout has changed",
    },
)
