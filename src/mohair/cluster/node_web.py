"""Serves the web port of `mohair node`."""

import socket
from collections.abc import Callable
from contextlib import AsyncExitStack

from mohair.net.door import Door
from mohair.net.http import HttpServer
from mohair.net.http_guard import Application, Rules
from mohair.node.agent import Agent


async def serve(
    stack: AsyncExitStack, agent: Agent, listener: socket.socket, door: Door, manager_web: Callable[[], str]
) -> None:
    """`manager_web` gives the address of a Mohair manager's pages, or nothing."""

    def load() -> Application:
        from mohair.web.node_site import application

        return application(agent, door.secret is not None, manager_web)

    server = HttpServer(load, Rules(body_limit_bytes=0, anyone=door.is_shared, tls=door.tls))
    stack.push_async_callback(server.close)
    await server.start(listener)
