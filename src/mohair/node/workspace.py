"""A node's directories, and setting one container up in them."""

import asyncio
import errno
import os
import shutil
import sys
from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from msgspec import DecodeError, json
from msgspec.structs import replace

from mohair.logs.files import MARKER, LogFiles
from mohair.model.errors import InputError, StoreError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.jobs import CallerContext, pack_env, unpack_env
from mohair.model.requests import Launch, LocalFile
from mohair.model.settings import SPARK_PORT_KEY, SPARK_SHUFFLE, NodeSettings
from mohair.node import admin_env, processes, wrapper
from mohair.node.deletion import Deletion
from mohair.node.localizer.cache import FileCache
from mohair.node.localizer.downloads import Requester
from mohair.node.localizer.unpack import parts_of
from mohair.node.script import launch_script
from mohair.node.separation import Separation
from mohair.node.state_store import ContainerRecord
from mohair.node.supervisor.confinement import make_paths
from mohair.node.supervisor.messages import Command, Instances, NewPath
from mohair.runner import own_command
from mohair.runner.directory import forget_scratch
from mohair.runner.sandbox_files import TMP, empty_directory
from mohair.system.accounts import Account, acting_as, acting_in, make_traversable
from mohair.system.beneath import directory_beneath
from mohair.system.files import remove_tree, write_private
from mohair.system.sandbox import Kind, Mount, View
from mohair.wire import credentials, shuffle

# Class paths in containers are written with these, and Hadoop's own scripts set them all from HADOOP_HOME.
_HADOOP_HOMES = tuple(f"HADOOP_{part}_HOME" for part in ("COMMON", "HDFS", "YARN", "MAPRED"))
_LAUNCH = "launch.json"
_OUTSIDE_A_SANDBOX = (b"TMPDIR", b"MOHAIR_HOME", b"YARN_CONF_DIR", b"XDG_RUNTIME_DIR", b"XDG_STATE_HOME")


