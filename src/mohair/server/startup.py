"""What a starting manager makes of what the last one left in the store."""

import secrets

from msgspec.structs import replace

from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, AttemptState, ContainerState, ExitStatus, FinalStatus, MasterKey
from mohair.model.resources import NOTHING
from mohair.model.tracking import NodeKeys
from mohair.store.database import Database
from mohair.wire.tokens import Signer

_CUT_SHORT = "The cluster stopped unexpectedly before this had ended."


def begin_term(database: Database, now_ms: int) -> Signer:
    """The saved keys, or new ones, under a start time that no earlier manager has had."""
    last = database.fact("signer", Signer)
    if last:
        keys = replace(last.node_keys, manager_id=max(now_ms, last.node_keys.manager_id + 1))
        signer = replace(last, node_keys=keys)
    else:
        signer = Signer(_new_key(), NodeKeys(now_ms, _new_key(), _new_key()))
    database.put_fact("signer", signer)
    for application in database.unfinished():
        _close_out(database, application, now_ms)
    return signer


def _new_key() -> MasterKey:
    return MasterKey(secrets.randbits(31), secrets.token_bytes(32))


def _close_out(database: Database, application: ApplicationId, now_ms: int) -> None:
    stored = database.application(application)
    assert stored
    report, attempts = stored
    memory_mib_ms = vcore_ms = 0
    for attempt in attempts:
        for container in database.containers(attempt.id):
            held_ms = max((container.finished_ms or now_ms) - container.created_ms, 0)
            memory_mib_ms += container.size.memory_mib * held_ms
            vcore_ms += container.size.vcores * held_ms
            if container.state is not ContainerState.COMPLETE:
                ended = replace(container, state=ContainerState.COMPLETE, exit_status=ExitStatus.ABORTED)
                database.put_container(replace(ended, finished_ms=now_ms, diagnostics=_CUT_SHORT))
    last_state = AttemptState.FINISHED if report.state.ended else AttemptState.FAILED
    attempts = tuple(a if a.state.ended else replace(a, state=last_state, finished_ms=now_ms) for a in attempts)
    if not report.state.ended:
        report = replace(report, state=ApplicationState.FAILED, final_status=FinalStatus.FAILED)
        report = replace(report, finished_ms=now_ms, diagnostics=_CUT_SHORT)
        # What was stored is from its last change of state, which may be days ago.
        report = replace(report, memory_mib_seconds=memory_mib_ms // 1000, vcore_seconds=vcore_ms // 1000)
    database.put_application(replace(report, container_count=0, used=NOTHING), attempts)
