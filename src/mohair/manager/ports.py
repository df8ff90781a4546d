"""Which ports a cluster's servers get."""

import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack

from mohair.config.discovery import MANAGER_PORTS
from mohair.net import listening
from mohair.store.database import Database


def open_ports(
    database: Database, keys: Mapping[str, str], fixed: Mapping[str, int], interface: str, stack: AsyncExitStack
) -> dict[str, socket.socket]:
    """Listen on each port: the configured one, or Hadoop's usual one, or the last one used.

    With work unfinished the last one comes before the usual. `keys` has the name of each port, with the key of the
    setting that may fix it. A port fixed at 0 is any.
    """
    saved = database.get_value("ports", dict[str, int]) or {}
    resuming, listeners = bool(database.unfinished()), {}
    # Those that were asked for come first, or another might take one as its usual or its last.
    for name, key in sorted(keys.items(), key=lambda item: not fixed.get(item[1])):
        preferred = [port for port in (None if key in fixed else MANAGER_PORTS.get(key), saved.get(name)) if port]
        choices = [fixed[key]] if fixed.get(key) else [*(reversed(preferred) if resuming else preferred), 0]
        listeners[name] = stack.enter_context(listening.listen(choices, interface))
    database.put_value("ports", {name: listener.getsockname()[1] for name, listener in listeners.items()})
    return listeners
