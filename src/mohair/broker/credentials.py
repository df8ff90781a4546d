"""Identifies the service's callers, whom the HTTP request filter has already let in."""

import hashlib
import re
from pathlib import Path

from mohair.broker.core.records import Caller
from mohair.config.xml import read_bytes
from mohair.model.errors import InputError
from mohair.system.common import user_name

TOKEN = re.compile(r"[\w.~+/=-]{16,512}", re.ASCII)
TOKEN_FORM = "16 to 512 letters, digits and ._~+/=-"


class Callers:
    """Finds a request's caller from its token.

    `users` has each token's user. A caller with no token is the broker's own user, who is always an admin.
    """

    def __init__(self, users: dict[str, str], admins: tuple[str, ...]) -> None:
        self.tokens = tuple(users)
        self._own = Caller(user_name(), admin=True)
        everyone = {token: Caller(user, user in (*admins, self._own.name)) for token, user in users.items()}
        self._by_digest = {_digest(token): caller for token, caller in everyone.items()}

    def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        return self._by_digest[_digest(token.strip())] if self.tokens and scheme.lower() == "bearer" else self._own


def read_credentials(path: Path) -> dict[str, str]:
    """Read a file with a user and a token on each line, and return each token's user.

    No message quotes a line, since that would show its token.
    """
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it so") from None
    if path.stat().st_mode & 0o007:
        raise InputError(f"{path} is open to every user; run chmod 600 on it")
    users: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        if len(words) != 2 or not words[0].isprintable():
            raise InputError(f"{path}, line {number}: write a user, a space and a token")
        if not TOKEN.fullmatch(words[1]):
            raise InputError(f"{path}, line {number}: a token has {TOKEN_FORM}")
        if users.setdefault(words[1], words[0]) != words[0]:
            raise InputError(f"{path}, line {number}: this token is another user's too")
    if not users:
        raise InputError(f"{path} has no credentials; write a user and a token on each line")
    return users


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()  # So that the time of a look-up tells nothing of the token.
