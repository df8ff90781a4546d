"""Works out which of the machine's files a confined container sees, once, as the agent starts. Every call blocks."""

import os
import site
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import mohair
from mohair.model.errors import InputError
from mohair.model.settings import READ_ONLY_DIRS, SHARED_DIRS, SubmitterSettings
from mohair.system.sandbox import Kind, Mount

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store", "/etc/resolv.conf")
_CONFIGURED = ("/etc", "/opt")  # The system's too, but services keep their own keys there.
_PRIVATE_DEPTH = 3
_MAX_LINKS = 40
_PYTHON_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")


class _Plan:
    """Mounts by their real paths, and the links that lead to those."""

    def __init__(self) -> None:
        self.kinds: dict[Path, Kind] = {}
        self.links: dict[Path, str] = {}

    def add(self, path: Path, kind: Kind | None) -> None:
        """Add a path, or with no kind only the links on the way to it. The first kind that it is given stays."""
        links, real = _way_to(path)
        self.links |= links
        if kind and real.exists():
            self.kinds.setdefault(real, kind)

    def above(self, path: Path) -> Kind | None:
        return next((self.kinds[parent] for parent in path.parents if parent in self.kinds), None)

    def shows(self, path: Path) -> bool:
        return self.kinds.get(path, self.above(path)) in (Kind.READ, Kind.WRITE)

    def mounts(self, outside: Kind) -> tuple[Mount, ...]:
        """Return those that change anything, where all that they do not cover is of the kind `outside`."""
        needed = [
            Mount(kind, bytes(path), b"" if kind is Kind.HIDE else bytes(path))
            for path, kind in self.kinds.items()
            if (kind is Kind.HIDE) != ((self.above(path) or outside) is Kind.HIDE)
            or (kind is Kind.WRITE and self.above(path) is Kind.READ)
        ]
        links = {path: target for path, target in self.links.items() if (self.above(path) or outside) is Kind.HIDE}
        return (*needed, *(Mount(Kind.LINK, bytes(path), os.fsencode(target)) for path, target in links.items()))


def for_sandboxes(
    rules: SubmitterSettings,
    keys: Collection[Path],
    state: Collection[Path],
    variables: Mapping[str, str],
    scripts: Iterable[Path] = (),
    guards_agent: bool = True,
) -> tuple[Mount, ...]:
    """Return what every sandbox has: the system, the agent's Python, what `variables` name, and what is listed.

    It has neither the files that hold `keys` nor the directories of the agent's `state`, wherever those are.
    `scripts` are what the agent runs. If it `guards_agent`, no shared directory may hold what the agent relies on.
    """
    python = _python()
    homes = [Path(value) for name, value in variables.items() if name.endswith("_HOME") and value.startswith("/")]
    searched = map(Path, (*sys.path, *os.get_exec_path()))
    _check_listed(
        rules, state, [*keys, *state, *python, *homes, *scripts, *searched, *_own_home()] if guards_agent else ()
    )
    plan, read_only = _Plan(), [*map(Path, _CONFIGURED), *python, *homes]
    for name in rules.shared_dirs:
        plan.add(Path(name), Kind.WRITE)
    for path in (*map(Path, (*_SYSTEM, *rules.read_only_dirs)), *read_only):
        if path.resolve() != Path("/"):
            plan.add(path, Kind.READ)
    # Where the top itself is private, so is all that was installed there, and jobs need that.
    searched_tops = [top for top in read_only if top.is_dir() and (not _is_private(top.stat()) or top in _own_home())]
    private = [found for top in searched_tops for found in _private_in(top.resolve(), _PRIVATE_DEPTH)]
    for path in (*private, *(each.resolve() for each in (*_own_home(), *state))):
        if plan.shows(path) and path not in plan.kinds:
            plan.kinds[path] = Kind.HIDE
    for path in state:
        plan.add(path, None)
    for key in keys:
        _hide_key(plan, key.resolve(), {each.resolve() for each in keys})
    return plan.mounts(outside=Kind.HIDE)


