"""SASL's DIGEST-MD5 (RFC 2831) with no integrity layer, as Hadoop uses it to prove a token."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable

from mohair.model.errors import AccessDeniedError, InvalidTokenError
from mohair.model.records import Token

REALM = "default"

_FIELD = re.compile(r'(?:^|,)\s*([\w-]{1,32})=(?:"((?:[^"\\]|\\.)*+)"|([^,"]*+))')
_LONGEST = 4096  # The RFC's limit.


def challenge(nonce: str) -> bytes:
    return f'realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess'.encode()


def respond(challenged: bytes, token: Token, uri: str, cnonce: str) -> tuple[bytes, bytes]:
    """The client's response, and the proof to expect from a server that knows the password too."""
    offer = _fields(challenged)
    if "auth" not in offer.get("qop", "auth").split(","):
        raise AccessDeniedError("the server demands RPC integrity or privacy, which this client lacks")
    fields = {
        "username": b64encode(token.identifier).decode(),
        "realm": offer.get("realm", ""),
        "nonce": offer.get("nonce", ""),
        "cnonce": cnonce,
        "digest-uri": uri,
    }
    response, proof = _digests(fields, token.password)
    quoted = ",".join(f'{name}="{value}"' for name, value in fields.items())
    return f"charset=utf-8,{quoted},nc=00000001,response={response},qop=auth".encode(), proof


def verify(response: bytes, nonce: str, password_for: Callable[[bytes], bytes]) -> tuple[bytes, bytes]:
    """The identifier of the token that the client has proved, and our proof for the client."""
    fields = _fields(response)
    try:
        identifier = b64decode(fields["username"], validate=True)
    except (KeyError, ValueError):
        raise InvalidTokenError("DIGEST-MD5: the response names no token") from None
    expected, proof = _digests(fields | {"nonce": nonce, "realm": REALM}, password_for(identifier))
    if not hmac.compare_digest(expected.encode(), fields.get("response", "").encode()):
        raise InvalidTokenError("DIGEST-MD5: digest response format violation. Mismatched response.")
    return identifier, proof


def _fields(text: bytes) -> dict[str, str]:
    found = _FIELD.findall(text[:_LONGEST].decode(errors="replace"))
    return {name: re.sub(r"\\(.)", r"\1", quoted) or bare for name, quoted, bare in found}


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data).digest()


def _digests(fields: dict[str, str], password: bytes) -> tuple[str, bytes]:
    nonce, cnonce = fields["nonce"], fields.get("cnonce", "")
    # Hadoop hashes the password's base64 text, not its bytes.
    secret = _md5(f"{fields['username']}:{fields['realm']}:".encode() + b64encode(password))
    session = _md5(secret + f":{nonce}:{cnonce}".encode()).hex()

    def digest(method: str) -> str:
        target = _md5(f"{method}:{fields.get('digest-uri', '')}".encode()).hex()
        return _md5(f"{session}:{nonce}:00000001:{cnonce}:auth:{target}".encode()).hex()

    return digest("AUTHENTICATE"), f"rspauth={digest('')}".encode()
