"""Writes a node's aggregated file with Hadoop's owners and modes, under another name until it is whole. It blocks.

Run as a program, it takes an `Upload` on its input, writes to HDFS, and prints why if that fails.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from msgspec import Struct, json

from mohair.config.storage import LogTarget
from mohair.logs.files import LogFiles
from mohair.logs.hadoop import tfile
from mohair.logs.hadoop.formats import AggregatedFile
from mohair.model.errors import FileSystemError, MohairError
from mohair.model.ids import ContainerId
from mohair.node.aggregation.pending import Pending
from mohair.node.localizer.downloads import environment_for
from mohair.storage.base import FileSystem, Mounted, explained
from mohair.system.accounts import Account
from mohair.system.beneath import directory_beneath
from mohair.system.common import user_name
from mohair.wire import credentials

_ABOVE_ROOT_MODE, _ROOT_MODE, _DIRECTORY_MODE, _FILE_MODE = 0o755, 0o1777, 0o770, 0o640


class Upload(Struct, frozen=True):
    """What is to be written, and where. `log_dirs` are the node's own."""

    target: LogTarget
    pending: Pending
    containers: list[ContainerId]
    log_dirs: list[str]

    @property
    def folders(self) -> tuple[str, ...]:
        """The names that lead from the target's root to the application's directory."""
        directory = self.target.directory(self.pending.application, self.pending.user)
        return PurePosixPath(directory.path).relative_to(self.target.root.path).parts

    @property
    def name(self) -> str:
        return f"{self.pending.node.host}_{self.pending.node.port}"

    def pieces(self) -> Iterator[bytes]:
        logs = LogFiles(*map(Path, self.log_dirs))
        files = (
            AggregatedFile(container, file.name, file.size_bytes, content)
            for container in self.containers
            for file, content in logs.contents(container)
        )
        return tfile.pieces(self.pending.user, files, self.target.compresses)


def to_mounted(upload: Upload, owner: Account | None) -> None:
    """Write to a file system that is mounted here. Anyone can write in its root, so no link beneath that is followed.

    As on HDFS, all that is made has the root's group, which is the history server's.
    """
    root, draft = Path(upload.target.root.path), f"{upload.name}.tmp"
    with explained("write in", str(root)), ExitStack() as descriptors:
        _make_root(Mounted(), str(root))
        at = descriptors.enter_context(directory_beneath(root, ()))
        group = os.fstat(at).st_gid
        for name in upload.folders:
            is_new = not os.access(name, os.F_OK, dir_fd=at)
            at = descriptors.enter_context(directory_beneath(at, [name], make=True))
            if is_new:
                _give(at, owner, group, _DIRECTORY_MODE)
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=at)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600, dir_fd=at)) as file:
                file.writelines(upload.pieces())
                file.flush()
                _give(file.fileno(), owner, group, _FILE_MODE)
                if not upload.target.is_copy:
                    os.fsync(file)
            os.replace(draft, upload.name, src_dir_fd=at, dst_dir_fd=at)
        finally:
            with suppress(OSError):
                os.unlink(draft, dir_fd=at)


def _make_root(files: FileSystem, root: str) -> None:
    """Make what is missing of the root and the way to it, which every user must be able to take."""
    for parent in reversed(PurePosixPath(root).parents):
        _make(files, str(parent), _ABOVE_ROOT_MODE)
    _make(files, root, _ROOT_MODE)


def _make(files: FileSystem, path: str, mode: int) -> None:
    if not files.stat(path):
        files.make_directory(path)
        files.set_mode(path, mode)


def _give(descriptor: int, owner: Account | None, group: int, mode: int) -> None:
    try:
        os.fchown(descriptor, owner.uid if owner else -1, group)
    except PermissionError:
        if owner:
            raise
        mode &= 0o700  # The agent is not in that group, and its own has no right to the logs.
    os.fchmod(descriptor, mode)


def to_hdfs(upload: Upload, tokens: bytes, conf: Path) -> None:
    """Write to HDFS as the application's user, through a process that has its tokens and none of the agent's."""
    with tempfile.NamedTemporaryFile(prefix="mohair-tokens-", buffering=0) as file:
        file.write(tokens or credentials.dump(credentials.Credentials()))
        env = environment_for(upload.pending.user, file.name, conf)
        command = sys.executable, "-P", "-m", __name__
        done = subprocess.run(command, input=json.encode(upload), stdout=subprocess.PIPE, cwd="/", env=env, check=False)
    if done.returncode:
        raise FileSystemError(
            done.stdout.decode(errors="replace").strip() or f"its writer ended with {done.returncode}"
        )


def _write_to_hdfs(upload: Upload) -> None:
    from mohair.node.localizer.fetcher import open_hdfs

    root = upload.target.root
    if not (files := open_hdfs(root.authority)).stat(root.path):
        os.environ["HADOOP_USER_NAME"] = user_name()  # The root is the node's own, where a name is taken at its word.
        _make_root(open_hdfs(root.authority), root.path)
        os.environ["HADOOP_USER_NAME"] = upload.pending.user
    directory = root
    for name in upload.folders:
        _make(files, (directory := directory / name).path, _DIRECTORY_MODE)
    path = (directory / upload.name).path
    draft = f"{path}.{os.getpid()}.tmp"  # The process of an agent that has crashed may still be writing its own.
    try:
        files.write(draft, upload.pieces())
        files.set_mode(draft, _FILE_MODE)
        files.rename(draft, path, overwrite=True)
    except BaseException:
        with suppress(MohairError):
            files.delete(draft)
        raise


def main() -> None:
    try:
        _write_to_hdfs(json.decode(sys.stdin.buffer.read(), type=Upload))
    except (MohairError, OSError) as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
