"""Prepares what the nodes of one process share, before any of them starts."""

import asyncio
from contextlib import AsyncExitStack

from msgspec import Struct

from mohair.config.yarn_site import ClusterSettings
from mohair.model.errors import InputError
from mohair.model.resources import GPU
from mohair.node import gpus, processes, users
from mohair.node.directories import NodeDirectories
from mohair.node.state_store import StateStore
from mohair.store.state_dir import StateDir
from mohair.system import host


class Machine(Struct, frozen=True):
    """What the nodes of one process share. `lock` is the process's hold on its `state_dir`.

    All that is set up for them is taken down by `stack`, which closes the state store and then unwinds `after_close`.
    `gpus` has each node's devices, and `warnings` is complete once that is done.
    """

    state_dir: StateDir
    lock: int
    settings: ClusterSettings
    directories: NodeDirectories
    state_store: StateStore
    gpus: asyncio.Future[list[list[int]]]
    warnings: list[str]
    stack: AsyncExitStack
    after_close: AsyncExitStack


async def prepare_machine(
    state_dir: StateDir, lock: int, settings: ClusterSettings, node_count: int, stack: AsyncExitStack
) -> Machine:
    """Check that containers can run here, make the directories and open the state store.

    The search for GPUs is slow, so it goes on in a thread while the caller does other work.
    """
    directories = NodeDirectories(state_dir, settings)
    warnings: list[str] = []
    devices = asyncio.get_running_loop().run_in_executor(None, _gpus_by_node, settings, node_count, warnings)
    await asyncio.to_thread(_check_and_make_directories, settings, directories, warnings)
    after_close = await stack.enter_async_context(AsyncExitStack())
    state_store = await asyncio.to_thread(StateStore, state_dir.node_files / "nodes.db")
    stack.push_async_callback(state_store.close)
    if (previous := await state_store.get_value("files", str)) != str(directories.files):
        if previous and await state_store.may_have_running():
            raise InputError(
                f"this node still has containers in {previous}; set yarn.nodemanager.local-dirs as it was, "
                "and change it once they have ended"
            )
        await state_store.put_value("files", str(directories.files))
    return Machine(state_dir, lock, settings, directories, state_store, devices, warnings, stack, after_close)


def _check_and_make_directories(settings: ClusterSettings, directories: NodeDirectories, warnings: list[str]) -> None:
    processes.program("bash")
    host.boot_id()  # It is cached, so later calls do not block the event loop.
    if settings.node.submitters is not None:
        users.require_root()
        if settings.access.insecure:
            raise InputError(
                "mohair.node.run-as-submitter needs submitters who have proved their names, so not --insecure"
            )
        if not settings.access.secret_file:
            warnings.append("without a secret file only root may connect, so submitters' masters cannot run")
    warnings += directories.prepare()


def _gpus_by_node(settings: ClusterSettings, node_count: int, warnings: list[str]) -> list[list[int]]:
    found = gpus.discover() if settings.node.gpus is None else settings.node.gpus
    per_node = settings.node.capacity.get(GPU)
    if 0 < len(found) < per_node * node_count:
        warnings.append(f"the settings give {per_node * node_count} GPUs in all, and this machine has {len(found)}")
    return gpus.divide(found, per_node, node_count)
