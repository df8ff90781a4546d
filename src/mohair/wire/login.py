"""How a client says who it is, and the two SASL mechanisms with which it proves it.

A mechanism's `respond` answers each challenge. `finish` is called when the server reports success, and raises unless
the server has proved itself too.
"""

import hmac
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from mohair.model.errors import InvalidTokenError, ProtocolError
from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire import digest, pb
from mohair.wire.protection import Layer, choose

_BUFFER_BYTES = 1 << 16  # GSSAPI has each end state one, and Hadoop ignores it.


class SecurityContext(Layer, Protocol):
    """One Kerberos conversation. `step` takes the server's token and gives ours, and may block."""

    established: bool
    private: bool

    def step(self, token: bytes) -> bytes: ...


class Login(Struct, frozen=True, kw_only=True):
    """How to log in: by a token if there is one, else by Kerberos if that is given, else by `user`'s name alone.

    kerberos: starts a context with the service that the server says it is, such as `yarn/host`.
    real_user: who is really calling, if `user` is someone that they act for.
    may_fall_back: whether a server that asks for no proof, and so gives none, is good enough.
    """

    user: str = ""
    real_user: str = ""
    token: Token | None = None
    kerberos: Callable[[str], SecurityContext] | None = None
    protections: tuple[Protection, ...] = (Protection.AUTHENTICATION,)
    may_fall_back: bool = False


class TokenMechanism:
    """DIGEST-MD5, with a token's password."""

    def __init__(self, token: Token, offer: pb.RpcSaslProto.SaslAuth, cnonce: str, wanted: Sequence[Protection]):
        self._token = token
        self._uri = f"{offer.protocol}/{offer.serverId}"
        self._cnonce = cnonce
        self._wanted = wanted
        self._answer: digest.Answer | None = None

    def respond(self, challenge: bytes) -> bytes:
        if not challenge:  # It will come in a round of its own.
            return b""
        self._answer = digest.respond(challenge, self._token, self._uri, self._cnonce, self._wanted)
        return self._answer.response

    def finish(self, proof: bytes) -> Layer | None:
        if not self._answer or not hmac.compare_digest(proof, self._answer.proof):
            raise InvalidTokenError("the server could not prove that it knows the token")
        return self._answer.layer(as_client=True)


class KerberosMechanism:
    """GSSAPI (RFC 4752): tokens until the context is established, then one round to agree on the protection."""

    def __init__(self, context: SecurityContext, wanted: Sequence[Protection]) -> None:
        self._context = context
        self._wanted = wanted
        self._level: Protection | None = None

    def respond(self, challenge: bytes) -> bytes:
        if not self._context.established:
            return self._context.step(challenge)
        mask = int.from_bytes(self._context.unwrap(challenge)[:1])
        self._level = choose(self._wanted, [level for level in Protection if level & mask])
        return self._context.wrap(bytes([self._level]) + _BUFFER_BYTES.to_bytes(3))

    def finish(self, proof: bytes) -> Layer | None:
        if not self._level:
            raise ProtocolError("it reported success before it had proved who it is")
        self._context.private = self._level is Protection.PRIVACY
        return self._context if self._level > Protection.AUTHENTICATION else None
