"""The cluster secret, in the form of a token, so that DIGEST-MD5 proves it both ways without its ever being sent."""

import hmac

from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire.login import Login

KIND = "MOHAIR_CLUSTER_SECRET"

# No protobuf message starts with a zero, so no other token's identifier does.
_PREFIX = b"\0mohair secret 1\0"


def login(secret: bytes, user: str = "") -> Login:
    """The login of the secret's holder, who may act as any user. With none named, that is the server's own."""
    identifier = _PREFIX + user.encode(errors="replace")
    return Login(token=Token(identifier, password(secret, identifier), KIND), protections=(Protection.PRIVACY,))


def password(secret: bytes, identifier: bytes) -> bytes:
    return hmac.digest(secret, identifier, "sha256")


def is_secret_login(identifier: bytes) -> bool:
    return identifier.startswith(_PREFIX)


def user_in(identifier: bytes) -> str:
    return identifier.removeprefix(_PREFIX).decode(errors="replace")