def for_accounts(directories: Iterable[Path]) -> tuple[Mount, ...]:
    """Return what lets any account reach these directories and the agent's Python, and nothing beside them."""
    plan = _Plan()
    for path, kind in (*((each, Kind.WRITE) for each in directories), *((each, Kind.READ) for each in _python())):
        plan.add(path, kind)
    for path in (*plan.kinds, *plan.links):
        if closed := next((each for each in reversed(path.parents) if not each.stat().st_mode & stat.S_IXOTH), None):
            plan.kinds[closed] = Kind.HIDE
    return plan.mounts(outside=Kind.WRITE)


def _python() -> list[Path]:
    """List what the agent's Python needs in order to run Mohair."""
    named = [each for name in _PYTHON_PATHS for each in os.environ.get(name, "").split(":")]
    packages = *site.getsitepackages(), site.getusersitepackages(), *mohair.__path__
    paths = sys.prefix, sys.base_prefix, os.path.dirname(sys.executable), sys.executable, *packages, *named
    return [Path(each) for each in dict.fromkeys(paths) if each.startswith("/") and os.path.exists(each)]


def _own_home() -> list[Path]:
    """List the agent's home, unless it is not its own: the system's accounts have such homes as /bin."""
    with suppress(OSError, RuntimeError):
        if (home := Path.home()).stat().st_uid == os.geteuid():
            return [home]
    return []


def _check_listed(rules: SubmitterSettings, state: Collection[Path], protected: Collection[Path]) -> None:
    """Refuse a list by which a job could read the agent's state, or change what the agent relies on.

    Nothing can be protected inside a directory that jobs write, since they could rename what leads to it.
    """
    listed = [(SHARED_DIRS, name) for name in rules.shared_dirs]
    listed += [(READ_ONLY_DIRS, name) for name in rules.read_only_dirs]
    for key, name in listed:
        if not name.startswith("/") or not os.path.isdir(name):
            raise InputError(f"{key} has {name}, which is not the absolute path of a directory")
        real = Path(name).resolve()
        if real == Path("/") or real.is_relative_to("/proc"):
            raise InputError(f"{key} has {name}, which a sandbox has of its own")
        if within := next((each for each in state if real.is_relative_to(each.resolve())), None):
            raise InputError(f"{key} has {name}, which is part of the node's own files in {within}")
    for name in rules.shared_dirs:
        real = Path(name).resolve()
        for path in (*protected, *(Path(other) for _, other in listed if other != name)):
            links, target = _way_to(path)
            if any(step.is_relative_to(real) for step in (*links, target)):
                raise InputError(f"{SHARED_DIRS} has {name}, where any job could change {path}; list less of it")


def _hide_key(plan: _Plan, key: Path, keys: Collection[Path]) -> None:
    """Give a key's directory only its public files. A mount on the key itself would go when that is replaced."""
    if not plan.shows(key.parent):
        plan.kinds.pop(key, None)
        return
    plan.kinds[key.parent] = Kind.HIDE
    for entry in key.parent.iterdir():
        if entry.is_symlink():
            plan.links[entry] = os.readlink(entry)
        elif entry in keys:
            plan.kinds.pop(entry, None)
        elif not _is_private(entry.lstat()):
            plan.kinds.setdefault(entry, Kind.READ)


def _private_in(top: Path, depth: int) -> Iterator[Path]:
    """Yield what the agent may read beneath a directory and others may not. Root's sandboxes have uids of their own."""
    with suppress(OSError):
        for entry in os.scandir(top) if depth and os.geteuid() else ():
            if _is_private(entry.stat(follow_symlinks=False)):
                if os.access(entry, os.R_OK) or (entry.is_dir() and os.access(entry, os.X_OK)):
                    yield Path(entry)
            elif entry.is_dir(follow_symlinks=False):
                yield from _private_in(Path(entry), depth - 1)


def _is_private(status: os.stat_result) -> bool:
    return not status.st_mode & stat.S_IROTH


def _way_to(path: Path) -> tuple[dict[Path, str], Path]:
    """Return the links on the way to a path, by their own real paths, and where it leads."""
    links: dict[Path, str] = {}
    real, left, followed = Path("/"), list(reversed(path.absolute().parts)), 0
    while left:
        step = real.parent if (name := left.pop()) == ".." else real / name
        if os.path.islink(step) and (followed := followed + 1) <= _MAX_LINKS:
            links[step] = os.readlink(step)
            left += reversed(Path(links[step]).parts)
        else:
            real = step
    return links, real
