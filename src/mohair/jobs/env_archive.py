"""Packs an installed Python environment so that it runs from any directory of a machine like this one.

The archive holds the interpreter and its standard library too, unless those are the system's, in /usr.
A conda environment's is kept in MOHAIR_HOME as packed/v1/DIGEST-OF-ITS-PATH/environment-DIGEST-OF-ITS-FILES.tar.gz.
"""

import hashlib
import json
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from mohair.config.discovery import default_state_dir
from mohair.jobs.editables import add_site
from mohair.jobs.sources import Source
from mohair.model.errors import InputError
from mohair.model.requests import FileKind
from mohair.staging.content import Packing, shipping
from mohair.storage.trees import Filter, Member, Tree

_DESCRIBE = (
    "import json, os, sys, sysconfig; print(json.dumps([os.path.realpath(sys._base_executable), sys.base_prefix,"
    "sysconfig.get_path('stdlib'), sysconfig.get_path('purelib'), sysconfig.get_path('platlib')]))"
)
_NOT_OF_THE_LIBRARY = re.compile(r"site-packages|test|idlelib|ensurepip|config-\d.*")
_NOT_A_SCRIPT = re.compile(
    r"(?:python|pypy|\U0001d70bthon)[\d.]*t?(?:-config)?|(?:de)?activate(?:_this)?(?:\.\w+)?", re.I
)
# Installers write the second form where the interpreter's path is long or has a space.
_STARTS_PYTHON = re.compile(
    rb"#!(?!/bin/sh\n).*\b(?:python|pypy)[\d.]*t?[\"']?(?: -\w+)*\s*?\n"
    rb"|#!/bin/sh\n'''exec' .*\n' '''.*\n"
)
_SCRIPT_HEAD_BYTES = 16 << 10
_BASE_PACKAGES = "lib/base-packages"


class _Library(Filter):
    """Leaves out of a standard library what no job runs."""

    def excludes(self, name: str, path: str, is_directory: bool) -> bool:
        return ".opt-" in name or (name.count("/") == 2 and bool(_NOT_OF_THE_LIBRARY.fullmatch(name.split("/")[2])))


def source_of(prefix: Path, note: Callable[[str], None]) -> Source:
    """Return what to ship of the environment at `prefix`."""
    with shipping(str(prefix)):
        tree = Tree([str(default_state_dir())])
        if (prefix / "conda-meta").is_dir():
            return Source(str(_conda_archive(prefix, tree.add(prefix).members(), note)), FileKind.ARCHIVE)
        names = {member.name for member in _add_venv(tree, prefix).members()}
        while names := set(map(os.path.dirname, names - {""})):
            for name in names:
                tree.put(Member(name, stat.S_IFDIR | 0o755))
        return Source(str(prefix), FileKind.ARCHIVE, Packing(tuple(tree.members()), compress=True, note=note))


def _conda_archive(prefix: Path, members: list[Member], note: Callable[[str], None]) -> Path:
    """Return an archive of a conda environment. It is kept, and made again only when a file has changed."""
    digest = hashlib.sha256()
    for member in members:
        if "__pycache__" not in member.name:  # These come as modules are first used.
            digest.update(ascii(tuple(member)).encode())
    folder = default_state_dir() / "packed/v1" / hashlib.sha256(os.fsencode(prefix.absolute())).hexdigest()[:16]
    archive = folder / f"environment-{digest.hexdigest()[:16]}.tar.gz"
    if not archive.exists():
        note(f"packing {prefix}")
        default_state_dir().mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _pack_conda(prefix, draft := Path(scratch, archive.name))
            draft.replace(archive)
        for earlier in set(folder.glob("*.tar.gz")) - {archive}:
            earlier.unlink(missing_ok=True)
    return archive


def _pack_conda(prefix: Path, archive: Path) -> None:
    """Pack a conda environment with conda-pack, which knows which files hold the path that it was made at."""
    try:
        subprocess.run(["conda-pack", "-q", "-p", prefix, "-o", archive], check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"{prefix} is a conda environment; install conda-pack, so that it can be packed") from None
    except subprocess.CalledProcessError as error:
        raise InputError(f"conda-pack could not pack {prefix}: {error.stderr.strip()}") from None


def _add_venv(tree: Tree, prefix: Path) -> Tree:
    """Add the files of a virtual environment or a Python installation."""
    python = next((path for name in ("python", "python3") if (path := prefix / "bin" / name).exists()), prefix)
    try:
        answer = subprocess.run([python, "-I", "-c", _DESCRIBE], check=True, capture_output=True).stdout
        interpreter, base, library, *sites = map(Path, json.loads(answer))
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise InputError(f"cannot pack {prefix}: its bin/python does not run") from None
    configuration = prefix / "pyvenv.cfg"
    if base == Path("/usr") and not configuration.exists():
        raise InputError("the system's own Python cannot be packed; use a virtual environment")
    inside = f"lib/{library.name}"
    settings = configuration.read_text(errors="replace") if configuration.exists() else ""
    sees_base = bool(re.search(r"(?im)^include-system-site-packages *= *true", settings))
    for name in ("python3", library.name):
        tree.put(Member(f"bin/{name}", stat.S_IFLNK, link="python"))
    tree.put(Member("lib64", stat.S_IFLNK, link="lib"))
    if base == Path("/usr"):
        tree.put(Member("bin/python", stat.S_IFLNK, link=str(interpreter)))
        _put(
            tree,
            "pyvenv.cfg",
            f"home = {interpreter.parent}\ninclude-system-site-packages = {str(sees_base).lower()}\n",
        )
    else:
        tree.add(interpreter, "bin/python").add(library, inside, _Library())
        for shared in sorted((base / "lib").glob("libpython*")):
            if re.search(r"\.(so|dylib)", shared.name) and shared.exists():
                tree.add(shared, f"lib/interpreter/{shared.name}")
                tree.put(Member(f"lib/{shared.name}", stat.S_IFLNK, link=f"interpreter/{shared.name}"))
        if sees_base and (library / "site-packages").is_dir():
            add_site(tree, (library / "site-packages").resolve(), _BASE_PACKAGES)
            last = f"import site, sys; site.addsitedir(sys.prefix + '/{_BASE_PACKAGES}')\n"
            _put(tree, f"{inside}/site-packages/~base.pth", last)
    for site in dict.fromkeys(path.resolve() for path in sites if path.is_dir()):
        add_site(tree, site, f"{inside}/site-packages")
    for script in sorted((prefix / "bin").iterdir()):
        if script.is_file() and not _NOT_A_SCRIPT.fullmatch(script.name):
            _add_script(tree, script)
    if settings:  # What packages install beside their code, such as Jupyter's kernels and MKL's libraries.
        for path in (prefix / "share", prefix / "etc", *sorted(prefix.glob("lib/lib*"))):
            if path.exists():
                tree.add(path, str(path.relative_to(prefix)))
    return tree


def _add_script(tree: Tree, script: Path) -> None:
    """Add a program of `bin`. A Python script gets a first line that finds `python` on PATH."""
    with script.open("rb") as file:
        if start := _STARTS_PYTHON.match(file.read(_SCRIPT_HEAD_BYTES)):
            file.seek(start.end())
            tree.put(Member(f"bin/{script.name}", stat.S_IFREG | 0o755, data=b"#!/usr/bin/env python\n" + file.read()))
        else:
            tree.add(script, f"bin/{script.name}")


def _put(tree: Tree, name: str, text: str) -> None:
    tree.put(Member(name, stat.S_IFREG | 0o644, data=os.fsencode(text)))
