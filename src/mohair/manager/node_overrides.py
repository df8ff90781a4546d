"""Saves and restores the node overrides: the labels and drains that operators have set."""

import asyncio
import logging

from msgspec.structs import replace

from mohair.config.host_lists import read_host_lists
from mohair.manager.core import events, node_admin
from mohair.manager.core.events import Answer
from mohair.manager.included_hosts import included_by_other_names
from mohair.manager.shell import Shell
from mohair.model.errors import MohairError, StoreError
from mohair.model.node_overrides import HostLists, NodeOverrides

_STORED_KEY = "roster"  # The name under which 0.1 stored them.

log = logging.getLogger(__name__)


async def restore_node_overrides(shell: Shell) -> None:
    """Apply the saved overrides and the files of included and excluded hosts. Call it before any node joins."""
    if saved := await shell.store.run(lambda database: database.get_value(_STORED_KEY, NodeOverrides)):
        if saved.version != NodeOverrides().version:
            raise StoreError("the saved labels and drains of nodes are from a newer version of Mohair")
        shell.step(events.RestoreNodeOverrides(saved))
    if saved or shell.state.settings.included_hosts_file or shell.state.settings.excluded_hosts_file:
        try:
            await change_overrides(shell, events.HostsListed(await host_lists(shell), starting=True))
        except MohairError as error:  # Running jobs need a manager more than they need the lists.
            log.warning("the files of included and excluded hosts are not in force: %s", error)


async def host_lists(shell: Shell) -> HostLists:
    """Read the files of included and excluded hosts."""
    settings = shell.state.settings
    lists = await asyncio.to_thread(read_host_lists, settings.included_hosts_file, settings.excluded_hosts_file)
    return replace(lists, also_included=await included_by_other_names(shell.state, lists.included))


async def change_overrides(shell: Shell, event: events.Event[Answer]) -> Answer:
    """Apply an event that changes the overrides, and return its answer once they are durable."""
    answer, changed = shell.step(event), node_admin.worth_saving(shell.state, shell.state.node_overrides)
    shell.store.persist(_STORED_KEY, lambda database: database.put_value(_STORED_KEY, changed))
    await shell.flush()
    return answer
