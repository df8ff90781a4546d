"""The sessions of signed-in browsers. They are kept in memory, so a restart or a failover ends them all.

A browser sends its cookies to every port of a host, where a job may be listening. So the cookie is a random id and
not the token, it counts only from the caller that signed in, and `access` lets it do no more than the pages do. A kill
also needs the browser's key, which that keeps in the storage of our origin, and so of our port alone.
"""

import hashlib
import secrets

from msgspec import Struct

from mohair.model.records import Token

LIFE_MS = 7 * 86_400_000
MAX_EACH = 16
MAX_IN_ALL = 16_384


class Caller(Struct, frozen=True):
    """Where a request comes from: an address and, if that is this machine's and the system can tell, an account."""

    address: str
    uid: int | None = None


class Session(Struct, frozen=True):
    """One browser's sign-in. It is good no longer than its `token` is. A browser without scripts has no key."""

    user: str
    token: Token
    caller: Caller
    expires_ms: int
    browser_key: str = ""

    def takes_key(self, key: str) -> bool:
        return not self.browser_key or _digest(key) == _digest(self.browser_key)


class Sessions:
    """The sessions by their ids' digests, oldest first. Past a limit the oldest ends, a user's own before another's."""

    def __init__(self) -> None:
        self._sessions: dict[bytes, Session] = {}

    def start(self, session: Session) -> str:
        """Keep a session, and return its id."""
        own = [key for key, each in self._sessions.items() if each.user == session.user]
        if len(own) >= MAX_EACH or len(self._sessions) >= MAX_IN_ALL:
            del self._sessions[next(iter(own or self._sessions))]
        self._sessions[_digest(session_id := secrets.token_urlsafe(32))] = session
        return session_id

    def find(self, session_id: str, caller: Caller, now_ms: int) -> Session | None:
        session = self._sessions.get(_digest(session_id))
        return session if session and session.caller == caller and now_ms < session.expires_ms else None

    def end(self, session_id: str) -> None:
        self._sessions.pop(_digest(session_id), None)


def _digest(secret: str) -> bytes:
    """What ids and keys are compared by, so that the time which that takes says nothing of them."""
    return hashlib.sha256(secret.encode()).digest()
