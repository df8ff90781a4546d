"""Reads the settings of standby managers, from Hadoop's keys for high availability."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

from msgspec import Struct

from mohair.config import discovery
from mohair.config.access import BIND_HOST
from mohair.config.properties import Properties
from mohair.model.declarations import RM, Setting
from mohair.model.errors import InputError
from mohair.model.ids import Address
from mohair.model.settings import ZooKeeperSettings

ZOOKEEPER = "hadoop.zk.address"
"""`--zookeeper`, as `HOST[:PORT],…[/PATH]`, at port 2181 unless it says. Or `yarn.resourcemanager.zk-address`."""
_CLUSTER_ID = Setting(f"{RM}cluster-id", "cluster")
"""With no PATH, the state is under `/mohair/` and this name."""
_OWN_ID = f"{RM}ha.id"
"""Which of the managers this is. Default: The one with this `--host`."""

NO_ZOOKEEPER = "none"
_OLD_ZOOKEEPER = f"{RM}zk-address"
_PATH = r"(?!/zookeeper(/|$))(/\w[\w.-]*)+"


class Standby(Struct, frozen=True):
    """Where a manager stands for election. `peers` are the other managers' web addresses."""

    zookeeper: ZooKeeperSettings
    peers: tuple[Address, ...]


def standby_keys(host: str | None, peers: Sequence[str], zookeeper: str | None) -> dict[str, str]:
    """The settings that `mohair manager`'s flags stand for. Managers that are given the same hosts get the same ids."""
    keys = {ZOOKEEPER: zookeeper} if zookeeper else {}
    if not peers:
        return keys
    if not host:
        raise InputError("--peer needs --host too: the name by which the others reach this manager")
    hosts = sorted({host, *(name.strip() for peer in peers for name in peer.split(",") if name.strip())})
    ids = {name: f"rm{number}" for number, name in enumerate(hosts, 1)}
    keys |= {discovery.HA: "true", discovery.HA_IDS: ",".join(ids.values())}
    return keys | {f"{discovery.HOSTNAME}.{each}": name for name, each in ids.items()}


def require_kazoo() -> None:
    if not find_spec("kazoo"):
        raise InputError("ZooKeeper needs the extra named zookeeper, or `pip install kazoo`")


def parse_zookeeper(
    text: str, default_path: str, timeout_ms: int = ZooKeeperSettings(()).timeout_ms
) -> ZooKeeperSettings:
    """Read `HOST[:PORT],…[/PATH]`."""
    hosts, slash, path = text.strip().partition("/")
    path = (slash + path).rstrip("/") or default_path
    named = [host for host in hosts.split(",") if host.strip()]
    if not named or not re.fullmatch(_PATH, path, re.ASCII):
        raise InputError(f"{text!r} does not name ZooKeeper; that looks like zk1:2181,zk2:2181,zk3:2181{default_path}")
    return ZooKeeperSettings(tuple(Address.parse(host, 2181) for host in named), path, timeout_ms)


def read_standby(properties: Properties) -> Standby | None:
    """Read the settings for an election, or return None if ZooKeeper is not named.

    It also sets this manager's own addresses under the plain keys, and every manager's in full for clients.
    """
    key = ZOOKEEPER if properties.text(ZOOKEEPER) or not properties.text(_OLD_ZOOKEEPER) else _OLD_ZOOKEEPER
    servers, enabled = properties.text(key), properties.get(discovery.HA_ENABLED)
    if not servers or servers.lower() == NO_ZOOKEEPER:
        if enabled:
            raise InputError(
                f"standby managers (--peer, or {discovery.HA}) need ZooKeeper: give --zookeeper, or set {ZOOKEEPER}"
            )
        return None
    try:
        zookeeper = parse_zookeeper(servers, f"/mohair/{properties.get(_CLUSTER_ID)}")
    except InputError as error:
        raise InputError(f"{properties.origin(key)}: {error}") from None
    return Standby(properties.fill(zookeeper), _expand_addresses(properties) if enabled else ())


def _expand_addresses(properties: Properties) -> tuple[Address, ...]:
    """Set those keys, and return the other managers' web addresses."""
    ids = discovery.manager_ids(properties)
    addresses = {each: {key: _address(properties, key, each) for key in discovery.MANAGER_PORTS} for each in ids}
    own = _own_id(properties, {each: found[discovery.WEB_ADDRESS].host for each, found in addresses.items()})
    settings = {f"{key}.{each}": str(address) for each, found in addresses.items() for key, address in found.items()}
    settings |= {key: str(address) for key, address in addresses[own].items()}
    settings[discovery.HOSTNAME] = addresses[own][discovery.WEB_ADDRESS].host
    properties.accept(*(f"{BIND_HOST}.{each}" for each in ids))
    if bind_host := properties.text(f"{BIND_HOST}.{own}"):
        settings[BIND_HOST] = bind_host
    properties.update(settings, properties.origin(discovery.HA))
    return tuple(found[discovery.WEB_ADDRESS] for each, found in addresses.items() if each != own)


def _address(properties: Properties, key: str, manager: str) -> Address:
    """One manager's address. A port under the plain key is every manager's."""
    shared = properties.address(key, discovery.MANAGER_PORTS[key])
    properties.accept(f"{discovery.HOSTNAME}.{manager}")
    address = discovery.address_of(properties, key, shared.port if shared else discovery.MANAGER_PORTS[key], manager)
    if not address.port:
        raise properties.refuse(discovery.HA, f"so {key} needs a fixed port, which clients can find on every manager")
    return address


def _own_id(properties: Properties, hosts: dict[str, str]) -> str:
    if named := properties.text(_OWN_ID):
        if named not in hosts:
            raise properties.refuse(_OWN_ID, f"and {discovery.HA_IDS} has only {', '.join(hosts)}")
        return named
    if len(matching := [each for each, host in hosts.items() if host == properties.text(discovery.HOSTNAME)]) != 1:
        choices = ", ".join(f"{each} at {host}" for each, host in hosts.items())
        raise InputError(f"which of the managers is this ({choices})? Give its --host, or set {_OWN_ID}")
    return matching[0]
