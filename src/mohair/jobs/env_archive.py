"""Packs an installed Python environment so that it runs from any directory of a machine like this one.

The archive holds the interpreter and its standard library too, unless those are the system's, in /usr.
It is kept in MOHAIR_HOME as packed/v1/DIGEST-OF-ITS-PATH/environment-DIGEST-OF-ITS-FILES.tar.gz.
"""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mohair.config.discovery import default_state_dir
from mohair.model.errors import InputError

_DESCRIBE = (
    "import json, os, sys, sysconfig; print(json.dumps([os.path.realpath(sys._base_executable), sys.base_prefix,"
    "sysconfig.get_path('stdlib'), sysconfig.get_path('purelib'), sysconfig.get_path('platlib')]))"
)
_NOT_OF_THE_LIBRARY = re.compile(r"site-packages|test|idlelib|ensurepip|config-\d.*")

# A file to copy, the bytes of one to write, or the target of a link.
_Entry = Path | bytes | str


def packed(prefix: Path, note: Callable[[str], None]) -> Path:
    """Return an archive of the environment at `prefix`. It is kept, and made again only when a file has changed."""
    is_conda = (prefix / "conda-meta").is_dir()
    entries = dict(_tree(prefix, ".") if is_conda else _venv(prefix))
    digest = hashlib.sha256()
    for name, entry in entries.items():
        if isinstance(entry, Path):
            status = entry.lstat()
            entry = f"{status.st_size} {status.st_mtime_ns}"
        if "__pycache__" not in name:  # These come as modules are first used.
            digest.update(repr((name, entry)).encode())
    folder = default_state_dir() / "packed/v1" / hashlib.sha256(os.fsencode(prefix.absolute())).hexdigest()[:16]
    archive = folder / f"environment-{digest.hexdigest()[:16]}.tar.gz"
    if not archive.exists():
        note(f"packing {prefix}")
        default_state_dir().mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, archive.name)
            if is_conda:
                _pack_conda(prefix, draft)
            else:
                _write(entries, draft)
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


def _venv(prefix: Path) -> Iterator[tuple[str, _Entry]]:
    """Yield the archive's entries for a virtual environment or a Python installation."""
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
    for script in sorted((prefix / "bin").iterdir()):
        if script.is_file() and not script.name.lower().startswith(("python", "activate")):
            yield f"bin/{script.name}", _relocated(script)
    yield from ((f"bin/{name}", "python") for name in ("python3", library.name))
    if base == Path("/usr"):
        yield from (("bin/python", str(interpreter)), ("pyvenv.cfg", configuration), ("lib64", "lib"))
    else:
        yield "bin/python", interpreter
        for shared in sorted((base / "lib").glob("libpython*.so*")):
            yield f"lib/interpreter/{shared.name}", shared.resolve()
            yield f"lib/{shared.name}", f"interpreter/{shared.name}"
        for part in sorted(library.iterdir()):
            if not _NOT_OF_THE_LIBRARY.fullmatch(part.name):
                yield from (pair for pair in _tree(part, f"{inside}/{part.name}") if ".opt-" not in pair[0])
        if configuration.exists() and re.search(r"system-site-packages *= *true", configuration.read_text()):
            sites.insert(0, library / "site-packages")
    for site in dict.fromkeys(path.resolve() for path in sites):
        yield from _tree(site, f"{inside}/site-packages")
        yield from _editable(site, f"{inside}/site-packages")


def _editable(site: Path, inside: str) -> Iterator[tuple[str, _Entry]]:
    """Yield the entries for packages that are installed as a pointer to their source."""
    for pointer in sorted(site.glob("*.pth")):
        for line in pointer.read_text(errors="replace").splitlines():
            if line.startswith("import __editable__"):
                raise InputError(f"cannot pack {pointer}: install that package without -e, or ship it as a file")
            if line.startswith("/") and (source := Path(line.strip())).is_dir():
                yield f"{inside}/{pointer.name}", b""
                for part in sorted(source.iterdir()):
                    if part.suffix == ".py" or (part.name.isidentifier() and any(part.glob("*.py"))):
                        yield from _tree(part, f"{inside}/{part.name}")


def _tree(source: Path, name: str) -> Iterator[tuple[str, _Entry]]:
    """Yield the files under `source`. Links are followed, since what they lead to would not be on the node."""
    if source.is_file():
        yield name, source.resolve() if source.is_symlink() else source
    elif source.is_dir() and not (source.is_symlink() and source.parent.resolve().is_relative_to(source.resolve())):
        for child in sorted(os.listdir(source)):
            yield from _tree(source / child, f"{name}/{child}")


def _relocated(script: Path) -> _Entry:
    """Return a script's entry, with a first line that finds `python` on PATH if it is a Python script."""
    with script.open("rb") as file:
        first = file.readline(4096)
        return b"#!/usr/bin/env python\n" + file.read() if re.match(rb"#!.*python", first) else script.resolve()


def _write(entries: dict[str, _Entry], archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
        for name, entry in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(entry, Path):
                tar.add(entry, name)
            elif isinstance(entry, bytes):
                member.size, member.mode = len(entry), 0o755
                tar.addfile(member, io.BytesIO(entry))
            else:
                member.type, member.linkname = tarfile.SYMTYPE, entry
                tar.addfile(member)