class Workspace:
    """A node's tree under `root`: usercache/USER/appcache/APPLICATION/CONTAINER to work in, and records/CONTAINER.

    A job's container has only scratch/CONTAINER, which the supervisor makes and removes.
    Each of `more_roots`, on the other disks, has only applications' directories and scratch directories.
    No confined job can change a path down to its application's directory, or in the records. Beneath that directory
    the agent follows no link, and works only with the user's rights, or to remove.
    Its methods block, but for those that return paths, variables and messages, `use_cached` and `remove_all_but`.
    """

    def __init__(
        self,
        root: Path,
        node: NodeId,
        settings: NodeSettings,
        conf_dir: Path,
        cache: FileCache,
        logs: LogFiles,
        separation: Separation,
        more_roots: Sequence[Path] = (),
        node_count: int = 1,
        marks_logs: bool = True,
    ) -> None:
        self._marks_logs = marks_logs
        self.log_dir = lru_cache(32)(lambda container: str(logs.directory(container)))  # A start asks several times.
        self._other_nodes = [str(index) for index in range(node_count) if str(index) != root.name]
        self.more_roots = more_roots
        self.deletion = Deletion(root / "deletions", settings.deletion_delay_ms)
        self._admin = settings.admin_variables
        self.separation = separation
        self.cache = cache
        self.logs = logs
        self.root = root
        self.bin_dir = bytes(root / "bin")
        self._shared = separation.has_other_uids
        self._node = node
        self._http_port, self._spark_port = settings.http_port, settings.spark_port
        port = settings.shuffle_port
        shuffle_data = b64encode(shuffle.port_bytes(port)).decode()
        self._services = {f"NM_AUX_SERVICE_{shuffle.SERVICE}": shuffle_data} if port else {}
        self._home, self._own_home = settings.user_home, os.path.expanduser("~")
        self._conf_dir = conf_dir
        self._inherited = inherited_variables(settings, node.host)

    def application_dir(self, application: ApplicationId, user: str) -> Path:
        """Return the application's directory on the first disk, in which its containers work."""
        return self.root / _application_path(application, user)

    def application_dirs(self, application: ApplicationId, user: str) -> list[Path]:
        """Return the application's directory on every disk. Those after the first need not exist."""
        return [root / _application_path(application, user) for root in (self.root, *self.more_roots)]

    def local_dirs(self, record: ContainerRecord) -> list[Path]:
        """Return the `LOCAL_DIRS` of a master's container: its application's directories on the disks it was given."""
        return list(map(Path, self._local_dirs(record)))

    def scratch_dirs(self, record: ContainerRecord) -> list[str]:
        """Return the `LOCAL_DIRS` of a job's container."""
        return [f"{root}/scratch/{record.id}" for root in self._roots_of(record)]

    def more_directories(self, record: ContainerRecord) -> list[Path]:
        """Return where a container may write on the other disks."""
        return [*self.local_dirs(record)[1:], *map(Path, self.scratch_dirs(record)[1:])]

    def work_dir(self, container: ContainerId, user: str) -> Path:
        return Path(self._work(container, user))

    def records_dir(self, container: ContainerId) -> Path:
        return Path(self._records(container))

    def scratch_dir(self, container: ContainerId) -> str:
        return f"{self.root}/scratch/{container}"

    def job_variables(self, record: ContainerRecord, log_dir: str, has_caller: bool) -> dict[str, str]:
        """Return the node's variables for a job's container. A caller's environment takes the place of the rest."""
        own = self._own_variables(record, ",".join(self.scratch_dirs(record)), log_dir)
        own["MOHAIR_CONF_DIR"] = str(self._conf_of(record))
        if has_caller:
            return own
        usual = self._inherited_by(record) | self._user_variables(record)
        return usual | admin_env.for_job(self._admin, usual | own) | own

    def caller_of(self, record: ContainerRecord, caller: CallerContext | None) -> CallerContext | None:
        """Return a local job's caller, with a HOME, client files and a TMPDIR that are in its sandbox if it has one."""
        if caller and self._admin:
            env = unpack_env(caller.env)
            added = admin_env.for_job(self._admin, {os.fsdecode(name): os.fsdecode(env[name]) for name in env})
            caller = replace(caller, env=pack_env(env | unpack_env(pack_variables(added))))
        if not caller or not record.is_sandboxed:
            return caller
        env = {name: value for name, value in unpack_env(caller.env).items() if name not in _OUTSIDE_A_SANDBOX}
        ours = self._user_variables(record) | {"HADOOP_CONF_DIR": str(self._conf_of(record))}
        return replace(caller, env=pack_env(env | unpack_env(pack_variables(ours))))

    def use_cached(self, file: LocalFile, record: ContainerRecord, tokens: bytes) -> AbstractAsyncContextManager[Path]:
        """Fetch a file with no more than a container's own rights, and keep it for the length of the block."""
        separation, is_confined = self.separation, bool(record.account or record.is_sandboxed)
        is_trusted = file.scheme == "file" and (not is_confined or separation.is_snapshot(file.path))
        if record.is_sandboxed and file.scheme == "file" and not is_trusted:
            separation.require_listed(file.path, "The file")
        requester = Requester(
            user=record.user,
            tokens=tokens,
            account=record.account,
            view=separation.view(record),
            cache=separation.cache(record.user) if record.is_sandboxed else None,
            conf=self._conf_of(record),
            is_trusted=is_trusted,
        )
        return self.cache.use(file, record.id.application, requester)

    def temporary_paths(self, record: ContainerRecord, work: Instances | Command) -> tuple[NewPath, ...]:
        """Return what is to be made for a run. A sandbox's /tmp is on the disk, and is new, so it holds no links."""
        scratch, *more = map(os.fsencode, self.scratch_dirs(record))
        paths = more if isinstance(work, Instances) else []
        if record.has_own_root:
            paths += scratch, scratch + TMP
        paths += [empty_directory(number, scratch + TMP) for number in range(record.image.empty if record.image else 0)]
        return tuple([NewPath(path, temporary=True) for path in paths])

    def view(self, record: ContainerRecord, work: Instances | Command) -> View | None:
        """Return what a container with no image sees of the machine."""
        return self.separation.view(record, self.own_mounts(record, work) if record.is_sandboxed else ())

    def own_mounts(self, record: ContainerRecord, work: Instances | Command) -> tuple[Mount, ...]:
        """Return what a container's sandbox has of the node's files, which is only the container's own."""
        scratch = os.fsencode(self.scratch_dir(record.id))
        if isinstance(work, Instances):
            read, written = self.bin_dir, [*map(os.fsencode, self.scratch_dirs(record)), work.setup.results_dir]
        else:
            read, written = bytes(self.records_dir(record.id)), [bytes(each) for each in self.local_dirs(record)]
        own = [Mount(Kind.WRITE, path) for path in (bytes(self.logs.directory(record.id)), *written) if path]
        if isinstance(work, Command):
            own += [Mount(Kind.READ, bytes(path)) for path in self._seen_on_other_nodes(record)]
        temporary = [Mount(Kind.WRITE, path, scratch + TMP) for path in (b"/tmp", b"/var/tmp")]
        return Mount(Kind.READ, read), *own, *temporary

    def write_own_command(self) -> None:
        """Give jobs' instances a `mohair` command. A node whose disk is full still starts, and says so elsewhere."""
        with suppress(OSError):
            make_traversable(self.root / "bin", self._shared)
            own_command.write(self.bin_dir, [sys.executable, "-P", "-m", "mohair"])

    def save_launch(self, container: ContainerId, launch: Launch) -> None:
        """Save a launch. It has the user's environment and tokens, so it is in a file that goes with the container."""
        records = self._records(container)
        try:
            make_traversable(records, self._shared)
            write_private(f"{records}/{_LAUNCH}", json.encode(launch))
        except OSError as error:
            raise StoreError(f"cannot write in {self.root}: {error.strerror}") from None

    def log_paths(self, container: ContainerId) -> list[NewPath]:
        """Return what is to be made for a container's logs."""
        directory = os.fsencode(self.log_dir(container))
        marker = NewPath(b"%s/%s" % (os.path.dirname(directory), MARKER.encode()), b"", owned=False)
        return [marker, NewPath(directory)] if self._marks_logs else [NewPath(directory)]

    def first_run_paths(self, record: ContainerRecord, launch: Launch) -> tuple[NewPath, ...]:
        """Return what a master's container needs but for its working directory: directories, tokens and a script.

        The record has its GPUs.
        """
        container, local_dirs = record.id, self._local_dirs(record)
        records, logs = self._records(container), self.log_dir(container)
        directories = [*local_dirs, *map(str, self._seen_on_other_nodes(record))]
        own_dir = local_dirs[0].rsplit("/", 2)[0]
        if record.has_own_root:
            own_dir = str(self.separation.home(record.user))
        elif record.account:
            directories.append(own_dir := f"{own_dir}/filecache")
        work, tokens = f"{local_dirs[0]}/{container}", f"{records}/container_tokens"
        given = {
            **self._own_variables(record, ",".join(local_dirs), logs),
            **self._user_variables(record),
            "HADOOP_TOKEN_FILE_LOCATION": tokens,
            "LOCAL_USER_DIRS": f"{own_dir}/",
            "PRELAUNCH_OUT": f"{logs}/prelaunch.out",
            "PRELAUNCH_ERR": f"{logs}/prelaunch.err",
            "PWD": work,
        }
        env = admin_env.added_to_launch(self._admin, launch.env)
        if SPARK_SHUFFLE in launch.service_data:  # Spark puts a system property before the client files.
            options = env.get("JAVA_TOOL_OPTIONS", "$JAVA_TOOL_OPTIONS")
            env["JAVA_TOOL_OPTIONS"] = f"{options} -D{SPARK_PORT_KEY}={self._spark_port}"
        script = launch_script(replace(launch, env=env), work, logs, given)
        return (
            *(NewPath(os.fsencode(each)) for each in directories),
            *self.log_paths(container),
            NewPath(os.fsencode(tokens), launch.tokens or credentials.dump(credentials.Credentials())),
            NewPath(os.fsencode(f"{records}/{wrapper.SCRIPT}"), os.fsencode(script)),
        )

    def empty_work_paths(self, record: ContainerRecord) -> tuple[NewPath, ...] | None:
        """Return the paths of an empty working directory, or None if it takes the care of `prepare` to make one."""
        if self._shared or record.account or record.has_own_root:
            return None
        work = os.fsencode(self._work(record.id, record.user))
        return NewPath(work), NewPath(work + b"/tmp")

    def prepare(self, record: ContainerRecord, launch: Launch, is_recovered: bool) -> None:
        """Make a container's `first_run_paths`, and its working directory with the links to its cached files."""
        work, account = self.work_dir(record.id, record.user), record.account
        for directory in (*self.local_dirs(record), *self._seen_on_other_nodes(record)):
            make_traversable(directory.parent, self._shared)
        make_paths(self.first_run_paths(record, launch), account)
        if is_recovered:  # An earlier agent may have been half way through this.
            self._remove_work_dir(record)
        with directory_beneath(work.parent, ()) as application:
            with acting_as(account), directory_beneath(application, (work.name, "tmp"), make=True):
                pass
            with directory_beneath(application, (work.name,)) as at:
                # Wildcards first, so that a file which is named takes the place of an entry with that name.
                for name in sorted(launch.files, key=lambda name: not name.endswith("*")):
                    _link_cached(at, name, Path(record.files[name].detail), account)

    def command(self, record: ContainerRecord) -> Command:
        """Return the command that runs a prepared container's script."""
        script, logs = f"{self._records(record.id)}/{wrapper.SCRIPT}", os.fsencode(self.log_dir(record.id))
        shell = (*record.image.entrypoint, "bash") if record.image else (processes.program("bash"),)
        argv = tuple(map(os.fsencode, (*shell, script)))
        variables = pack_variables(self._inherited_by(record))
        return Command(argv, variables, logs + b"/prelaunch.out", logs + b"/prelaunch.err")

    def link_late(self, record: ContainerRecord, name: str, source: str) -> None:
        """Link a file into a running container's directory. As in Hadoop, what it has under that name stays."""
        work = self.work_dir(record.id, record.user)
        with directory_beneath(work.parent, (work.name,)) as at:
            _link_cached(at, name, Path(source), record.account, replaces=False)

    def remove_dirs(self, record: ContainerRecord, with_records: bool) -> None:
        """Remove a container's files. The records go last, so that a later agent finds the rest by them."""
        if record.cgroup and not record.incarnation:  # Any other is the supervisor's.
            record.cgroup.remove()
        if self.deletion.is_delayed:
            if with_records:
                # What a sandbox has locked waits for its application's end, as below.
                work = [] if record.is_sandboxed and not record.account else [self.work_dir(record.id, record.user)]
                self.deletion.remove(record.id, [*work, self.records_dir(record.id)])
            return
        self._remove_work_dir(record)
        if with_records:
            remove_tree(self._records(record.id))

    def remove_application(self, application: ApplicationId, user: str) -> None:
        self.deletion.remove(application, self.application_dirs(application, user))
        for path in self._on_other_nodes((self.root, *self.more_roots), application, user):
            with suppress(OSError):  # If that node has used it, it removes it.
                path.rmdir()

    async def remove_all_but(self, containers: Iterable[ContainerId], applications: Iterable[ApplicationId]) -> None:
        """End the processes and remove the directories of every container and application but these."""
        wanted = {*map(str, containers), *map(str, applications), *await asyncio.to_thread(self.deletion.waiting)}

        def unwanted(pattern: str) -> list[Path]:
            roots = self.root, *self.more_roots
            return [path for root in roots for path in root.glob(pattern) if path.name not in wanted]

        stale = await asyncio.to_thread(unwanted, "records/*")
        await _end_recorded(stale)

        def remove() -> None:
            for records in stale:
                for path in (*self.root.glob(f"usercache/*/appcache/*/{records.name}"), records):
                    remove_tree(path)
            for path in unwanted("usercache/*/appcache/*"):
                remove_tree(path)
            for path in unwanted("scratch/*"):
                forget_scratch(str(path))
                remove_tree(path)

        await asyncio.to_thread(remove)

    def _local_dirs(self, record: ContainerRecord) -> list[str]:
        return [f"{root}/{_application_path(record.id.application, record.user)}" for root in self._roots_of(record)]

    def _work(self, container: ContainerId, user: str) -> str:
        return f"{self.root}/{_application_path(container.application, user)}/{container}"

    def _records(self, container: ContainerId) -> str:
        return f"{self.root}/records/{container}"

    def _remove_work_dir(self, record: ContainerRecord) -> None:
        """Remove a working directory. What a sandbox has locked waits for its application's end.

        Until then the application's other containers could put a link in the way of the chmod.
        """
        work = self._work(record.id, record.user)
        if record.is_sandboxed and not record.account:
            with suppress(RecursionError):
                shutil.rmtree(work, ignore_errors=True)
        else:
            remove_tree(work)

    def _own_variables(self, record: ContainerRecord, local_dirs: str, log_dir: str) -> dict[str, str]:
        return {
            "CONTAINER_ID": str(record.id),
            "NM_HOST": self._node.host,
            "NM_PORT": str(self._node.port),
            "NM_HTTP_PORT": str(self._http_port),
            "LOCAL_DIRS": local_dirs,
            "LOG_DIRS": log_dir,
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, record.devices)),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # So that CUDA numbers the devices as NVML does.
        }

    def _user_variables(self, record: ContainerRecord) -> dict[str, str]:
        home = self._home or (record.account.home if record.account else self._own_home)
        return {
            "USER": record.user,
            "LOGNAME": record.user,
            "HOME": str(self.separation.home(record.user)) if record.has_own_root else home,
            **({} if record.image else {"NM_PYTHON": sys.executable}),
            **self._services,
        }

    def _conf_of(self, record: ContainerRecord) -> Path:
        return self.separation.places.conf if record.account or record.has_own_root else self._conf_dir

    def _inherited_by(self, record: ContainerRecord) -> dict[str, str]:
        inherited = self._inherited | {"HADOOP_CONF_DIR": str(self._conf_of(record))}
        return inherited | record.image.env if record.image else inherited

    def _seen_on_other_nodes(self, record: ContainerRecord) -> list[Path]:
        """List its application's directories on the process's other nodes, if a container needs mounts to see them.

        Spark's executors read each other's files straight from the disk when they have the same host.
        """
        if not record.has_own_root:
            return []
        return self._on_other_nodes(map(Path, self._roots_of(record)), record.id.application, record.user)

    def _on_other_nodes(self, roots: Iterable[Path], application: ApplicationId, user: str) -> list[Path]:
        within = _application_path(application, user)
        return [root.with_name(node) / within for root in roots for node in self._other_nodes]

    def _roots_of(self, record: ContainerRecord) -> tuple[Path | str, ...]:
        return self.root, *record.more_roots


