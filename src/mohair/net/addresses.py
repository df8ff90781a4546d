"""Finds the address by which other machines know this one."""

import socket
from collections.abc import Iterable
from contextlib import suppress

from mohair.model.ids import Address


def own_address_towards(peers: Iterable[Address]) -> str | None:
    """Return this machine's address on the route to the first peer that has one, or None.

    It sends nothing, since connecting a datagram socket only picks a route. It may block on DNS.
    """
    for peer in peers:
        with suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((peer.host, peer.port))
            return str(probe.getsockname()[0])
    return None
