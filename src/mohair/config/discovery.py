"""Which cluster a client means."""

import os
from pathlib import Path

from msgspec import Struct

from mohair.config.properties import Properties, read_directory
from mohair.model.errors import InputError, UnreachableError
from mohair.model.ids import Address

LOOPBACK = "127.0.0.1"

HOSTNAME = "yarn.resourcemanager.hostname"
CLIENT_ADDRESS = "yarn.resourcemanager.address"
MASTER_ADDRESS = "yarn.resourcemanager.scheduler.address"
TRACKER_ADDRESS = "yarn.resourcemanager.resource-tracker.address"
ADMIN_ADDRESS = "yarn.resourcemanager.admin.address"
USUAL_PORTS = {CLIENT_ADDRESS: 8032, MASTER_ADDRESS: 8030, TRACKER_ADDRESS: 8031, ADMIN_ADDRESS: 8033}

# In the client files that a local cluster writes. It names the cluster's state directory.
LOCAL_MARK = "mohair.local.home"
RUNNING_FILE = "running.json"


class Endpoints(Struct, frozen=True):
    """`home` is set if this is a local cluster."""

    client: Address
    master: Address
    home: Path | None = None


def default_home() -> Path:
    """The same on a Mac, whose usual directory has a space in it that Spark's commands do not quote."""
    if home := os.environ.get("MOHAIR_HOME"):
        return Path(home).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser().absolute() / "mohair"


def named_directory(given: str | os.PathLike[str] | None) -> Path | None:
    """The configuration directory that an argument or the environment names, if any."""
    named = given or os.environ.get("YARN_CONF_DIR") or os.environ.get("HADOOP_CONF_DIR")
    return Path(named).absolute() if named else None


def read_endpoints(directory: Path) -> Endpoints:
    properties = read_directory(directory, "core-site.xml", "yarn-site.xml")
    refuse_unsupported(properties)
    home = properties.text(LOCAL_MARK)
    client, master = (_connectable(properties, key) for key in (CLIENT_ADDRESS, MASTER_ADDRESS))
    return Endpoints(client, master, Path(home) if home else None)


def find_endpoints(given: str | os.PathLike[str] | None) -> Endpoints:
    named, local = named_directory(given), default_home() / "conf"
    if not named and not local.exists():
        raise InputError("no cluster is named: set HADOOP_CONF_DIR, or start the local one with `mohair up`")
    endpoints = read_endpoints(named or local)
    # The ports in the client files of a cluster that has stopped may be another's by now.
    if endpoints.home and not (endpoints.home / RUNNING_FILE).exists():
        raise UnreachableError(f"the local cluster in {endpoints.home} is not running; `mohair up` starts it")
    return endpoints


def refuse_unsupported(properties: Properties) -> None:
    """Settings under which nothing would work are better refused than found out by a time-out."""
    if (properties.text("hadoop.security.authentication") or "simple").lower() != "simple":
        raise properties.refuse("hadoop.security.authentication", "and only simple is supported")
    if properties.flag("yarn.resourcemanager.ha.enabled", False):
        raise properties.refuse("yarn.resourcemanager.ha.enabled", "and standby managers are not supported")


def _connectable(properties: Properties, key: str) -> Address:
    port = USUAL_PORTS[key]
    hostname = properties.address(HOSTNAME, port)
    address = properties.address(key, port) or Address(hostname.host if hostname else LOOPBACK, port)
    return Address(LOOPBACK, address.port) if address.host == "0.0.0.0" else address
