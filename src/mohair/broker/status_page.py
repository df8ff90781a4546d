"""The page that shows an admin what the broker holds."""

import functools
import time
from importlib import resources

import jinja2

from mohair import __version__
from mohair.broker.core.records import Overview
from mohair.model.resources import Resource
from mohair.model.units import format_ms
from mohair.system.common import now_ms

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

_MAX_ROWS = 500


def render(overview: Overview, filtered: bool) -> str:
    return _template().render(
        overview=overview,
        filtered=filtered,
        owners={each: client for client in overview.clients for each in client.reservations},
        max_rows=_MAX_ROWS,
        version=__version__,
        now=time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        age=lambda then_ms: format_ms(max(now_ms() - then_ms, 0)),
        size=Resource,
    )


@functools.cache
def _template() -> jinja2.Template:
    text = resources.files(__package__).joinpath("status_page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(text)
