"""Loads what the last manager left in the store, and decides what of it to recover."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.access import AccessSettings
from mohair.manager.conversion import convert_waiting_jobs
from mohair.manager.core.engine import Manager
from mohair.manager.core.events import Recover
from mohair.manager.crashes import Leadership, barred_applications
from mohair.manager.history_repair import fail_unfinished, usage_from_history
from mohair.manager.security.delegation import Delegation, load_tokens, new_key
from mohair.manager.security.keys import SIGNER_KEY
from mohair.manager.shell import LAST_NUMBER_KEY, NODE_KEY, Shell
from mohair.model.filters import ApplicationFilter
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import NodeKeys, NodeRegistration
from mohair.store.database import Database
from mohair.store.writer import Store
from mohair.system.common import now_ms
from mohair.wire.tokens import Signer

_NOT_RECOVERED = "The cluster stopped unexpectedly before this had ended."
_BARRED = "The manager kept stopping with an internal error while it had this application. Its log has more."
_MANY = 1000
_NUMBERS_BEGIN_AGAIN = 1 << 30  # Hadoop's protocol has 31 bits for one.

log = logging.getLogger(__name__)


class RecoveredState(Struct, frozen=True):
    """The keys of a starting manager, the number of the last application, and its core's first event."""

    signer: Signer
    last_number: int
    first_event: Recover


async def start_shell(
    settings: ManagerSettings,
    store: Store,
    access: AccessSettings,
    service: str = "",
    demands_tokens: bool = False,
    leadership: Leadership | None = None,
) -> tuple[Shell, Delegation]:
    """Make a core, its shell and its delegation tokens from what is in the store. `service` is as for `Delegation`."""
    with _without_collection():
        recovered = await store.run(lambda database: load_state(database, now_ms(), settings.recovers))
        core = Manager(settings, recovered.signer.node_keys.manager_id, last_number=recovered.last_number)
        tokens = Delegation(store, core.state.applications, access, service, await store.run(load_tokens))
        shell = Shell(core, store, recovered.signer, tokens.add_tokens if demands_tokens else None, leadership)
        shell.recover(recovered.first_event)
        if len(recovered.first_event.applications) > _MANY:
            gc.collect()  # Once, now. Otherwise each generation's first collection would hold up the nodes.
    return shell, tokens


@contextmanager
def _without_collection() -> Iterator[None]:
    """Loading makes millions of objects and no garbage, and the collector would walk them over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_state(database: Database, now_ms: int, recovers: bool = True) -> RecoveredState:
    """Load the saved state and begin a new epoch. Applications that are not to be recovered are failed."""
    convert_waiting_jobs(database)
    unfinished = database.saved()
    kept, running_ms = [], {}
    barred = barred_applications(database, unfinished)
    for saved in unfinished:
        if saved.report.id in barred:
            log.error("failing %s, since the manager kept crashing with it", saved.report.id)
            fail_unfinished(database, saved, now_ms, _BARRED)
        elif recovers and saved.job and not saved.job.record:  # It has had no container.
            kept.append(saved)
        elif recovers:
            updated, own_running_ms = usage_from_history(database, saved, now_ms)
            kept.append(updated)
            running_ms.update(own_running_ms)
        else:
            fail_unfinished(database, saved, now_ms, _NOT_RECOVERED)
    # It tells this manager's containers from earlier ones', so it can start again when none of those is left.
    epoch = (database.get_value("epoch", int) or 0) + 1 if kept else 0
    database.put_value("epoch", epoch)
    nodes = list(database.get_values(NODE_KEY, NodeRegistration).values())
    first_event = Recover(epoch, kept, nodes, barred, running_ms)
    return RecoveredState(_signer(database, now_ms), _last_number(database), first_event)


def _last_number(database: Database) -> int:
    """The number after which applications' go on. Mohair 0.1 saved none, so there it is the history's highest."""
    if (number := database.get_value(LAST_NUMBER_KEY, int)) is None:
        ended = (report.id for report in database.ended_applications(ApplicationFilter()))
        number = max((each.number for each in (*ended, *database.unfinished())), default=0)
        database.put_value(LAST_NUMBER_KEY, number)
    return number if number < _NUMBERS_BEGIN_AGAIN else 0


def _signer(database: Database, now_ms: int) -> Signer:
    """The saved keys, or new ones, under a start time that no earlier manager has had."""
    if last := database.get_value(SIGNER_KEY, Signer):
        keys = replace(last.node_keys, manager_id=max(now_ms, last.node_keys.manager_id + 1))
        signer = replace(last, node_keys=keys)
    else:
        signer = Signer(new_key(), NodeKeys(now_ms, new_key(), new_key()))
    database.put_value(SIGNER_KEY, signer)
    return signer
