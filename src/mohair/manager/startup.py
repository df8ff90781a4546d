"""What a starting manager makes of what the last one left in the store."""

from msgspec import Struct
from msgspec.structs import replace

from mohair.manager.core.events import Recover
from mohair.manager.history_repair import charged_for_history, cut_short
from mohair.manager.rpc.admin_service import restore_node_overrides
from mohair.manager.security.delegation import new_key
from mohair.manager.shell import NODE_KEY, Shell
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import NodeKeys, NodeRegistration
from mohair.store.database import Database
from mohair.store.writer import Store
from mohair.system.common import now_ms
from mohair.wire.tokens import Signer


class RecoveredState(Struct, frozen=True):
    signer: Signer
    inheritance: Recover


async def start_shell(settings: ManagerSettings, store: Store) -> Shell:
    term = await store.run(lambda database: begin_term(database, now_ms(), settings.recovers))
    shell = Shell(settings, store, term.signer)
    shell.recover(term.inheritance)
    await restore_node_overrides(shell)
    return shell


def begin_term(database: Database, now_ms: int, recovers: bool = True) -> RecoveredState:
    signer = _signer(database, now_ms)
    saved = database.saved()
    if not recovers:
        for application in saved:
            cut_short(database, application, now_ms)
        saved = []
    # It tells this manager's containers from its forerunners', so it can start again when none of theirs is left.
    epoch = (database.get_value("epoch", int) or 0) + 1 if saved else 0
    database.put_value("epoch", epoch)
    nodes = database.get_values(NODE_KEY, NodeRegistration)
    return RecoveredState(
        signer, Recover(epoch, [charged_for_history(database, each) for each in saved], list(nodes.values()))
    )


def _signer(database: Database, now_ms: int) -> Signer:
    """The saved keys, or new ones, under a start time that no earlier manager has had."""
    last = database.get_value("signer", Signer)
    if last:
        keys = replace(last.node_keys, manager_id=max(now_ms, last.node_keys.manager_id + 1))
        signer = replace(last, node_keys=keys)
    else:
        signer = Signer(new_key(), NodeKeys(now_ms, new_key(), new_key()))
    database.put_value("signer", signer)
    return signer
