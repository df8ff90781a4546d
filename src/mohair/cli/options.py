"""Options and argument types that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from mohair.cli import suggestions
from mohair.config.access import INSECURE, SECRET_FILE
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.units import parse_mib, parse_ms

Command = TypeVar("Command", bound=Callable[..., Any])


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """The type of a parameter whose text is read by `parse`."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


def between(minimum: int, maximum: int) -> _Parsed:
    """The type of a whole number within bounds. `--help` does not show them, since they only catch slips."""
    return _Parsed("n", click.IntRange(minimum, maximum))


def pairs(*names: str, **details: Any) -> Callable[[Command], Command]:
    """An option that takes KEY=VALUE any number of times, and gives the command a dict."""
    pair = _Parsed("key=value", _parse_pair)
    return click.option(*names, type=pair, multiple=True, callback=lambda ctx, param, given: dict(given), **details)


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip(), value


def _parse_application(text: str) -> ApplicationId | int:
    return int(text) if text.isdecimal() and len(text) < 10 else ApplicationId.parse(text)


def _parse_moment(text: str) -> int:
    from mohair.system.moments import parse_moment  # It loads datetime, which few commands need.

    return parse_moment(text)


def access_settings(secret_file: Path | None, insecure: bool) -> dict[str, str]:
    """The settings that --secret-file and --insecure stand for."""
    settings = {SECRET_FILE: str(secret_file.absolute())} if secret_file else {}
    return settings | {INSECURE: "true"} if insecure else settings


PATH = click.Path(path_type=Path)
PATH_TEXT = click.Path(readable=False)  # It is completed as a path, and may be something else, such as a URL.
SIZE = _Parsed("size", parse_mib)
DURATION = _Parsed("duration", parse_ms)
MOMENT = _Parsed("time", _parse_moment)
APPLICATION = _Parsed("id", _parse_application)

application_id = click.argument("application", metavar="ID", type=APPLICATION, shell_complete=suggestions.applications)
unfinished_ids = click.argument(
    "applications", metavar="ID...", nargs=-1, required=True, type=APPLICATION, shell_complete=suggestions.unfinished
)
rank = click.option("--rank", type=between(0, 1_000_000), default=0, help="The instance's rank. Default: 0.")
role = click.option("--role", metavar="ROLE", help="The instance's role. Default: the first.")
own_conf = click.option("--conf", type=PATH, metavar="DIR", help="Read Hadoop's files from here.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
secret_file = click.option("--secret-file", type=PATH, metavar="FILE", help="The cluster secret, the same everywhere.")
bind = click.option("--bind", metavar="ADDRESS", help="Listen here, such as 0.0.0.0. Default: the host's address.")
insecure = click.option("--insecure", is_flag=True, help="Let in anyone who can reach it, with no secret.")
conf = click.option(
    "--conf",
    type=PATH,
    metavar="DIR",
    help="The cluster's configuration. Default: YARN_CONF_DIR, HADOOP_CONF_DIR, your login, the local cluster.",
)
