"""Runs one `yarn` command."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from mohair import __version__
from mohair.config import discovery
from mohair.local import finding
from mohair.model.errors import InputError, MohairError
from mohair.net.session import Session
from mohair.yarn_cli.flags import STRAY, Command, Flags, UsageError, parse
from mohair.yarn_cli.java import FAILED, complain, say

# Each command's module, and its name there.
_COMMANDS = {
    "application": "applications.APPLICATION",
    "applicationattempt": "containers.ATTEMPT",
    "container": "containers.CONTAINER",
    "logs": "logs.LOGS",
    "node": "nodes.NODE",
    "queue": "queues.QUEUE",
}
_USAGE = f"""Usage: yarn [--config DIR] COMMAND [OPTIONS]

This is Mohair's stand-in for Hadoop's yarn. Its commands are
  {", ".join(sorted([*_COMMANDS, "classpath", "version"]))}
`yarn COMMAND -help` lists one's options."""


def main() -> None:
    """Exit as Hadoop's does: with 255 where a command reports a failure itself, and with 1 for an exception."""
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    logging.basicConfig(format="yarn: %(message)s")
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Its reader has had enough.
        signal.raise_signal(signal.SIGPIPE)
    except (MohairError, OSError, UnicodeError) as error:
        complain(f"yarn: {error}")
        code = 1
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    conf = None
    while len(arguments) > 1 and arguments[0] in ("--config", "--loglevel"):
        conf, arguments = arguments[1] if arguments[0] == "--config" else conf, arguments[2:]
    name, *arguments = arguments or [""]
    if name in ("", "--help", "-help", "-h", "help"):
        say(_USAGE)
        return 0 if name else 1
    if name == "version":
        say(f"Mohair {__version__}")
        return 0
    if name == "classpath":
        from mohair.yarn_cli.classpath import run

        place = finding.locate(conf)
        return run(place if isinstance(place, Path) else place.conf, arguments)
    if not (path := _COMMANDS.get("application" if name == "app" else name)):
        complain(f"ERROR: {name} is not a command of this yarn.\n{_USAGE}")
        return 1
    module, _, attribute = path.partition(".")
    command: Command = getattr(import_module(f"{__package__}.{module}"), attribute)
    try:
        flags = parse(command, arguments)
        work = command.choose(flags)
        if STRAY in flags:
            complain(f"yarn: ignoring what is no flag's value: {' '.join(flags[STRAY])}")
        return _connected(conf, flags, work)
    except UsageError as error:
        if error.complaint:
            complain(error.complaint)
        say(f"{error.remark}{command.usage}")
        return FAILED if error.is_failure else 0


def _connected(conf: str | None, flags: Flags, work: Callable[[Session, Flags], Awaitable[int | None]]) -> int:
    async def run(endpoints: discovery.Endpoints) -> int:
        with closing(Session(endpoints)) as session:
            return await work(session, flags) or 0

    with finding.found(conf, lambda text: complain(f"yarn: {text}")) as (directory, _):
        return asyncio.run(run(_with_overrides(discovery.find_endpoints(directory), flags)))


def _with_overrides(endpoints: discovery.Endpoints, flags: Flags) -> discovery.Endpoints:
    """Apply Hadoop's generic options, `-conf FILE` and `-D KEY=VALUE`."""
    properties, key = endpoints.properties, discovery.CLIENT_ADDRESS
    for file in flags.get("conf", ()):
        properties.load(Path(file))
    for pair in flags.get("D", ()):
        if "=" not in pair:
            raise InputError(f"-D needs KEY=VALUE, and has {pair!r}")
        properties.update(dict([pair.partition("=")[::2]]), "-D")
    return replace(endpoints, clients=discovery.manager_addresses(properties, key, discovery.RPC_PORTS[key]))
