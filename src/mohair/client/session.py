"""One caller's lines to a cluster's servers: its managers, its NameNodes and its web ports."""

import functools
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from mohair.client.identity import Identity
from mohair.config import storage
from mohair.config.discovery import Endpoints
from mohair.config.security import MANAGER_PRINCIPAL, NAMENODE_PRINCIPAL
from mohair.model.ids import Address
from mohair.model.records import Token
from mohair.net.client import Channel
from mohair.net.failover import Failover
from mohair.wire import calls, pb, tokens

if TYPE_CHECKING:
    from mohair.client.storage.opening import FileSystems
    from mohair.client.web import Web

# Enough for any failover. A master waits as long as the settings say, but here a person may be waiting.
_PATIENCE_S = 120


class Session:
    """Nothing is connected, or imported, until it is used."""

    def __init__(self, endpoints: Endpoints, user: str | None = None) -> None:
        self.endpoints = endpoints
        self.properties = endpoints.properties
        self.identity = identity = Identity(endpoints, user)
        token = identity.token(tokens.MANAGER_DELEGATION) if identity.security.kerberos else None
        self.manager = Failover(
            [Channel(at, calls.CLIENT, identity.login(at, MANAGER_PRINCIPAL, token)) for at in endpoints.clients],
            "an active manager" if len(endpoints.clients) > 1 else "the manager",
            self._advice("yarn-site.xml"),
            min(endpoints.patience_s, _PATIENCE_S),
            probe=None if endpoints.home else _ask_for_metrics,
        )
        self._namenodes: dict[str, Failover] = {}

    def namenode(self, authority: str) -> Failover:
        if authority not in self._namenodes:
            identity, token = self.identity, self.held_hdfs_token(authority)
            addresses = [namenode.address for namenode in storage.namenodes(self.properties, authority)]
            self._namenodes[authority] = Failover(
                [Channel(at, calls.NAMENODE, identity.login(at, NAMENODE_PRINCIPAL, token)) for at in addresses],
                f"hdfs://{authority}",
                self._advice("core-site.xml and hdfs-site.xml"),
                _PATIENCE_S if len(addresses) > 1 else 0,
                probe=_ask_for_root,
            )
        return self._namenodes[authority]

    def held_hdfs_token(self, authority: str) -> Token | None:
        if not self.identity.security.kerberos:
            return None
        return self.identity.token(tokens.HDFS_DELEGATION, lambda: self.hdfs_service(authority))

    def hdfs_service(self, authority: str) -> str:
        """The name by which Hadoop looks up a file system's token. It may block."""
        if self.properties.items(f"dfs.ha.namenodes.{authority}"):
            return f"ha-hdfs:{authority}"
        return self.service(storage.namenodes(self.properties, authority)[0].address)

    def service(self, address: Address) -> str:
        if self.properties.flag("hadoop.security.token.service.use_ip", True):
            with suppress(OSError, UnicodeError):
                return f"{socket.gethostbyname(address.host)}:{address.port}"
        return str(address).lower()

    @functools.cached_property
    def web(self) -> "Web":
        from mohair.client.web import Web

        return Web(self.identity, self.endpoints.directory)

    @functools.cached_property
    def file_systems(self) -> "FileSystems":
        from mohair.client.storage.opening import FileSystems

        return FileSystems(self)

    def close(self) -> None:
        for servers in (self.manager, *self._namenodes.values()):
            servers.close()

    def _advice(self, files: str) -> str:
        if self.endpoints.home:
            return ""
        return f". Check that the cluster is up, and {files} in {self.endpoints.directory}; `mohair doctor` helps"


async def _ask_for_metrics(channel: Channel) -> object:
    return await channel.call(calls.METRICS, pb.GetClusterMetricsRequestProto())


async def _ask_for_root(channel: Channel) -> object:
    return await channel.call(calls.FILE_INFO, pb.GetFileInfoRequestProto(src="/"))
