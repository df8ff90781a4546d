"""Options and argument types that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mohair.cli import suggestions
from mohair.config.access import INSECURE, SECRET_FILE
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.units import parse_mib, parse_ms


def _parsed(name: str, parse: Callable[[str], object]) -> Any:
    class Parsed(click.ParamType):  # type: ignore[type-arg]
        def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
            try:
                return parse(value) if isinstance(value, str) else value
            except InputError as error:
                self.fail(str(error), param, ctx)

    Parsed.name = name
    return Parsed()


def between(minimum: int, maximum: int) -> Any:
    """The type of a whole number within bounds. `--help` does not show them, since they only catch slips."""

    class Between(click.ParamType):  # type: ignore[type-arg]
        name = "n"

        def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
            return click.IntRange(minimum, maximum).convert(value, param, ctx)

    return Between()


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip(), value


def _parse_application(text: str) -> ApplicationId | int:
    return int(text) if text.isdecimal() and len(text) < 10 else ApplicationId.parse(text)


def access_settings(secret_file: Path | None, insecure: bool) -> dict[str, str]:
    """The settings that --secret-file and --insecure stand for."""
    settings = {SECRET_FILE: str(secret_file.absolute())} if secret_file else {}
    return settings | {INSECURE: "true"} if insecure else settings


SIZE = _parsed("size", parse_mib)
DURATION = _parsed("duration", parse_ms)
PAIR = _parsed("key=value", _parse_pair)
APPLICATION = _parsed("id", _parse_application)

application_id = click.argument("application", metavar="ID", type=APPLICATION, shell_complete=suggestions.applications)
own_conf = click.option("--conf", type=click.Path(path_type=Path), metavar="DIR", help="Read Hadoop's files from here.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
secret_file = click.option(
    "--secret-file", type=click.Path(path_type=Path), metavar="FILE", help="The cluster secret, the same everywhere."
)
insecure = click.option("--insecure", is_flag=True, help="Let in anyone who can reach it, with no secret.")
conf = click.option(
    "--conf",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The cluster's configuration. Default: YARN_CONF_DIR, HADOOP_CONF_DIR, then the local cluster.",
)
