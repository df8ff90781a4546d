"""Serves the web port of `mohair node`."""

import socket
from collections.abc import Callable
from contextlib import AsyncExitStack

from mohair.net.http_middleware import AsgiApp, HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.node.agent import Agent


async def serve(
    stack: AsyncExitStack,
    agent: Agent,
    listener: socket.socket,
    listener_policy: ListenerPolicy,
    manager_web: Callable[[], str],
) -> None:
    """`manager_web` gives the address of a Mohair manager's pages, or nothing."""

    def load() -> AsgiApp:
        from mohair.web.node_routes import application

        return application(agent, listener_policy.secret is not None, manager_web)

    server = HttpServer(load, HttpRules(body_limit_bytes=0, anyone=listener_policy.is_shared, tls=listener_policy.tls))
    stack.push_async_callback(server.close)
    await server.start(listener)
