"""A recording's files: two that only grow, by whole lines, and one that says until when they are complete."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import DecodeError, Struct, json

from mohair.model.errors import InputError
from mohair.recording.entries import FORMAT, ApplicationEntry, ClusterEntry, Entry, Time
from mohair.system.common import write_all
from mohair.system.files import replace_private

CLUSTER_FILE = "cluster.jsonl"
APPLICATIONS_FILE = "applications.jsonl"
_UNTIL_FILE = "until"

_LINE_LIMIT_BYTES = 256 << 20


class _Version(Struct):
    format: int


def is_recording(path: Path) -> bool:
    return os.path.isfile(path / CLUSTER_FILE)


def cluster_entries(directory: Path) -> Iterator[ClusterEntry]:
    """Read the entries about the cluster, of which the first is the header."""
    if not is_recording(directory):
        raise InputError(f"{directory} is not a recording, since it has no {CLUSTER_FILE}; `mohair record` makes one")
    path = directory / CLUSTER_FILE
    if (first := next(_read(path, _Version), None)) and first.format != FORMAT:
        raise InputError(f"{directory} has format {first.format}, and this release reads {FORMAT}; upgrade Mohair")
    return _read(path, ClusterEntry)


def application_entries(directory: Path) -> Iterator[ApplicationEntry]:
    return _read(directory / APPLICATIONS_FILE, ApplicationEntry)


def watched_until_ms(directory: Path) -> int:
    """The time of the last poll, or 0 if a power cut has lost that."""
    with suppress(OSError, DecodeError):
        return int(json.decode((directory / _UNTIL_FILE).read_bytes(), type=Time))
    return 0


def _read(path: Path, kind: Any) -> Iterator[Any]:
    """Decode each whole line. A last line with no end is still being written, or was cut short by a kill."""
    decode = json.Decoder(kind).decode
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LINE_LIMIT_BYTES), b""), 1):
                if len(line) == _LINE_LIMIT_BYTES:
                    raise InputError(f"{path}, line {number} is over the limit of {_LINE_LIMIT_BYTES >> 20} MiB")
                if not line.endswith(b"\n"):
                    return
                try:
                    if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                        yield decode(text)
                except (DecodeError, UnicodeError, RecursionError) as error:
                    raise InputError(f"{path}, line {number} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


class Writer(Struct, frozen=True):
    """Appends to a recording. It blocks."""

    directory: Path
    cluster: BinaryIO
    applications: BinaryIO

    def write(self, entries: Iterable[Entry], until_ms: int) -> None:
        """Add entries, and then say that the recording is complete up to a time."""
        lines: dict[BinaryIO, list[Entry]] = {self.cluster: [], self.applications: []}
        for entry in entries:
            lines[self.cluster if isinstance(entry, ClusterEntry) else self.applications].append(entry)
        for file, added in lines.items():
            try:
                write_all(file.fileno(), json.Encoder().encode_lines(added))
            except OSError as error:
                error.filename = file.name
                raise
        replace_private(self.directory / _UNTIL_FILE, b"%d\n" % until_ms)


@contextmanager
def writing(directory: Path) -> Iterator[Writer]:
    """Open a recording for one recorder alone, or make it. Only its owner may enter the directory."""
    if directory.exists() and not is_recording(directory) and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists, and is not a recording; name a new or empty directory")
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if not is_recording(directory):
        directory.chmod(0o700)
    with ExitStack() as stack:
        cluster, applications = (
            stack.enter_context(open(directory / name, "a+b", opener=lambda path, how: os.open(path, how, 0o600)))
            for name in (CLUSTER_FILE, APPLICATIONS_FILE)
        )
        try:
            fcntl.flock(cluster, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another `mohair record` is writing to {directory}") from None
        cluster_entries(directory)  # Nothing is cut from a format that is not known.
        for file in cluster, applications:
            _drop_unfinished_line(file)
        yield Writer(directory, cluster, applications)


def _drop_unfinished_line(file: BinaryIO) -> None:
    end, chunk = file.seek(0, os.SEEK_END), b""
    while end and b"\n" not in chunk:
        start = file.seek(max(end - (1 << 16), 0))
        chunk = file.read(end - start)
        end = start + chunk.rfind(b"\n") + 1
    file.truncate(end)
