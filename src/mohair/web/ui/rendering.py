"""Renders the templates, and writes the amounts and times in them."""

import re
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from mohair import __version__
from mohair.manager.rank_index import RankTry
from mohair.model.queue_names import relative_path
from mohair.model.records import ApplicationReport
from mohair.model.resources import GPU, Resource
from mohair.model.text import visible
from mohair.model.units import count_of, format_bytes, format_hours, format_mib
from mohair.system.common import now_ms
from mohair.web.ui import statuses

_LAST_MS = 1 << 47  # Later than this has no date.
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")  # One in a name would reverse the words that follow it.


def duration(ms: int) -> str:
    """Write a length of time in at most two units."""
    if ms < 10_000:
        return f"{max(ms, 0) / 1000:.1f}s"
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    first = next(at for at, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def _ago(ms: int) -> Markup:
    since_ms, moment = now_ms() - ms, datetime.fromtimestamp(ms // 1000, UTC).astimezone()
    words = "just now" if since_ms < 10_000 else f"{duration(since_ms).split()[0]} ago"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(moment.isoformat(), f"{moment:%F %T %Z}", words)


def _date(ms: int) -> str:
    return f"{datetime.fromtimestamp(min(ms, _LAST_MS) // 1000, UTC).astimezone():%F %H:%M %Z}"


def number(figure: float) -> str:
    """Write a count, or to one decimal a measured figure such as busy cores."""
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:,.1f}"


def memory(mib: int) -> str:
    return format_mib(mib) if mib else "0"


def _amount(value: Resource) -> str:
    parts = [memory(value.memory_mib)] if value.memory_mib else []
    parts += [count_of(value.vcores, "vcore")] if value.vcores else []
    parts += [count_of(amount, "GPU") if name == GPU else f"{amount} {name}" for name, amount in value.named]
    return ", ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts) or "\N{EN DASH}"


def _held_so_far(report: ApplicationReport) -> str:
    """Write what an application has held, in the hours of the usage page."""
    seconds = {"GiB": report.memory_mib_seconds / 1024, "vcore": report.vcore_seconds}
    seconds |= {"GPU" if name == GPU else name: amount for name, amount in report.named_seconds}
    return ", ".join(f"{format_hours(amount / 3600)} {name} hours" for name, amount in seconds.items())


def link(request: Request, /, **changes: object) -> str:
    """Link to this page with some parameters changed, or removed if they are None. A list gives several values."""
    kept = [(name, value) for name, value in request.query_params.multi_items() if name not in changes]
    given = [(name, value) for name, value in (*kept, *changes.items()) if value not in (None, "")]
    return f"{quote(request.scope['path'])}?{urlencode(given, doseq=True)}".removesuffix("?")


def _with_parameter(address: str, name: str) -> str:
    """An address to which only the value of one more parameter need be added."""
    return f"{address}{'&' if '?' in address else '?'}{name}="


def _key(each: RankTry) -> str:
    """What names a try in an address, together with its container."""
    return f"{each.role}-{each.rank}" + (f".{each.tries}" if each.tries is not None else "")


def _finalize(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return _REORDERING.sub(lambda found: ascii(found[0])[1:-1], visible(str(value)))


_templates = Environment(
    loader=PackageLoader("mohair.web.ui"),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "ago": _ago,
    "amount": _amount,
    "bytes": format_bytes,
    "duration": duration,
    "count_of": count_of,
}
_templates.filters |= {
    "date": _date,
    "held_so_far": _held_so_far,
    "hours": format_hours,
    "memory": memory,
    "number": number,
    "relative_path": relative_path,
}
_templates.filters |= {"in_plain_words": statuses.in_plain_words, "key": _key, "with_parameter": _with_parameter}
_templates.globals |= {"link": link, "statuses": statuses, "version": __version__}
for _name in _templates.list_templates():  # Now, on the thread that loads the routes, and not later on the event loop.
    _templates.get_template(_name)


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(request=request, now_ms=now_ms(), **values), status)


def refusal(request: Request, status: int, message: str) -> HTMLResponse:
    phrase = HTTPStatus(status).phrase
    return page(request, "error.html", status, title=phrase.capitalize(), message="" if message == phrase else message)
