"""Where a cluster keeps files: its file systems, and the directories for staging and for aggregated logs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from mohair.config.properties import Properties
from mohair.model.declarations import Setting
from mohair.model.errors import InputError
from mohair.model.ids import Address, ApplicationId

STAGING_LIMIT = "mohair.staging.limit-mb"

STAGING_DIRECTORY = "mohair.staging-dir"
"""Stage in a directory of your name under this path or URL, and not in [the usual place](hadoop.md#files)."""
WEBHDFS_ONLY = Setting("mohair.webhdfs", False)
"""Use WebHDFS even with the `hdfs` extra. It is also used without that, and when a client is given a `user`."""
LOG_AGGREGATION = Setting("yarn.log-aggregation-enable", False)
"""Whether nodes [copy an application's logs](tools.md#aggregated-logs) to a file system when it ends."""
REMOTE_LOGS = "yarn.nodemanager.remote-app-log-dir"
"""Where: a URL, or a path on the default file system. Default: `/tmp/logs`."""
_COMPRESSION = Setting("yarn.nodemanager.log-aggregation.compression-type", "none")
"""Or `gz`."""

SCHEMES = ("file", "hdfs")
LOG_COPIES = "aggregated-logs"  # Beside a local cluster's client files.

_NAMENODE_PORT = 8020
_FORMATS = "yarn.log-aggregation.file-formats"


class StagingSettings(Struct, frozen=True):
    """How much room shipped files may take, and how long they are kept."""

    limit_mib: Annotated[int, Setting(STAGING_LIMIT)] = 51_200
    """How much the running jobs may hold [on the managers](files.md#how-they-reach-the-nodes), between them. With a
    secret, one user's may hold half of what the others' leave."""
    unused_days: Annotated[float, Setting("mohair.staging-days")] = 7
    """How long an unused upload is kept, and so how long after its end a job can be [run again](sweeps.md#rerun)."""

    @property
    def unused_ms(self) -> float:
        return self.unused_days * 86_400_000


class Location(Struct, frozen=True):
    """A path on a file system. `authority` is a NameNode's address, the name of a service, or empty."""

    scheme: str
    authority: str
    path: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    def __truediv__(self, name: object) -> "Location":
        return Location(self.scheme, self.authority, f"{self.path.rstrip('/')}/{name}")


class LogTarget(Struct, frozen=True):
    """Where and how logs are aggregated. A local cluster that is not told to do so keeps a private copy (`is_copy`)."""

    root: Location
    suffix: str
    compresses: bool = False
    is_copy: bool = False

    def directory(self, application: ApplicationId, user: str) -> Location:
        name = user.replace("/", "%2F") if user.strip(".") else "nobody"
        return self.root / name / f"bucket-{self.suffix}" / f"{application.number % 10_000:04d}" / application


class NameNode(Struct, frozen=True):
    """An HDFS NameNode's RPC address, and the origin of its web port."""

    address: Address
    web: str


def default_file_system(properties: Properties) -> Location:
    key = "fs.defaultFS" if "fs.defaultFS" in properties else "fs.default.name"
    text = properties.text(key) or "file:///"
    found = _parse(text if "/" in text else f"hdfs://{text}", Location("file", "", "/"))
    if not found:
        raise properties.refuse(key, "which is not of the form hdfs://host:port")
    return Location(found.scheme, found.authority, "/")


def location(properties: Properties, key: str) -> Location | None:
    """Read a setting that is a URL, or an absolute path on the default file system."""
    if not (text := properties.text(key)):
        return None
    if not (found := _parse(text, default_file_system(properties))):
        raise properties.refuse(key, "which is neither an absolute path nor a URL")
    return found


def parse_location(properties: Properties, url: str) -> Location:
    if not (found := _parse(url, default_file_system(properties))):
        raise InputError(f"{url!r} is not a URL such as hdfs://host:port/path")
    return found


def namenodes(properties: Properties, authority: str) -> list[NameNode]:
    """The NameNodes behind a URL's authority, which is an address or the name of a service."""
    ids = properties.items(f"dfs.ha.namenodes.{authority}")
    if not ids and authority not in (properties.items("dfs.nameservices") or ()):
        return [_namenode(properties, Address.parse(authority, _NAMENODE_PORT), "")]
    found = []
    for suffix in [f".{authority}.{name}" for name in ids] if ids else [f".{authority}"]:
        key = f"dfs.namenode.rpc-address{suffix}"
        address = properties.address(key, _NAMENODE_PORT)
        if ids and not address:
            raise properties.refuse(f"dfs.ha.namenodes.{authority}", f"and {key} is not set")
        found.append(_namenode(properties, address or Address.parse(authority, _NAMENODE_PORT), suffix))
    return found


def web_scheme(properties: Properties, service: str) -> str:
    """The scheme of the web ports of `yarn` or `dfs`. A service that serves both is spoken to in HTTPS."""
    return "https" if "HTTPS" in (properties.text(f"{service}.http.policy") or "").upper() else "http"


def log_roots(properties: Properties) -> dict[str, Location]:
    """The directory under which nodes aggregate logs, for each format that they may write."""
    default = default_file_system(properties) / "tmp/logs"
    names = properties.items(_FORMATS) or ("TFile",)
    return {name: location(properties, log_root_key(properties, name)) or default for name in names}


def log_root_key(properties: Properties, form: str) -> str:
    """The key that says where the logs in one format are."""
    return own if properties.text(own := f"yarn.log-aggregation.{form}.remote-app-log-dir") else REMOTE_LOGS


def log_directories(properties: Properties, application: ApplicationId, user: str) -> Iterator[Location]:
    """Yield where an application's aggregated logs may be, in the layouts of Hadoop 3.3 and later, and before."""
    for name, root in log_roots(properties).items():
        suffix, default = _log_suffixes(properties, name)
        yield LogTarget(root, suffix).directory(application, user)
        for older in dict.fromkeys((suffix, default)):
            yield root / user / older / application


def log_target(properties: Properties) -> LogTarget | None:
    """Where Mohair's nodes are to aggregate logs, if they are, and can. They write only the TFile format."""
    if not properties.get(LOG_AGGREGATION):
        return None
    roots, stay = log_roots(properties), "so logs stay on their nodes"
    classes = {name: properties.text(f"yarn.log-aggregation.file-controller.{name}.class") or name for name in roots}
    if not (form := next((name for name in roots if "TFile" in classes[name]), None)):
        properties.warn(_FORMATS, f"lacks TFile, the one that Mohair's nodes write, {stay}; add it to the list")
        return None
    if (root := roots[form]).scheme not in SCHEMES:
        advice = f"set {log_root_key(properties, form)} to an hdfs:// URL, or to a file:// one that every node mounts"
        properties.warn(LOG_AGGREGATION.key, f"is true, and Mohair's nodes cannot write to {root}, {stay}; {advice}")
        return None
    return LogTarget(root, _log_suffixes(properties, form)[0], properties.get(_COMPRESSION).lower() != "none")


def keeps_log_copies(keys: Iterable[str]) -> bool:
    """Whether a local cluster with these settings keeps copies for Hadoop's `yarn logs`: none is about aggregation."""
    return not any(key.startswith(("yarn.log-aggregation", REMOTE_LOGS)) for key in keys)


def log_copies(conf: Path) -> LogTarget:
    """Where the local cluster with these client files keeps them."""
    return LogTarget(Location("file", "", str(conf.with_name(LOG_COPIES))), "logs-tfile", is_copy=True)


def _log_suffixes(properties: Properties, form: str) -> tuple[str, str]:
    """The suffix of one format's directories, and the one that all formats had before Hadoop 3.3."""
    default = properties.text(f"{REMOTE_LOGS}-suffix") or "logs"
    own = properties.text(f"yarn.log-aggregation.{form}.remote-app-log-dir-suffix")
    return own or f"{default}-{form.lower()}", default


def _parse(text: str, default: Location) -> Location | None:
    match = re.fullmatch(r"(?:([A-Za-z][\w+.-]*):(?=/)(?://([^/]*))?)?(/.*)?", text, re.DOTALL)
    if not match:
        return None
    scheme = (match[1] or default.scheme).lower()
    authority = match[2] or (default.authority if scheme == default.scheme else "")
    return Location(scheme, "" if scheme == "file" else authority, match[3] or "/")


def _namenode(properties: Properties, address: Address, suffix: str) -> NameNode:
    scheme = web_scheme(properties, "dfs")
    port = 9871 if scheme == "https" else 9870
    web = properties.address(f"dfs.namenode.{scheme}-address{suffix}", port) or Address(address.host, port)
    return NameNode(address, f"{scheme}://{address.host if web.host == '0.0.0.0' else web.host}:{web.port}")