def _application_path(application: ApplicationId, user: str) -> str:
    name = quote(user, safe="").replace(".", "%2E")[:200] or "nobody"
    return f"usercache/{name}/appcache/{application}"


def pack_variables(variables: dict[str, str]) -> bytes:
    return os.fsencode("\0".join([f"{name}={value}" for name, value in variables.items()]))


def read_launch(records: Path) -> Launch | None:
    """Read a saved launch, or return None if it has been removed or damaged. Blocks."""
    with suppress(OSError, DecodeError):
        return json.decode((records / _LAUNCH).read_bytes(), type=Launch)
    return None


async def remove_node(root: Path) -> None:
    """End the containers of a node that is no more, and remove its files."""
    await _end_recorded(await asyncio.to_thread(lambda: list(root.glob("records/*"))))
    await asyncio.to_thread(remove_tree, root)


async def _end_recorded(directories: list[Path]) -> None:
    trees = await asyncio.to_thread(lambda: [wrapper.recorded_tree(records) for records in directories])
    await asyncio.gather(*(processes.end_all(tree, 0) for tree in trees))


def inherited_variables(settings: NodeSettings, host: str) -> dict[str, str]:
    """Return the variables that containers inherit from the agent."""
    ours = {"SPARK_LOCAL_IP": host, **os.environ}  # Or Spark's containers listen wherever they like.
    if "JAVA_HOME" not in ours and (java := shutil.which("java")):
        ours["JAVA_HOME"] = str(Path(java).resolve().parents[1])  # Spark's commands start with it.
    if "HADOOP_HOME" in ours:
        ours = dict.fromkeys(_HADOOP_HOMES, ours["HADOOP_HOME"]) | ours
    return {name: ours[name] for name in settings.inherited_variables if name in ours}


