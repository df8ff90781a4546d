"""Factories for the web servers of a manager and of a node.

The routes are imported at the first request, so that a cluster which is never looked at starts sooner and is smaller.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mohair.net.http_middleware import AsgiApp, HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.web import RULES

if TYPE_CHECKING:  # A manager's process need not load the node's code, nor a node's the manager's.
    from mohair.manager.web_backend import WebBackend
    from mohair.node.agent import Agent


def manager_server(
    policy: ListenerPolicy,
    backend: Callable[[], WebBackend | None],
    unfiltered: Mapping[str, Callable[[], AsgiApp]],
    agents: Callable[[], Iterable[Agent]] = tuple,
) -> HttpServer:
    """Make a manager's web server. `agents` gives the nodes in its process, whose web ports it serves too."""

    def load() -> AsgiApp:
        from mohair.web.context import Indexes, RequestContext
        from mohair.web.routes import application
        from mohair.web.sessions import Sessions

        sessions, indexes_of = Sessions(), lru_cache(maxsize=1)(Indexes.of)  # Each spell as the active has its own.

        def new_context() -> RequestContext | None:
            if not (active := backend()):
                return None
            return RequestContext.of(active, agents(), sessions, indexes_of(active.shell.store, active.queries))

        return application(new_context)

    rules = replace(
        RULES,
        anyone=policy.is_shared,
        tls=policy.tls or policy.own_tls,
        tls_is_optional=not policy.tls,
        plain_paths=("/health",) if policy.own_tls and not policy.takes_plain_http else None,
    )
    return HttpServer(load, rules, unfiltered)


def node_server(policy: ListenerPolicy, agent: Agent, manager_web: Callable[[], str]) -> HttpServer:
    """Make the web server of `mohair node`. `manager_web` gives the address of a Mohair manager's pages, or ""."""

    def load() -> AsgiApp:
        from mohair.web.node_routes import application

        return application(agent, policy.secret is not None, manager_web)

    return HttpServer(load, HttpRules(body_limit_bytes=0, anyone=policy.is_shared, tls=policy.tls))
