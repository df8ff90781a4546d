"""Where each of a container's instances runs, and what is kept of it. Every call blocks.

`directory_inputs` copies the job's files, each from its `directory_source`. `directory_results` lays out what is kept,
and `directory_tree` and `directory_tar` read that.
"""

import hashlib
import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from mohair.model.batches import Batch
from mohair.model.errors import FileSystemError
from mohair.model.jobs import CHANGES, Program
from mohair.model.results import Try
from mohair.runner import directory_results as results
from mohair.runner.directory_inputs import PROJECT, Inputs, compare, discard, remove

# A Unix socket's path has about 104 bytes, and Python's multiprocessing puts one 32 bytes below TMPDIR.
_LONGEST_TMPDIR = 60


class InstancePaths(NamedTuple):
    """An instance's working directory, where its `files` are by their names, and its TMPDIR if it has its own."""

    work: str
    files: str
    tmp: str


class Left(NamedTuple):
    """What an instance left: which of the job's `outputs`, and results in the directory `path`, if that is not empty.

    `result_bytes` is at least 1 if there are any. With an `error`, they could not be kept, and the instance has failed.
    """

    result_bytes: int = 0
    outputs: tuple[str, ...] = ()
    path: str = ""
    error: str = ""


_NOTHING = Left()


class Directories:
    """The directories of one container's instances, which run one at a time: `enter`, `leave`, and at last `close`.

    `files` has the path of each of the program's files on this node, which is only read. `scratch` is a directory that
    goes with the container, and `kept` is the container's own in the results area. A program with a `directory` needs
    no `kept`, and if it has no files no `scratch`. `spares` is where one user's containers leave large copies for one
    another, on the file system of `kept`.
    """

    def __init__(
        self,
        program: Program,
        files: Mapping[str, str],
        scratch: str,
        kept: str,
        *,
        outputs: Sequence[str] = (),
        is_only_role: bool = True,
        spares: str = "",
    ) -> None:
        self._directory = os.fsdecode(program.directory)
        self._files, self._workdir = files, program.workdir
        self._outputs = outputs
        self._is_only_role = is_only_role
        self._spares = spares
        self._top = f"{scratch}/files" if self._directory else kept
        self._scratch = scratch
        self._tmp = self._short_tmp = ""
        self._inputs: Inputs | None = None
        self._missing: list[str] = []
        self._work = ""  # Where the copies are now, if they have been made.
        self._try: Try | None = None  # Set while the working directory may hold results.
        self._tries = self._size_bytes = 0

    def enter(self, batch: Batch, rank: int) -> InstancePaths:
        """Get ready for an instance. Raises `FileSystemError` if that cannot be done, and it must then not start."""
        if self._directory and not self._files:
            return InstancePaths(self._directory, self._directory, "")
        which = Try(batch.role, rank, batch.tries + 1, self._is_only_role and batch.role_size == 1)
        try:
            if self._try:
                self._keep(self._try)
            if not self._work or self._missing:
                self._prepare()
            if not self._directory:
                self._clear_tmp()
                self._rename(str(which))
                results.watch(self._top)
        except OSError as error:
            if not self._try:
                self._work = ""
            raise FileSystemError(f"cannot make its working directory in {self._top}: {_explain(error)}") from None
        self._try = which
        return InstancePaths(self._directory or self._work, self._work, self._short_tmp)

    def leave(self) -> Left:
        """Keep what the instance has left, once all its processes have ended. It never raises."""
        outputs = [each for each in self._outputs if self._leads_to_something(each)]
        try:
            path, size_bytes = self._keep(self._try) if self._try else ("", 0)
        except OSError as error:
            if not self._directory:
                return Left(error=f"its results could not be kept: {_explain(error)}")
            self._work, self._try, path, size_bytes = "", None, "", 0
        if not (where := self._directory or path):
            return _NOTHING
        return Left(size_bytes, tuple(each for each in outputs if os.path.lexists(f"{where}/{each}")), path)

    def close(self) -> None:
        """Remove all but the results. If some could not be parted from their inputs, the node tries again."""
        if self._try:
            self.leave()
        if self._tmp:
            forget_scratch(self._scratch)
        if self._try or (self._directory and not self._files):
            return
        with suppress(OSError):
            if self._inputs and self._work:
                self._inputs.leave_spares(self._work)
        with suppress(OSError):
            remove(f"{self._top}/{results.RUNNING}")
            try:
                os.rmdir(self._top)
            except OSError:
                if os.listdir(self._top):
                    results.save_size(self._top, self._tries, self._size_bytes)

    def _leads_to_something(self, output: str) -> bool:
        """Say whether a path will be good for anything: a link to nothing is not, nor is one into TMPDIR."""
        path = os.path.realpath(f"{self._directory or self._work}/{output}")
        return os.path.exists(path) and not (self._tmp and path.startswith(f"{os.path.realpath(self._tmp)}/"))

    def _prepare(self) -> None:
        """Make or mend the copies, under a name that is no try's, so that half a copy is never taken for a result."""
        missing, self._missing = self._missing, []
        if self._work and self._inputs:
            self._rename(results.NEXT)
            self._inputs.restore(self._work, missing)
            return
        work = f"{self._top}/{results.RUNNING}/{results.NEXT}"
        remove(work)
        os.makedirs(work, 0o700)
        if self._files:
            record = f"{self._top}/{results.STAMPS}"
            self._inputs = Inputs(*self._sources(), record, self._spares)
            self._inputs.fill(work)
        self._work = work

    def _sources(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the paths of the inputs by name, and of the changes to some of those."""
        sources = {os.path.normpath(name): os.path.realpath(path) for name, path in self._files.items()}
        if outside := [name for name in sources if name.partition("/")[0] in ("", ".", "..")]:
            raise FileSystemError(f"the name {outside[0]!r} leads outside the working directory")
        changes = {name: sources.pop(name + CHANGES) for name in list(sources) if name + CHANGES in sources}
        for paths in (sources, changes):
            if (workdir := os.path.normpath(self._workdir)) in paths:
                paths[PROJECT] = paths.pop(workdir)
        return sources, changes

    def _rename(self, name: str) -> None:
        work = f"{self._top}/{results.RUNNING}/{name}"
        os.rename(self._work, work)
        self._work = work

    def _clear_tmp(self) -> None:
        if not self._tmp:
            self._tmp = f"{self._scratch}/tmp"
            self._short_tmp = _shortened(self._scratch, self._tmp)
        with suppress(OSError):
            if os.lstat(self._tmp).st_mode == stat.S_IFDIR | 0o700 and not os.listdir(self._tmp):
                return
        remove(self._tmp)
        os.makedirs(self._tmp, 0o700)

    def _keep(self, which: Try) -> tuple[str, int]:
        """Part a try's results from its inputs, and return their directory, if they have one, and their size."""
        work, target = self._work, f"{self._top}/{which}"
        if not _is_ours(work):
            self._work = ""
            remove(work)
            return self._finish_keeping(which)
        if not self._directory:
            results.gather_strays(self._top, work)
        if self._inputs and self._directory:
            unwanted, self._missing = compare(work, self._inputs.stamps)
            discard(work, unwanted)
        elif self._inputs:
            unwanted, self._missing = results.harvest(work, self._inputs.stamps, target)
            discard(work, unwanted)
        elif names := os.listdir(work):
            if any(results.is_kept(name, os.lstat(f"{work}/{name}")) for name in names):
                os.rename(work, target)
                self._work = ""
            else:
                discard(work, names)
        elif which.number == 1:
            self._try = None
            return "", 0
        return self._finish_keeping(which)

    def _finish_keeping(self, which: Try) -> tuple[str, int]:
        target = f"{self._top}/{which}"
        if not self._directory:
            results.mark_retry(target, which)
        if not os.path.isdir(target):
            self._try = None
            return "", 0
        if self._work:
            self._rename(results.NEXT)
        self._try = None
        size_bytes = results.measure(target, sync=True)
        self._tries, self._size_bytes = self._tries + bool(size_bytes), self._size_bytes + size_bytes
        return target, size_bytes


def forget_scratch(scratch: str) -> None:
    """Remove the short name of a container's TMPDIR, which a runner that was killed has left."""
    link = _short_name(scratch)
    with suppress(OSError):
        if os.readlink(link) == f"{scratch}/tmp":
            os.unlink(link)


def _shortened(scratch: str, tmp: str) -> str:
    """Return a name for a directory that leaves room for a socket's under it, if one can be made."""
    if len(os.fsencode(tmp)) > _LONGEST_TMPDIR:
        with suppress(OSError):
            os.symlink(tmp, link := _short_name(scratch))
            return link
    return tmp


def _short_name(scratch: str) -> str:
    return f"/tmp/mohair-{hashlib.sha256(os.fsencode(scratch)).hexdigest()[:16]}"


def _is_ours(work: str) -> bool:
    """Say whether an instance has left its working directory in place, and if so undo any change to its mode."""
    try:
        mode = os.lstat(work).st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode) and stat.S_IMODE(mode) != 0o700:
        os.chmod(work, 0o700)
    return stat.S_ISDIR(mode)


def _explain(error: OSError) -> str:
    return f"{error.strerror} ({error.filename!r})" if isinstance(error.filename, str) else error.strerror or str(error)
