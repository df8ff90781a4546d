"""The command `token`: making the cluster secret, and issuing, showing and revoking users' tokens."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.target import target
from mohair.cli.terminal import date_of, note, print_json, print_table
from mohair.config.access import SECRET_FILE, read_secret
from mohair.config.discovery import read_endpoints
from mohair.model.errors import InputError
from mohair.model.units import count_of

if TYPE_CHECKING:
    from mohair.wire.calls import Call, Request, Response

_FILE = click.Path(path_type=Path, dir_okay=False)
_MAX_LIFETIME_MS = 3650 * 86_400_000


@click.group()
def token() -> None:
    """Make a cluster's secret, and its users' tokens.

    \b
    Example:  mohair token issue ann --out ann.token --lifetime 30d
              export HADOOP_TOKEN_FILE_LOCATION=$PWD/ann.token
    """


@token.command(short_help="Write a new cluster secret to FILE.")
@click.argument("file", type=_FILE)
def secret(file: Path) -> None:
    """Write a new cluster secret to FILE, for --secret-file on the manager and every node.

    \b
    Example:  mohair token secret /etc/mohair/secret
    """
    import secrets

    _write_new(file, secrets.token_urlsafe(48).encode() + b"\n")
    note(f"whoever can read {file} can act as any user of the cluster")


@token.command(short_help="Make a token for a user.")
@click.argument("user", required=False)
@click.option("--out", type=_FILE, required=True, metavar="FILE", help="For HADOOP_TOKEN_FILE_LOCATION.")
@click.option("--lifetime", type=options.DURATION, default="7d", show_default=True, help="Then it expires.")
@options.secret_file
@options.conf
def issue(user: str | None, out: Path, lifetime: int, secret_file: Path | None, conf: Path | None) -> None:
    """Make a token for USER, which takes the cluster secret, or another for yourself. Prints its number.

    \b
    Example:  mohair token issue ann --out ann.token --secret-file /etc/mohair/secret
    """
    from mohair.wire import calls, credentials, pb
    from mohair.wire.convert import basics

    if not 0 < lifetime <= _MAX_LIFETIME_MS:
        raise InputError("--lifetime must be more than zero, and at most 3650d")
    _write_new(out, b"")  # First, so that no token is made that could not be kept.
    try:
        request = pb.IssueTokenRequest(owner=_name(user), lifetime_ms=lifetime)
        reply = _call(conf, secret_file, calls.ISSUE_TOKEN, request)
        made = basics.read_token(reply.token)
        out.write_bytes(credentials.dump(credentials.Credentials({made.service: made})))
    except BaseException:
        out.unlink(missing_ok=True)
        raise
    note(f"{out} lets its holder act as {reply.entry.owner} until {date_of(reply.entry.expires_ms)}")
    click.echo(reply.entry.number)


@token.command("list")
@click.option("--user", metavar="NAME", help="Only this user's.")
@options.secret_file
@options.conf
@options.as_json
def list_(user: str | None, secret_file: Path | None, conf: Path | None, as_json: bool) -> None:
    """List the tokens that are good: an admin sees everyone's.

    \b
    Example:  mohair token list --user ann
    """
    from mohair.wire import calls, pb

    found = _call(conf, secret_file, calls.LIST_TOKENS, pb.TokensRequest(owner=_name(user))).tokens
    if as_json:
        print_json(
            [{"number": t.number, "user": t.owner, "issued_ms": t.issued_ms, "expires_ms": t.expires_ms} for t in found]
        )
    else:
        rows = ((each.number, each.owner, date_of(each.issued_ms), date_of(each.expires_ms)) for each in found)
        print_table([("NUMBER", "USER", "ISSUED", "EXPIRES"), *rows])


@token.command(short_help="Revoke tokens at once.")
@click.argument("numbers", nargs=-1, type=options.between(1, (1 << 31) - 1))
@click.option("--user", metavar="NAME", help="All of this user's.")
@options.secret_file
@options.conf
def revoke(numbers: tuple[int, ...], user: str | None, secret_file: Path | None, conf: Path | None) -> None:
    """Revoke tokens, at once, and with them those that they were used to get. Detached jobs run on.

    \b
    Examples:  mohair token revoke 7 8
               mohair token revoke --user ann
    """
    from mohair.wire import calls, pb

    if not numbers and not user:
        raise click.UsageError("give the tokens' numbers, or --user")
    gone = _call(conf, secret_file, calls.REVOKE_TOKENS, pb.TokensRequest(numbers=numbers, owner=_name(user))).tokens
    note(f"revoked {count_of(len(gone), 'token')}")


@token.command(short_help="Print a token as text, for REST and the web pages.")
@click.argument("file", type=_FILE, envvar="HADOOP_TOKEN_FILE_LOCATION")
def show(file: Path) -> None:
    """Print the token in FILE, or in HADOOP_TOKEN_FILE_LOCATION, as text for REST and the web pages.

    \b
    Example:  mohair token show ann.token
    """
    from msgspec.structs import replace

    from mohair.auth.identity import read_credentials
    from mohair.wire import credentials, tokens

    found = [each for each in read_credentials(file).tokens.values() if each.kind == tokens.MANAGER_DELEGATION]
    if len(found) != 1:
        raise InputError(f"{file} holds {count_of(len(found), 'token')} for a manager, and should hold one")
    click.echo(credentials.for_url(replace(found[0], service="")))


def _call(conf: Path | None, secret_file: Path | None, call: Call[Request, Response], request: Request) -> Response:
    import asyncio
    from contextlib import closing

    from mohair.net.session import Session
    from mohair.wire.secret import login

    async def ask() -> Response:
        with closing(Session(endpoints)) as session:
            if secret_file:
                session.manager.become(login(read_secret(secret_file)))
            return await session.manager.call(call, request)

    with target(conf) as (directory, local):
        endpoints = read_endpoints(directory)
        if local and not endpoints.properties.text(SECRET_FILE):  # Its tokens would be taken for another cluster's.
            raise InputError(
                f"the local cluster in {directory.parent} has no secret, and needs no tokens; "
                "for a manager's, set MOHAIR_HOME as the manager has it, or give --conf"
            )
        return asyncio.run(ask())


def _name(user: str | None) -> str:
    if user is not None and not (user and user.isprintable()):
        raise InputError(f"{user!r} is not a user's name")
    return user or ""


def _write_new(path: Path, data: bytes) -> None:
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except FileExistsError:
        raise InputError(f"{path} exists, and would be lost; remove it, or name another file") from None
