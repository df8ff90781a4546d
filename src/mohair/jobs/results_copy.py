"""Copies results from their sources to a directory: it lists them all, looks for conflicts, and only then writes."""

import os
import posixpath
import tarfile
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from mohair.jobs.results_layout import EARLIER, Layout
from mohair.jobs.results_sources import Member, Source
from mohair.jobs.results_target import Found, Target
from mohair.model.errors import FileSystemError, InputError, MohairError
from mohair.model.results import TOP_NAMES
from mohair.system.files import sync_file_system

_LINKS_FOLLOWED = 8
_CONFLICTS_SHOWN = 10


class Copy:
    """One fetch. Its methods block. A source that fails is left out from then on, and `failures` says why.

    With `only` it takes just those paths of each instance's last try, and whatever links there lead to in the results.
    It then replaces nothing outside them or of another kind, and passes over the `failed`, by role and rank.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        to: Path,
        only: Sequence[str] | None,
        overwrite: bool,
        is_several: bool,
        check: Callable[[], None],
        failed: Container[tuple[str, int]] = (),
    ) -> None:
        self.failures: dict[Source, str] = {}
        self.files = self.directories = self.size_bytes = 0
        self.earlier = ""  # The directory of earlier tries, if there are any.
        self._sources = sources
        self._to = to
        paths = [os.path.normpath(path) for path in only or ()]
        self._only = None if only is None or "." in paths else paths
        self._named = self._only
        self._failed = failed
        self._overwrite = overwrite
        self._check = check
        self._layout = Layout(is_several)
        self._target = Target(to, overwrite, check)
        self._last_tries_only = only is not None
        self._led_to: set[str] = set()
        self._may_conflict = self._must_compare = False
        self._has_all = False  # Whether the directory has it all already, as when a fetch is repeated to delete.
        self._conflicts: list[str] = []
        self._conflict_count = 0
        self._last_conflict: Sequence[str] = ()
        self._directory_in_the_way = ""

    def run(self, sync: bool) -> None:
        """Fetch it all, and if it is to `sync`, see that it is on the disk."""
        try:
            if self._to.exists() and not self._to.is_dir():
                raise InputError(f"cannot fetch to {self._to}: it is not a directory")
            with closing(self._target):
                self._list()
                self._refuse_conflicts()
                self._each(self._write, with_data=not self._has_all)
            if sync and self.files + self.directories:
                sync_file_system(self._to)
        except OSError as error:
            raise FileSystemError(f"cannot fetch to {self._to}: {error.strerror}") from None

    def _each(self, work: Callable[[Member], None], with_data: bool, only: Sequence[str] | None = None) -> None:
        for source in self._sources:
            try:
                for member in () if source in self.failures else source.members(only or self._only, with_data):
                    self._check()
                    work(member)
            except _WriteError as error:
                raise FileSystemError(str(error)) from None
            except InputError:
                raise
            except (MohairError, tarfile.TarError) as error:
                self.failures[source] = str(error)

    def _list(self) -> None:
        """Learn of every try, and go over them again while links lead to more that is wanted."""
        for _ in range(_LINKS_FOLLOWED):
            self._each(self._learn, with_data=False, only=[TOP_NAMES] if self._only is None else None)
            if self._only is None or self._led_to <= set(self._only):
                return
            self._only = sorted({*self._only, *self._led_to})

    def _learn(self, member: Member) -> None:
        if not member.parts:
            self._layout.add(member.container, member.of)
        elif len(member.parts) == 1:
            self._layout.add_name(member.parts[0])
        if len(member.parts) <= 1 and not self._may_conflict:
            tops = member.parts or (f"{member.of.role}-{member.of.rank}", EARLIER)
            self._may_conflict = any(os.path.lexists(self._to / name) for name in tops)
        if member.info.issym():
            self._led_to.update(_led_to("/".join(member.parts), member.info.linkname, self._only or ()))

    def _path_of(self, member: Member) -> tuple[str, ...]:
        """Return where a member goes, or nothing if it is not wanted."""
        is_wanted = not self._last_tries_only or self._layout.is_last(member.container, member.of)
        is_wanted = is_wanted and (member.of.role, member.of.rank) not in self._failed
        place = self._layout.place(member.container, member.of) if is_wanted and member.parts else None
        return () if place is None else place + member.parts

    def _refuse_conflicts(self) -> None:
        if self._may_conflict:
            self._has_all = not self._overwrite
            self._each(self._look, with_data=False)
        if self._must_compare:
            self._each(self._compare, with_data=True)
        if self._conflicts:
            more = self._conflict_count - len(self._conflicts)
            names = ", ".join(self._conflicts) + (f" and {more} more" if more else "")
            advice = "`mohair fetch` replaces that with --overwrite, and goes elsewhere with --to"
            if kept := self._directory_in_the_way:
                advice = f"{kept} is a directory, or a link to one, and is never replaced; use `mohair fetch --to`"
            raise FileSystemError(f"nothing was fetched, since {self._to} has its own {names}: {advice}")

    def _may_replace(self, member: Member, found: Found) -> bool:
        if not self._overwrite or found is Found.A_DIRECTORY:
            return False
        return not self._last_tries_only or (found is not Found.ANOTHER_KIND and _is_under(member, self._named))

    def _look(self, member: Member) -> None:
        if parts := self._path_of(member):
            with self._explained(parts):
                found, where = self._target.look(parts, member.info, member.size_bytes)
            if found is Found.A_DIRECTORY:
                self._directory_in_the_way = "/".join(where)
            self._has_all &= found is not Found.NOTHING
            if found not in (Found.NOTHING, Found.THE_SAME) and not self._may_replace(member, found):
                if found is Found.AS_LARGE:
                    self._must_compare = True
                else:
                    self._add_conflict(where)

    def _compare(self, member: Member) -> None:
        if parts := self._path_of(member):
            with self._explained(parts):
                found, _ = self._target.look(parts, member.info, member.size_bytes)
                must_be_equal = found is Found.AS_LARGE and not self._may_replace(member, found)
                if must_be_equal and not self._target.has_content(parts[-1], member.info, member.data()):
                    self._add_conflict(parts)

    def _add_conflict(self, parts: Sequence[str]) -> None:
        if parts != self._last_conflict:
            self._last_conflict, self._conflict_count = parts, self._conflict_count + 1
            if len(self._conflicts) < _CONFLICTS_SHOWN:
                self._conflicts.append(path if (path := "/".join(parts)).isprintable() else repr(path))

    def _write(self, member: Member) -> None:
        if (parts := self._path_of(member)) and (_is_under(member, self._only) or not member.info.isdir()):
            if not self._has_all:
                with self._explained(parts):
                    self._target.write(parts, member.info, member.data)
            self.directories += member.info.isdir()
            self.files += not member.info.isdir()
            self.size_bytes += member.size_bytes
            if not self._layout.is_last(member.container, member.of):
                self.earlier = parts[0]

    @contextmanager
    def _explained(self, parts: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except MohairError:
            raise
        except OSError as error:
            raise _WriteError(f"cannot write {self._to.joinpath(*parts)}: {error.strerror}") from None


class _WriteError(FileSystemError):
    """The fault is on this side, so no source is to blame."""


def _is_under(member: Member, paths: Sequence[str] | None) -> bool:
    """Say whether a member is at or under one of these paths. None stands for all."""
    return paths is None or any("/".join((*member.parts, "")).startswith(f"{each}/") for each in paths)


def _led_to(link: str, target: str, wanted: Sequence[str]) -> Iterator[str]:
    """Yield where a link takes the wanted paths that are at it, above it or under it, if that is within the results."""
    for path in wanted:
        if f"{path}/".startswith(f"{link}/") or link.startswith(f"{path}/"):
            found = posixpath.normpath(posixpath.join(posixpath.dirname(link), target, path[len(link) + 1 :]))
            if found.partition("/")[0] not in ("", ".", ".."):
                yield found
