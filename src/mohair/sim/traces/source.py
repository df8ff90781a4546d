"""A file as a stream of text, however it was packed and encoded, and the JSON values in it."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import msgspec

from mohair.model.errors import InputError
from mohair.model.units import MIB

VALUE_LIMIT_MIB = 256
LINE_LIMIT_MIB = 1

_CHUNK = 1 << 18
_LONGEST_QUICK_LINE = 16 * MIB
_BETWEEN_VALUES = re.compile(r"[\s,\[\ufeff]*")
_TWO_ENDS = re.compile(r"\s*}\s*}")
_OTHER_ARCHIVES = {
    b"PK\3\4": "a zip file or a workbook",
    b"BZh9": "bzip2",
    b"\xfd7zX": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


class TextSource:
    """An open trace. `head` is how the text starts, for telling its format. It is not used up by looking."""

    def __init__(self, path: Path, text: io.TextIOWrapper) -> None:
        self.path = path
        self.head = text.read(_CHUNK)
        self._text = text

    def chunks(self) -> Iterator[str]:
        yield self.head
        while chunk := self._text.read(_CHUNK):
            yield chunk

    def lines(self) -> Iterator[str]:
        rest = ""
        for chunk in self.chunks():
            *whole, rest = (rest + chunk).split("\n")
            if len(rest) > LINE_LIMIT_MIB * MIB:
                raise InputError(f"{self.path} has a line over the limit of {LINE_LIMIT_MIB} MiB")
            yield from (f"{line}\n" for line in whole)
        yield rest

    def values(self, start: int = 0) -> Iterator[tuple[int, Any]]:
        """Each JSON value from `start` on, with its line, whether they are in a list or simply follow each other.

        Given a `start`, the first list is within two objects, which are not read. Other values may follow those.
        """
        decode, text, at, line, counted = json.JSONDecoder(strict=False).raw_decode, self.head, start, 1, 0
        has_one_a_line = not start
        while True:
            at = cast(re.Match[str], _BETWEEN_VALUES.match(text, at)).end()
            line, counted = line + text.count("\n", counted, at), at
            if text.startswith("]", at):
                at += 1
                if start:
                    text, counted, start = text[at:] + self._text.read(_CHUNK), 0, 0
                    if not (closed := _TWO_ENDS.match(text)):
                        raise InputError(f"{self.at(line)}: the list is not followed by the end of the reply")
                    at = closed.end()
                continue
            if has_one_a_line:  # For as long as that holds, a decoder that is twice as fast will do.
                if (end := text.find("\n", at)) < 0 and (more := self._text.read(_CHUNK)):
                    text, at, counted = text[at:] + more + self._text.readline(_LONGEST_QUICK_LINE), 0, 0
                    has_one_a_line = text.endswith("\n")
                    continue
                if end > 0 and (whole := _object_in(text[at:end])) is not None:
                    at = end
                    yield line, whole
                    continue
                has_one_a_line = False
            try:
                value, at = decode(text, at)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(text) - 12 or error.msg.startswith("Unterminated")
                if len(text) - at > VALUE_LIMIT_MIB * MIB:
                    why = f"this value is over the limit of {VALUE_LIMIT_MIB} MiB"
                    raise InputError(f"{self.at(line)}: {why}") from None
                if cut_short and (more := self._text.read(max(_CHUNK, len(text) - at))):
                    text, at, counted = text[at:] + more, 0, 0
                    continue
                if at == len(text) and not start:
                    return
                why = "the file ends early" if not text[error.pos :].strip() else error.msg.removesuffix(" at").lower()
                line += text.count("\n", at, error.pos)
                raise InputError(f"{self.at(line)}: not valid JSON: {why}") from None
            except (RecursionError, ValueError):
                raise InputError(f"{self.at(line)}: this value is nested too deeply, or has a huge number") from None
            yield line, value

    def at(self, line: int) -> str:
        return f"{self.path}, line {line}"


def _object_in(line: str) -> dict[str, Any] | None:
    """The JSON object that is all of a line, if there is one and it is strictly valid."""
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


@contextmanager
def opened(path: Path) -> Iterator[TextSource]:
    try:
        with path.open("rb") as file:
            if archive := _OTHER_ARCHIVES.get(file.peek(4)[:4]):
                raise InputError(f"{path} is {archive}; give plain text, or gzip")
            data = cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
            encoding = json.detect_encoding(data.peek(4)[:4])
            if data.peek(262)[257:262] == b"ustar":
                raise InputError(f"{path} is a tar archive; unpack it")
            yield TextSource(path, io.TextIOWrapper(data, encoding))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