def _link_cached(work: int, name: str, source: Path, account: Account | None, replaces: bool = True) -> None:
    """Link a cached file into a working directory. A name that ends in * is Hadoop's way to ask for each entry."""
    with acting_in(source.parent, account) as within:
        reached = within / source.name
        if name.rpartition("/")[2] != "*":
            _link(work, name, source, reached, replaces)
            return
        for entry in os.listdir(reached):
            _link(work, entry, source / entry, reached / entry, replaces)


def _link(work: int, name: str, source: Path, reached: Path, replaces: bool) -> None:
    *folders, last = parts_of(name) or ("",)
    try:
        with directory_beneath(work, folders, make=True) as at:
            if not last or _is_left_there(at, last, replaces):
                if replaces:
                    raise InputError(f"the name {name!r} is taken")
                return
            # Python follows a script's symbolic link, and would then not find the modules that were shipped with it.
            if not reached.is_symlink():  # An archive's may lead anywhere, and only the job may follow it.
                with suppress(OSError):
                    os.link(reached, last, dst_dir_fd=at, follow_symlinks=False)
                    return
            os.symlink(source, last, dir_fd=at)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise InputError(f"the name {name!r} leads through a link or a file") from None
        raise


def _is_left_there(at: int, name: str, replaces: bool) -> bool:
    """Say whether something has a name, having first removed a file or an empty directory if it `replaces` those."""
    for remove in (os.unlink, os.rmdir) if replaces else ():
        with suppress(OSError):
            remove(name, dir_fd=at)
    try:
        os.lstat(name, dir_fd=at)
    except FileNotFoundError:
        return False
    return True
