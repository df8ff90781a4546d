"""The page that shows an admin what the broker holds."""

import functools
import time
from importlib import resources

import jinja2
from starlette.responses import HTMLResponse

from mohair import __version__
from mohair.broker.core.records import Overview
from mohair.model.resources import Resource
from mohair.model.units import format_ms
from mohair.system.common import now_ms

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_MAX_ROWS = 500


def render(overview: Overview, filtered: bool) -> HTMLResponse:
    return _page(
        200,
        overview=overview,
        filtered=filtered,
        owners={each: client for client in overview.clients for each in client.reservations},
        max_rows=_MAX_ROWS,
        age=lambda then_ms: format_ms(max(now_ms() - then_ms, 0)),
        size=Resource,
    )


def refusal(status: int, message: str) -> HTMLResponse:
    """The page with a message in place of its tables, as when a link leads to a reservation that has ended."""
    return _page(status, message=message, is_gone=status == 404)


def _page(status: int, **values: object) -> HTMLResponse:
    html = _template().render(version=__version__, now=time.strftime("%Y-%m-%d %H:%M:%S %Z"), **values)
    return HTMLResponse(html, status, {"content-security-policy": _POLICY})


@functools.cache
def _template() -> jinja2.Template:
    text = resources.files(__package__).joinpath("status_page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(text)
