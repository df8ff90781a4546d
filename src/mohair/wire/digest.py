"""SASL's DIGEST-MD5 (RFC 2831), as Hadoop uses it to prove a token."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence

from msgspec import Struct

from mohair.model.errors import AuthenticationError, InvalidTokenError
from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire.protection import AES_GCM, AesLayer, DigestLayer, Layer, choose, ciphers

REALM = "default"

_FIELD = re.compile(r'(?:^|,)\s*([\w-]{1,32})=(?:"((?:[^"\\]|\\.)*+)"|([^,"]*+))')
_MAX_BYTES = 4096  # The RFC's limit.
_QOPS = {Protection.AUTHENTICATION: "auth", Protection.INTEGRITY: "auth-int", Protection.PRIVACY: "auth-conf"}


def challenge(nonce: str, offered: Sequence[Protection] = tuple(Protection)) -> bytes:
    """The server's opening message."""
    qops = ",".join(_QOPS[level] for level in offered)
    cipher = f'cipher="{",".join(ciphers())}",' if Protection.PRIVACY in offered else ""
    return f'realm="{REALM}",nonce="{nonce}",qop="{qops}",charset=utf-8,{cipher}algorithm=md5-sess'.encode()


class Answer(Struct, frozen=True):
    """A client's response, the proof to expect from a server that knows the password, and what they agree."""

    response: bytes
    proof: bytes
    protection: Protection
    session: bytes
    cipher: str = ""

    def layer(self, as_client: bool) -> Layer | None:
        if self.protection is Protection.AUTHENTICATION:
            return None
        if self.cipher == AES_GCM:
            return AesLayer(self.session, as_client)
        return DigestLayer(self.session, self.protection is Protection.PRIVACY, as_client)


def respond(challenged: bytes, token: Token, uri: str, cnonce: str, wanted: Sequence[Protection]) -> Answer:
    """The client's answer to a challenge."""
    offer = _fields(challenged)
    qops, theirs = (re.split(r"\s*,\s*", offer.get(name, "auth")) for name in ("qop", "cipher"))
    level = choose(wanted, [level for level, qop in _QOPS.items() if qop in qops])
    cipher = next((each for each in ciphers() if each in theirs), "") if level is Protection.PRIVACY else ""
    if level is Protection.PRIVACY and not cipher:
        raise AuthenticationError(f"the server's ciphers for tokens are {','.join(theirs)}, and Mohair has only rc4")
    fields = {
        "username": b64encode(token.identifier).decode(),
        "realm": offer.get("realm", ""),
        "nonce": offer.get("nonce", ""),
        "cnonce": cnonce,
        "digest-uri": uri,
    }
    response, proof, session = _digests(fields, b64encode(token.password), _QOPS[level])
    quoted = ",".join(f'{name}="{value}"' for name, value in fields.items())
    chosen = f',cipher="{cipher}"' if cipher else ""
    text = f"charset=utf-8,{quoted},nc=00000001,response={response},qop={_QOPS[level]}{chosen}"
    return Answer(text.encode(), proof, level, session, cipher)


def verify(
    response: bytes, nonce: str, password_for: Callable[[bytes], bytes], as_text: Callable[[bytes], bytes] = b64encode
) -> tuple[bytes, Answer]:
    """Check a client's response, and return the identifier of the token that it proves and what was agreed."""
    fields = _fields(response)
    try:
        identifier = b64decode(fields["username"], validate=True)
    except (KeyError, ValueError):
        raise InvalidTokenError("DIGEST-MD5: the response names no token") from None
    level = next((level for level, qop in _QOPS.items() if qop == fields.get("qop", "auth")), None)
    cipher = fields.get("cipher", "") if level is Protection.PRIVACY else ""
    if not level or (level is Protection.PRIVACY and cipher not in ciphers()):
        raise InvalidTokenError("DIGEST-MD5: the response names a protection or a cipher that was not offered")
    ours = fields | {"nonce": nonce, "realm": REALM}
    expected, proof, session = _digests(ours, as_text(password_for(identifier)), _QOPS[level])
    if not hmac.compare_digest(expected.encode(), fields.get("response", "").encode()):
        raise InvalidTokenError("DIGEST-MD5: digest response format violation. Mismatched response.")
    return identifier, Answer(response, proof, level, session, cipher)


def _fields(text: bytes) -> dict[str, str]:
    found = _FIELD.findall(text[:_MAX_BYTES].decode(errors="replace"))
    return {name: re.sub(r"\\(.)", r"\1", quoted) or bare for name, quoted, bare in found}


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data).digest()


def _digests(fields: dict[str, str], password: bytes, qop: str) -> tuple[str, bytes, bytes]:
    """Return the client's response, the server's proof and the session key. `password` is its base64 text."""
    nonce, cnonce = fields["nonce"], fields.get("cnonce", "")
    secret = _md5(f"{fields['username']}:{fields['realm']}:".encode() + password)
    session = _md5(secret + f":{nonce}:{cnonce}".encode())
    zeros = "" if qop == "auth" else ":" + "0" * 32

    def digest(method: str) -> str:
        target = _md5(f"{method}:{fields.get('digest-uri', '')}{zeros}".encode()).hex()
        return _md5(f"{session.hex()}:{nonce}:00000001:{cnonce}:{qop}:{target}".encode()).hex()

    return digest("AUTHENTICATE"), f"rspauth={digest('')}".encode(), session
