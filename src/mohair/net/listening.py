"""Opening ports, and deciding who may use them."""

import functools
import ipaddress
import logging
import os
import socket
from collections.abc import Iterable

from mohair.config.discovery import LOOPBACK
from mohair.model.errors import AccessDeniedError, MohairError
from mohair.system import host

log = logging.getLogger(__name__)

CANNOT_TELL_USERS = "this system cannot tell which user a connection is from, so any local user can run jobs as you"


def listen(ports: Iterable[int], interface: str = LOOPBACK) -> socket.socket:
    """At the first of the ports that is free; 0 is any."""
    failure = ""
    for port in ports:
        try:
            return socket.create_server((interface, port), backlog=1024)
        except OSError as error:
            failure = f"cannot listen on {interface}:{port}: {os.strerror(error.errno) if error.errno else error}"
    raise MohairError(failure)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def can_tell_users(listener: socket.socket) -> bool:
    with socket.create_connection(listener.getsockname()) as probe:
        return host.peer_uid(listener.getsockname(), probe.getsockname()) is not None


def require_own_user(ours: tuple[str, int], theirs: tuple[str, int]) -> None:
    """Submitting a job is running a command as the cluster's user, so only that user may connect."""
    uid = host.peer_uid(ours, theirs)
    if uid is None:
        _warn_once()
    elif uid != os.geteuid():
        raise AccessDeniedError(f"this cluster serves only the user who started it (uid {os.geteuid()})")


@functools.cache
def _warn_once() -> None:
    log.warning(CANNOT_TELL_USERS)
