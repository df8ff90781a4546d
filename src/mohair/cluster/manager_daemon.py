"""The process that is `mohair manager`."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

import uvloop

from mohair.cluster import process
from mohair.cluster.home import Home, Recipe
from mohair.cluster.manager import ManagerHost
from mohair.config.access import CERTIFICATE_FILE
from mohair.config.discovery import CLIENT_ADDRESS, HOSTNAME, LOOPBACK, MANAGER_PORTS, WEB_ADDRESS
from mohair.config.site import ClusterSettings
from mohair.config.standby import NO_ZOOKEEPER, ZOOKEEPER, require_kazoo
from mohair.model.errors import InputError
from mohair.net import listening
from mohair.net.door import Door, open_door
from mohair.net.tasks import first_of
from mohair.store.database import REPLICA_FACT, Database
from mohair.store.writer import Store

log = logging.getLogger(__name__)


def serve(home: Home, recipe: Recipe, note: Callable[[str], None]) -> None:
    """Run a manager until it is told to stop. Applications are left running, for the next one."""
    settings = recipe.interpret(str(home.path))
    if settings.standby:
        require_kazoo()
    named = (recipe.settings.get(HOSTNAME) or recipe.settings.get(CLIENT_ADDRESS) or LOOPBACK).partition(":")[0].strip()
    door = open_door(settings.access, settings.access.bind_host or named)
    host = socket.getfqdn() if named == listening.EVERY_INTERFACE else named
    for warning in door.warnings:
        note(f"warning: {warning}")
    if door.secret and not door.tls and not listening.is_loopback(door.interface):
        note(f"warning: tokens and shipped files reach the web port in the clear; set {CERTIFICATE_FILE} for HTTPS")
    home.occupy_as("manager")
    process.settle(settings.logs_as_json, process.SERVER_OPEN_FILES)
    leaves_zookeeper = recipe.settings.get(ZOOKEEPER, "").lower() == NO_ZOOKEEPER
    uvloop.run(_serve(ManagerHost(home, recipe, settings, door, host), home, settings, door, leaves_zookeeper, note))


async def _serve(
    manager: ManagerHost,
    home: Home,
    settings: ClusterSettings,
    door: Door,
    leaves_zookeeper: bool,
    note: Callable[[str], None],
) -> None:
    told_to_stop = process.stop_signal()
    async with AsyncExitStack() as stack:
        web_port = settings.ports.get(WEB_ADDRESS, MANAGER_PORTS[WEB_ADDRESS])
        web = stack.enter_context(listening.listen([web_port], door.interface))
        store = Store(await asyncio.to_thread(Database, home.database))
        stack.push_async_callback(store.close)
        stack.push_async_callback(manager.close)
        if standby := settings.standby:
            manager.peers = [f"{door.scheme}://{peer}" for peer in standby.peers]
        await manager.serve_web(web)
        note(f"its client files, for HADOOP_CONF_DIR, are in {home.conf}")
        note(f"its web pages are at {manager.links.root}")

        def say_up() -> None:
            note(f"the manager is up at {manager.addresses[CLIENT_ADDRESS]}")

        if standby:
            from mohair.cluster.standby import take_turns

            await asyncio.to_thread(manager.write_files)  # Clients need them before it is ever active.
            await first_of(
                told_to_stop.wait(), take_turns(manager, home.database, standby.ensemble, door.secret, say_up)
            )
        else:
            await store.run(partial(_leave_zookeeper, on_purpose=leaves_zookeeper))
            await manager.start(store)
            say_up()
            await told_to_stop.wait()
        log.info("stopping; applications run on")


def _leave_zookeeper(database: Database, on_purpose: bool) -> None:
    """Its state may be old, and another manager may be active with the same keys."""
    if (path := database.fact(REPLICA_FACT, str)) and not on_purpose:
        raise InputError(
            f"this manager has kept its state at {path} in ZooKeeper, so give --zookeeper. To go on without, stop "
            f"the other managers and start the one that was active last with --zookeeper {NO_ZOOKEEPER}"
        )
    database.put_fact(REPLICA_FACT, None)
