"""Finds the cluster that a client means, and the addresses of its managers."""

import math
import os
from pathlib import Path

from msgspec import Struct

from mohair.config.properties import Properties, read_directory
from mohair.model.declarations import RM, Setting
from mohair.model.errors import InputError, UnreachableError
from mohair.model.ids import Address
from mohair.system.holder import held_elsewhere, recorded_holder

LOOPBACK = "127.0.0.1"

HOSTNAME = "yarn.resourcemanager.hostname"
"""The manager's host, for each address below that is not set. It is `mohair manager`'s `--host`."""
CLIENT_ADDRESS = "yarn.resourcemanager.address"
"""For clients."""
MASTER_ADDRESS = "yarn.resourcemanager.scheduler.address"
"""For masters."""
TRACKER_ADDRESS = "yarn.resourcemanager.resource-tracker.address"
"""For nodes."""
ADMIN_ADDRESS = "yarn.resourcemanager.admin.address"
"""For administrators."""
WEB_ADDRESS = "yarn.resourcemanager.webapp.address"
"""For [the pages](web.md) and [REST](rest.md)."""
RPC_PORTS = {CLIENT_ADDRESS: 8032, MASTER_ADDRESS: 8030, TRACKER_ADDRESS: 8031, ADMIN_ADDRESS: 8033}
MANAGER_PORTS = RPC_PORTS | {WEB_ADDRESS: 8088}

HA = "yarn.resourcemanager.ha.enabled"
HA_ENABLED = Setting(HA, False)
"""Whether there are [standbys](#standbys). `--peer` sets it."""
HA_IDS = "yarn.resourcemanager.ha.rm-ids"
"""The managers' ids. Each has its own host or addresses, under the keys above with `.ID` added."""
USUAL_WAIT_MS = 900_000
_MAX_WAIT_MS = Setting(f"{RM}connect.max-wait.ms", USUAL_WAIT_MS, min=-1)
"""How long clients and masters wait for a manager that saves its state to come back; -1 is for ever."""
_RECOVERS = Setting(f"{RM}recovery.enabled", False)  # Hadoop's default. A Mohair manager's files say if it is true.

# In the client files that a local cluster writes. It names the cluster's state directory.
LOCAL_MARK = "mohair.local.home"
# In those that `mohair login` writes. It names the file that has the user's token.
LOGIN_TOKEN_FILE = "mohair.login.token-file"
TOKEN_FILE = "cluster.token"  # Beside the client files of a login, or of a local cluster that has made one.
TOKEN_VARIABLE = "HADOOP_TOKEN_FILE_LOCATION"
CONF_VARIABLES = ("YARN_CONF_DIR", "HADOOP_CONF_DIR")
RUNNING_FILE = "running.json"
LOGS_DIRECTORY = "logs"  # Of containers, unless their nodes are given others.
STOPPING_FILE = f"{RUNNING_FILE}.last"  # Its name while the cluster stops.

_BRIEF_OUTAGE_S = 30.0


class Endpoints(Struct, frozen=True):
    """A cluster as its client files describe it, with an address for each manager, active or standby.

    `state_dir` is set if it is a local cluster.
    """

    directory: Path
    properties: Properties
    clients: tuple[Address, ...]
    state_dir: Path | None = None

    @property
    def client(self) -> Address:
        return self.clients[0]

    @property
    def masters(self) -> tuple[Address, ...]:
        """The managers' addresses for masters. They are read on demand, since files for watching may lack them."""
        return manager_addresses(self.properties, MASTER_ADDRESS, RPC_PORTS[MASTER_ADDRESS])

    @property
    def recovers(self) -> bool:
        """Whether applications outlive a manager."""
        return self.properties.get(HA_ENABLED) or self.properties.get(_RECOVERS)

    @property
    def max_wait_s(self) -> float:
        """How long to wait for a manager that has gone. One that saves no state may only be cut off for a while."""
        if self.state_dir:  # Its files give Hadoop's clients a short wait, since they cannot ask `may_return`.
            return _MAX_WAIT_MS.default / 1000
        wait_ms = self.properties.get(_MAX_WAIT_MS)
        return min(math.inf if wait_ms < 0 else wait_ms / 1000, math.inf if self.recovers else _BRIEF_OUTAGE_S)

    def may_return(self) -> bool:
        """Whether a manager that has gone may come back. A local cluster leaves its file behind only if it crashes."""
        return not self.state_dir or (self.state_dir / RUNNING_FILE).exists()


