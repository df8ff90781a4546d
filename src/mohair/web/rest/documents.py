"""Writes replies in JSON or XML, from one tree of dictionaries. In XML a list is its element, repeated."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from msgspec import json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mohair.config.xml import escape
from mohair.model import errors
from mohair.model.text import visible
from mohair.web.query import IllegalArgumentError

T = TypeVar("T")
Document = dict[str, Any]

_JSON = "application/json;charset=utf-8"
XML = "application/xml;charset=utf-8"
_MEDIA = {"application/json": _JSON, "application/xml": XML, "text/xml": XML, "application/*": _JSON, "*/*": _JSON}
_PROLOGUE = '<?xml version="1.0" encoding="UTF-8"?>'
_XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type'

_WEBAPP = "org.apache.hadoop.yarn.webapp."
_JAVA_CLASSES = {
    400: _WEBAPP + "BadRequestException",
    401: "org.apache.hadoop.security.authentication.client.AuthenticationException",
    403: _WEBAPP + "ForbiddenException",
    404: _WEBAPP + "NotFoundException",
    405: "javax.ws.rs.NotAllowedException",
    406: "javax.ws.rs.NotAcceptableException",
    415: "javax.ws.rs.NotSupportedException",
}


class Typed(Document):
    """A document whose `type` is, in XML, an xsi:type attribute."""


def document(**fields: object) -> Document:
    """Make a document. As in Hadoop, a field that is None or an empty list is left out."""
    return {name: value for name, value in fields.items() if value is not None and value != []}


def reply(request: Request, root: str, body: Document, *, wrapped: bool = True) -> Response:
    """Reply in the caller's form. Hadoop's JSON has the root's name round some replies, and not round others."""
    return _encoded(accepted_media(request), root, body, wrapped)


async def listing(
    request: Request,
    item: str,
    batches: AsyncIterator[list[T]],
    shape: Callable[[T], Document],
    *,
    wrapped: bool = True,
    keep_empty: bool = False,
) -> Response:
    """Reply with a list of any length, sent as it is read.

    The root's name is the plural of `item`. An empty list is left out unless `keep_empty`.
    """
    media, root = accepted_media(request), f"{item}s"
    first = await anext((batch async for batch in batches if batch), None)
    if first is None:
        return _encoded(media, root, {item: []} if keep_empty else {}, wrapped)
    if media == XML:
        head, between, tail = f"{_PROLOGUE}<{root}>", "", f"</{root}>"
    else:
        head, between, tail = (f'{{"{root}":{{"{item}":[', ",", "]}}") if wrapped else (f'{{"{item}":[', ",", "]}")

    def encoded(batch: list[T]) -> bytes:
        documents = list(map(shape, batch))
        return _as_xml(item, documents).encode() if media == XML else json.encode(documents)[1:-1]

    async def pieces() -> AsyncIterator[bytes]:
        yield head.encode() + encoded(first)
        async for batch in batches:
            if batch:
                yield between.encode() + encoded(batch)
        yield tail.encode()

    return StreamingResponse(pieces(), media_type=media)


def status_of(error: Exception) -> int:
    match error:
        case HTTPException():
            return error.status_code
        case errors.ApplicationNotFoundError() | errors.AttemptNotFoundError() | errors.ContainerNotFoundError():
            return 404
        case errors.AccessDeniedError():
            return 403
        case errors.StandbyError() | errors.UnreachableError():
            return 503
        case errors.InputError() | errors.YarnError():
            return 400
    return 500


def refusal(request: Request, error: Exception, message: str) -> Response:
    """Report an error as Hadoop's RemoteException."""
    status = status_of(error)
    java_class = _JAVA_CLASSES.get(status, "javax.ws.rs.WebApplicationException")
    if isinstance(error, IllegalArgumentError):
        java_class = "java.lang.IllegalArgumentException"
    body = {"exception": java_class.rpartition(".")[2], "message": message, "javaClassName": java_class}
    return _encoded(_preferred_media(request) or _JSON, "RemoteException", body, True, status)


def accepted_media(request: Request) -> str:
    """The media type of the reply. Raises if the caller accepts neither JSON nor XML."""
    if media := _preferred_media(request):
        return media
    raise HTTPException(406, "this route answers in application/json or application/xml")


def _preferred_media(request: Request) -> str | None:
    offers = []
    for offer in (request.headers.get("accept") or "*/*").lower().replace(" ", "").split(","):
        name, *parameters = offer.split(";")
        try:
            quality = float(next((each[2:] for each in parameters if each.startswith("q=")), 1))
        except ValueError:
            continue
        if name in _MEDIA and quality > 0:
            offers.append((quality, "*" not in name, _MEDIA[name] == _JSON, _MEDIA[name]))
    return max(offers)[-1] if offers else None


def _encoded(media: str, root: str, body: Document, wrapped: bool, status: int = 200) -> Response:
    if media == XML:
        return Response(_PROLOGUE + _as_xml(root, body), status, media_type=media)
    return Response(json.encode({root: body} if wrapped else body), status, media_type=media)


def _as_xml(tag: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            content = "true" if value else "false"
        case int() | float():
            content = str(value)
        case list():
            return "".join([_as_xml(tag, each) for each in value])
        case Typed():
            fields = "".join([_as_xml(name, each) for name, each in value.items() if name != "type"])
            return f'<{tag} {_XSI}="{value["type"]}">{fields}</{tag}>'
        case dict():
            content = "".join([_as_xml(name, each) for name, each in value.items()])
        case _:
            content = escape(visible(str(value)))
    return f"<{tag}>{content}</{tag}>"
