"""The applications whose logs a node has yet to aggregate. Each has a file of JSON lines. Every function blocks."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from mohair.model.ids import ApplicationId, ContainerId, NodeId

_VERSION = 1


class Pending(Struct, frozen=True):
    """One application's logs on one node, which has that `index` in its process. It is the file's first line."""

    application: ApplicationId
    user: str
    node: NodeId
    index: int
    version: int = _VERSION

    @property
    def name(self) -> str:
        return f"{self.application}.{self.node.host}_{self.node.port}"


class Fact(Struct, frozen=True, omit_defaults=True):
    """A later line: one more container, the application's latest tokens, or its end."""

    container: ContainerId | None = None
    tokens: bytes = b""
    ended: bool = False


class Facts(Struct):
    """All that the lines of one file say."""

    pending: Pending
    containers: set[ContainerId]
    tokens: bytes = b""
    ended: bool = False


def append(directory: Path, pending: Pending, *facts: Fact) -> None:
    directory.mkdir(0o700, exist_ok=True)
    with open(directory / pending.name, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        # The line end comes first, so that a write which was cut short spoils only its own line.
        file.write(b"\n".join([b"" if file.tell() else json.encode(pending), *map(json.encode, facts)]))


def read(path: Path) -> Facts | None:
    """Read a file, or return None if it is missing, has a damaged first line, or is of a later format."""
    with suppress(FileNotFoundError, DecodeError), path.open("rb") as lines:
        facts = Facts(json.decode(lines.readline(), type=Pending), set())
        for line in lines:
            with suppress(DecodeError):
                fact = json.decode(line, type=Fact)
                facts.containers.update([fact.container] if fact.container else ())
                facts.tokens, facts.ended = fact.tokens or facts.tokens, facts.ended or fact.ended
        return facts if facts.pending.version == _VERSION else None
    return None