def default_state_dir() -> Path:
    """The local cluster's state directory.

    It is the same on a Mac, whose usual directory has a space in it that Spark's commands do not quote.
    """
    if path := os.environ.get("MOHAIR_HOME"):
        return Path(path).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser().absolute() / "mohair"


def manager_state_dir() -> Path:
    """Where `mohair manager` keeps its state, apart from any local cluster's."""
    return default_state_dir() / "manager"


def login_dir() -> Path:
    """Where `mohair login` keeps a cluster's client files and the user's token."""
    return default_state_dir() / "login"


def login_conf() -> Path | None:
    """The client files of the cluster that the user has logged in to, if there is one."""
    return conf if (conf := login_dir() / "conf").exists() else None


def named_directory(given: str | os.PathLike[str] | None) -> Path | None:
    """The configuration directory that an argument, the environment or a login names, if any."""
    named = given or next(filter(None, map(os.environ.get, CONF_VARIABLES)), None)
    return Path(named).absolute() if named else login_conf()


def read_endpoints(directory: Path) -> Endpoints:
    """Read a directory of client files."""
    properties = read_directory(directory, "core-site.xml", "yarn-site.xml")
    if (directory / "hdfs-site.xml").exists():
        properties.load(directory / "hdfs-site.xml")
    state_dir = properties.text(LOCAL_MARK)
    clients = manager_addresses(properties, CLIENT_ADDRESS, RPC_PORTS[CLIENT_ADDRESS])
    return Endpoints(directory, properties, clients, Path(state_dir) if state_dir else None)


def find_endpoints(given: str | os.PathLike[str] | None) -> Endpoints:
    """Read the client files that `named_directory` finds, or else those of the running local cluster."""
    named, local = named_directory(given), default_state_dir() / "conf"
    if not named and not local.exists():
        raise InputError("no cluster is named: use `mohair login` or HADOOP_CONF_DIR, or start one with `mohair up`")
    endpoints = read_endpoints(named or local)
    # The ports in the client files of a cluster that has stopped may be another's by now.
    if (home := endpoints.state_dir) and not any((home / name).exists() for name in (RUNNING_FILE, STOPPING_FILE)):
        raise UnreachableError(f"the local cluster in {endpoints.state_dir} is not running; `mohair up` starts it")
    if home and (holder := recorded_holder(home)) and not holder.can_be_reached:
        raise held_elsewhere("the local cluster", home, holder)
    return endpoints


def manager_addresses(properties: Properties, key: str, default_port: int) -> tuple[Address, ...]:
    """Where a client connects for the service under `key`: one address for each manager."""
    ids = manager_ids(properties) if properties.get(HA_ENABLED) else ("",)
    addresses = (address_of(properties, key, default_port, manager) for manager in ids)
    return tuple(Address(LOOPBACK, each.port) if each.host == "0.0.0.0" else each for each in addresses)


def manager_ids(properties: Properties) -> tuple[str, ...]:
    """The ids of the managers of a cluster that has standbys."""
    if not (ids := properties.items(HA_IDS)):
        raise properties.refuse(HA, f"so {HA_IDS} must name the managers")
    return ids


def address_of(properties: Properties, key: str, port: int, manager: str = "") -> Address:
    """One manager's address under `key`, or else its host name with `port`."""
    suffix = f".{manager}" if manager else ""
    if address := properties.address(key + suffix, port):
        return address
    hostname = properties.address(HOSTNAME + suffix, port)
    if manager and not hostname:
        raise properties.refuse(HA_IDS, f"and neither {HOSTNAME}{suffix} nor {key}{suffix} is set")
    return Address(hostname.host if hostname else LOOPBACK, port)
