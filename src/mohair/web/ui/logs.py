"""The ends of a container's logs or of one instance's part of them, and the page that has nothing else."""

import re
from contextlib import suppress

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from mohair.logs.files import LogFile
from mohair.logs.index import HEADING, INDEX, STREAMS
from mohair.logs.sources import ContainerLogs
from mohair.manager.rank_index import RankTry
from mohair.model.errors import InputError, UnreachableError, YarnError
from mohair.model.records import ContainerReport
from mohair.model.results import try_of_tar
from mohair.model.units import MIB
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.ui import statuses
from mohair.web.ui.rendering import page

_MAX_FILES = 8
_LONG_TAIL_BYTES = 128 << 10
_LINE_LIMIT_BYTES = 4096
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")


class Tail(Struct, frozen=True):
    """The end of a log file. `cut` says that there is more before it."""

    name: str
    size_bytes: int
    text: str
    cut: bool


class LogPanel(Struct, frozen=True):
    """What the pages show of a container's logs, or of one `instance` in it.

    `elsewhere` says that only its node's own page has them.
    """

    container: ContainerReport
    instance: RankTry | None
    status: str
    words: str
    tails: list[Tail] = []
    others: list[str] = []
    error: str = ""
    elsewhere: bool = False

    @classmethod
    async def of(
        cls,
        logs: ContainerLogs,
        container: ContainerReport,
        max_bytes: int,
        only: str = "",
        instance: RankTry | None = None,
    ) -> "LogPanel":
        heading = container, instance, *statuses.of_container(container)
        try:
            return cls(*heading, *await _tails(logs, max_bytes, only, instance))
        except UnreachableError as error:
            return cls(*heading, error=str(error))
        except YarnError:  # It is Hadoop's node.
            return cls(*heading, elsewhere=True)


async def _tails(
    logs: ContainerLogs, max_bytes: int, only: str, instance: RankTry | None
) -> tuple[list[Tail], list[str]]:
    """The ends of the files that have any output in them, and the names of those for which there is no room."""
    files = await logs.files()
    spans = await _spans_of(instance, logs, files) if instance else None
    if spans is None:
        spans = {name: range(file.size_bytes) for name, file in files.items()}
    names = [only] if only in spans and only in files else [name for name, span in spans.items() if span]
    names.sort(key=lambda name: ("stdout" not in name, "stderr" not in name))
    shown = [name for name in names if name == only or (name != INDEX and not try_of_tar(name))][:_MAX_FILES]
    found = []
    for name in shown:
        tail = spans[name][-max_bytes:]
        data = b"".join([piece async for piece in logs.pieces(files[name], tail.start, tail.stop)])
        text = data.decode(errors="replace")
        if is_cut := len(tail) < len(spans[name]):  # The first line is only part of one.
            text = text.partition("\n")[2] or text
        found.append(Tail(name, len(spans[name]), _as_on_a_terminal(text), is_cut))
    return found, [name for name in names[:100] if name not in shown]


def _as_on_a_terminal(text: str) -> str:
    """Drop colours, and all but the last drawing of a progress bar."""
    lines = _ESCAPE_SEQUENCE.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


async def _spans_of(instance: RankTry, logs: ContainerLogs, files: dict[str, LogFile]) -> dict[str, range] | None:
    """Return the part of each stream that an instance wrote, or None if its container keeps no index."""
    if not (index := files.get(INDEX)):
        return None
    tries = "" if instance.tries is None else f"{instance.tries} "
    wanted, text, found = f"\n{instance.role} {instance.rank} {tries}".encode(), b"", b""
    # It may have grown while the streams were measured, and must be read as far as the last instance that had written.
    async for piece in logs.pieces(index, 0, index.size_bytes + MIB):
        if not text and not piece.startswith(HEADING):
            return None
        text = text[-2 * _LINE_LIMIT_BYTES :] + piece
        if (at := text.rfind(wanted)) >= 0:
            found = text[at + 1 : at + 2 * _LINE_LIMIT_BYTES]
    sizes = [files[name].size_bytes if name in files else 0 for name in STREAMS]
    with suppress(ValueError):  # It has written nothing, or has written in the index.
        own, *later = ([int(each) for each in line.split()[-2:]] for line in found.split(b"\n")[:-1][:2])
        bounds = zip(STREAMS, own, later[0] if later else sizes, sizes, strict=True)
        return {name: range(max(start, 0), min(end, size)) for name, start, end, size in bounds}
    return {}


def named_instance(request: Request) -> tuple[str, int, int | None] | None:
    """The role and rank in an address, such as `main-0`, and in `main-0.1` how many tries came before."""
    if not (key := request.query_params.get("instance")):
        return None
    if not (match := re.fullmatch(r"(.{1,1000})-([0-9]{1,18})(?:\.([0-9]{1,9}))?", key)):
        raise InputError(f"{key[:100]!r} does not name an instance: one looks like main-0")
    return match[1], int(match[2]), None if match[3] is None else int(match[3])


async def _container_logs(context: RequestContext, request: Request) -> Response:
    container = await context.queries.container(query.container_id(request))
    report = await context.report(container.id.application)
    file = request.path_params.get("rest", "").removeprefix(report.user).removeprefix("/")  # The user comes first.
    file = request.query_params.get("file", file)
    instance = RankTry(*named[:2], container.id, named[2]) if (named := named_instance(request)) else None
    log = await LogPanel.of(context.logs_by(container), container, _LONG_TAIL_BYTES, file, instance)
    return page(request, "container.html", report=report, log=log)


ROUTES: Routes = [
    ("GET", "/cluster/container/{container}", _container_logs),
    ("GET", "/node/containerlogs/{container}", _container_logs),
    ("GET", "/node/containerlogs/{container}/{rest:path}", _container_logs),
]
