"""A job's results: a list of the files, each file by itself, and all of them as a tar.

Whatever a job wrote is sent as an attachment of no type, so that a browser never shows it as one of our pages.
"""

import os
import re
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from urllib.parse import parse_qs, quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mohair.jobs.results_archive import archive_pieces, file_pieces, is_carried
from mohair.jobs.results_sources import Member
from mohair.model.errors import ContainerNotFoundError, MohairError
from mohair.model.ids import ContainerId
from mohair.net.http_middleware import CutShortError
from mohair.net.threads import in_thread
from mohair.web import query
from mohair.web.context import RequestContext, Routes
from mohair.web.kept_results import KeptResults
from mohair.web.rest.applications import detail_of
from mohair.web.ui.application import NOT_FOUND
from mohair.web.ui.paging import Pager
from mohair.web.ui.rendering import page

_PAGE_LENGTH = 100
_MAX_NAME_BYTES = 200


async def _kept(context: RequestContext, request: Request) -> KeptResults:
    """The results that an address names: all of a job's, or those of one rank in one container."""
    report, _ = await detail_of(context, request, NOT_FOUND)
    if not (job := await context.queries.job_summary(report.id)) or not job.keeps_results:
        raise HTTPException(404, f"{report.id} keeps no results: only a job that runs in a temporary directory does.")
    container = ContainerId.parse(text) if (text := request.query_params.get("container")) else None
    if container and container.application != report.id:
        raise ContainerNotFoundError(f"{container} is not a container of {report.id}.")
    return await KeptResults.of(context, report.id, job, container, query.number(request, "rank", minimum=0))


async def _list(context: RequestContext, request: Request) -> Response:
    kept = await _kept(context, request)

    async def batches(limit: int) -> AsyncIterator[list[Member]]:
        files = islice((each for each in kept.members(None, False) if each.parts and not each.info.isdir()), limit)
        try:
            while batch := await in_thread(lambda: list(islice(files, _PAGE_LENGTH))):
                yield batch
        finally:
            kept.loop.stop()

    listed = await Pager.of(request, _PAGE_LENGTH).read(batches)
    report = await context.report(kept.application)
    return page(
        request, "results.html", report=report, kept=kept, listed=listed, query_of=_query_of, is_carried=is_carried
    )


def _query_of(member: Member) -> str:
    path = os.fsencode("/".join(member.parts))
    return urlencode({"container": member.container, "rank": member.of.rank, "try": member.of.number, "path": path})


async def _file(context: RequestContext, request: Request) -> Response:
    kept, number = await _kept(context, request), query.number(request, "try")
    given = parse_qs(request.scope["query_string"].decode("latin-1"), encoding="latin-1")  # A name is any bytes.
    path = os.fsdecode(given.get("path", [""])[-1].encode("latin-1"))

    def is_wanted(member: Member) -> bool:
        return member.info.isreg() and "/".join(member.parts) == path and number in (None, member.of.number)

    members = kept.members([path], True)
    if not (member := await in_thread(next, filter(is_wanted, members), None)):
        raise HTTPException(502 if kept.missing else 404, kept.why_missing() or "These results have no such file.")

    def pieces() -> Iterator[bytes]:
        yield from file_pieces(member)
        members.close()

    return _attachment(kept, pieces(), member.parts[-1], {"content-length": str(member.size_bytes)})


async def _archive(context: RequestContext, request: Request) -> Response:
    kept = await _kept(context, request)
    if kept.missing and not request.query_params.get("partial"):
        raise HTTPException(502, kept.why_missing())
    if not kept.sources:
        raise HTTPException(404, f"No results of {kept.application} are kept.")
    name = str(kept.application)
    return _attachment(kept, archive_pieces(kept.members, name, kept.is_several), f"{name}.tar", {})


def _attachment(kept: KeptResults, pieces: Iterator[bytes], name: str, headers: dict[str, str]) -> Response:
    async def body() -> AsyncIterator[bytes]:
        try:
            while piece := await in_thread(next, pieces, b""):
                yield piece
        except MohairError as error:
            raise CutShortError from error
        finally:
            kept.loop.stop()

    return StreamingResponse(
        body(), 200, headers | {"content-disposition": disposition(name)}, "application/octet-stream"
    )


def disposition(name: str) -> str:
    """The header that has a browser save a file, under a name with nothing in it that is hidden or leads elsewhere."""
    shown = "".join(each if each.isprintable() and each not in '\\/:*?"<>|' else "_" for each in name)
    shown = shown.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "result"
    return (
        f"attachment; filename=\"{re.sub(r'[^A-Za-z0-9._-]', '_', shown)}\"; filename*=UTF-8''{quote(shown, safe='')}"
    )


ROUTES: Routes = [
    ("GET", "/cluster/app/{application}/results", _list),
    ("GET", "/cluster/app/{application}/results/file", _file),
    ("GET", "/cluster/app/{application}/results.tar", _archive),
]
