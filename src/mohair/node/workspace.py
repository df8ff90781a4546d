"""A node's directories, and setting one container up in them."""

import asyncio
import os
import shutil
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

from mohair.config.discovery import LOOPBACK
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.requests import Launch
from mohair.model.settings import NodeSettings
from mohair.node import processes
from mohair.node.cache import FileCache
from mohair.node.logs import LogFiles
from mohair.node.script import launch_script
from mohair.node.unpack import inside
from mohair.system.common import Family
from mohair.system.files import remove_tree, write_private
from mohair.wire import credentials, shuffle

# Class paths in containers are written with these, and Hadoop's own scripts set them all from HADOOP_HOME.
_HADOOP_HOMES = tuple(f"HADOOP_{part}_HOME" for part in ("COMMON", "HDFS", "YARN", "MAPRED"))


class Workspace:
    """Under `root`: usercache/USER/appcache/APPLICATION/CONTAINER to work in, and records/CONTAINER."""

    def __init__(
        self, root: Path, node: NodeId, settings: NodeSettings, conf_dir: Path, cache: FileCache, logs: LogFiles
    ) -> None:
        self.cache = cache
        self.logs = logs
        self._root = root
        self._node = node
        self._http_port = settings.http_port
        port = settings.shuffle_port
        self._services = (
            {f"NM_AUX_SERVICE_{shuffle.SERVICE}": b64encode(shuffle.port_bytes(port)).decode()} if port else {}
        )
        self._home = settings.user_home or os.path.expanduser("~")
        self._inherited = _inherited(settings, conf_dir)

    def application_dir(self, application: ApplicationId, user: str) -> Path:
        return self._user_dir(user) / "appcache" / str(application)

    def work_dir(self, container: ContainerId, user: str) -> Path:
        return self.application_dir(container.application, user) / str(container)

    def records_dir(self, container: ContainerId) -> Path:
        return self._root / "records" / str(container)

    def start(
        self, container: ContainerId, user: str, launch: Launch, files: dict[str, Path], gpus: list[int]
    ) -> processes.Wrapper:
        """Blocks. `files` has the cached copy of each of the launch's files."""
        work, records, logs = (
            self.work_dir(container, user),
            self.records_dir(container),
            self.logs.directory(container),
        )
        for directory in (work / "tmp", records):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        self.logs.make_directory(container)
        for name, source in files.items():
            _link(work, name, source)
        tokens = records / "container_tokens"
        write_private(tokens, launch.tokens or credentials.dump(credentials.Credentials()))
        given = {
            "CONTAINER_ID": container,
            "HADOOP_TOKEN_FILE_LOCATION": tokens,
            "NM_HOST": self._node.host,
            "NM_PORT": self._node.port,
            "NM_HTTP_PORT": self._http_port,
            **self._services,
            "LOCAL_DIRS": work.parent,
            "LOCAL_USER_DIRS": f"{self._user_dir(user)}/",
            "LOG_DIRS": logs,
            "PRELAUNCH_OUT": logs / "prelaunch.out",
            "PRELAUNCH_ERR": logs / "prelaunch.err",
            "USER": user,
            "LOGNAME": user,
            "HOME": self._home,
            "PWD": work,
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # So that CUDA numbers the devices as NVML does.
        }
        script = launch_script(launch, str(work), str(logs), {name: str(value) for name, value in given.items()})
        write_private(records / processes.SCRIPT, os.fsencode(script))
        return processes.Wrapper(records, logs, self._inherited)

    def _user_dir(self, user: str) -> Path:
        return self._root / "usercache" / (quote(user, safe="").replace(".", "%2E")[:200] or "nobody")


async def clear_leftovers(roots: Path) -> None:
    """End the containers of the nodes that once had their roots in this directory, and remove their files."""

    def recorded() -> list[Family]:
        return [processes.recorded_family(records) for records in roots.glob("*/records/*")]

    await asyncio.gather(*(processes.end_all(family, 0) for family in await asyncio.to_thread(recorded)))
    await asyncio.to_thread(remove_tree, roots)


def _inherited(settings: NodeSettings, conf_dir: Path) -> dict[str, str]:
    ours = {"SPARK_LOCAL_IP": LOOPBACK, **os.environ}  # Or Spark's containers listen on the machine's network.
    if "JAVA_HOME" not in ours and (java := shutil.which("java")):
        ours["JAVA_HOME"] = str(Path(java).resolve().parents[1])  # Spark's commands start with it.
    for name in _HADOOP_HOMES if "HADOOP_HOME" in ours else ():
        ours.setdefault(name, ours["HADOOP_HOME"])
    inherited = {name: ours[name] for name in settings.inherited_variables if name in ours}
    return inherited | {"HADOOP_CONF_DIR": str(conf_dir)}


def _link(work: Path, name: str, source: Path) -> None:
    if name.rpartition("/")[2] == "*":  # Hadoop's way to ask for each entry of a directory.
        for entry in source.iterdir():
            _link(work, entry.name, entry)
        return
    link = inside(work, name)
    if link.is_dir() and not link.is_symlink():
        if link == work or any(link.iterdir()):
            raise InputError(f"the name {name!r} is taken")
        link.rmdir()
    link.unlink(missing_ok=True)
    try:
        # Python follows a script's symbolic link, and would then not find the modules that were shipped with it.
        link.hardlink_to(source.resolve())
    except OSError:
        link.symlink_to(source)
