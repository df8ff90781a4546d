"""An application's secret: how its master gives that to a node, and the two ways in which an executor proves it."""

from base64 import encodebytes
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Protocol

from msgspec import DecodeError, Struct, field, json

from mohair.model.errors import AuthenticationError, InvalidAuxServiceError, InvalidTokenError
from mohair.model.protection import Protection
from mohair.model.settings import SPARK_SHUFFLE
from mohair.wire import digest
from mohair.wire.protection import Layer
from mohair.wire.spark.frames import FRAME_LIMIT, Fields, framed, take_frame

Random = Callable[[int], bytes]  # Gives that many unpredictable bytes.

_SASL, _AES = b"\xea", b"\xfb"
_MAX_SERVICE_DATA = 4096
_SASL_PIECE_BYTES = 60 << 10  # With its signature it fits the buffer that DIGEST-MD5 has by default.


class ServiceData(Struct, frozen=True):
    """What a master gives with each executor's launch. Without `spark.authenticate` the secret is empty."""

    secret: str = ""
    must_not_be_saved: bool = field(name="spark.yarn.shuffle.server.recovery.disabled", default=False)


def read_service_data(data: bytes) -> ServiceData:
    """Read service data, which is JSON or else the bare secret."""
    if len(data) > _MAX_SERVICE_DATA:
        raise InvalidAuxServiceError(f"The data for {SPARK_SHUFFLE} is over the limit of {_MAX_SERVICE_DATA} bytes")
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        return json.decode(data, type=ServiceData)
    return ServiceData(data.decode(errors="replace"))


class Cipher(Protocol):
    """Encrypts a connection. Both directions keep state, so order matters."""

    def encrypt(self, data: bytes) -> bytes: ...

    def decrypt(self, buffer: bytearray) -> bytes:
        """Remove and decrypt as much of a buffer as can be."""


class Proof(Struct, frozen=True):
    """The secret that an executor has proved, and the cipher for all that follows the reply, if it chose one."""

    application: str
    secret: str
    cipher: Cipher | None = None


def is_login(body: bytes) -> bool:
    return body.startswith((_SASL, _AES))


class ServerLogin:
    """The service's side of one login, by SASL or, with `spark.network.crypto.enabled`, by Spark's own handshake.

    `secrets_of` gives an application's secrets. Each attempt may have its own, and nodes keep the last that they saw.
    """

    def __init__(self, secrets_of: Callable[[str], Collection[str]], random: Random) -> None:
        self._secrets_of, self._random = secrets_of, random
        self._nonce = ""

    def receive(self, body: bytes) -> tuple[bytes, Proof | None]:
        """Return the reply to a message, and the proof once that is complete."""
        fields = Fields(body, 1)
        application = fields.text()
        if body.startswith(_SASL) and not self._nonce:
            self._nonce = self._random(20).hex()
            return digest.challenge(self._nonce, (Protection.PRIVACY, Protection.AUTHENTICATION)), None
        message = fields.sized() if body.startswith(_SASL) else None
        for secret in self._secrets_of(application):
            with suppress(InvalidTokenError):
                if message is None:
                    from mohair.wire.spark import ciphers  # `cryptography` is slow to load.

                    reply, aes = ciphers.agree(body, secret.encode(), self._random)
                    return reply, Proof(application, secret, aes)
                answer = _verify(message, self._nonce, secret)
                layer = answer.layer(as_client=False)
                return answer.proof, Proof(application, secret, _SaslCipher(layer) if layer else None)
        raise AuthenticationError(f"{application[:100]} has no executors here, or has another secret")


def _verify(response: bytes, nonce: str, secret: str) -> digest.Answer:
    """Check a DIGEST-MD5 response. Spark's password is the secret in base64, with a line break after 76 letters."""
    return digest.verify(response, nonce, lambda _: secret.encode(), lambda data: encodebytes(data).rstrip())[1]


class _SaslCipher:
    """The cipher of `spark.authenticate.enableSaslEncryption`: DIGEST-MD5's layer, with a frame around each piece."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def encrypt(self, data: bytes) -> bytes:
        starts = range(0, len(data), _SASL_PIECE_BYTES)
        return b"".join(framed(self._layer.wrap(data[at : at + _SASL_PIECE_BYTES])) for at in starts)

    def decrypt(self, buffer: bytearray) -> bytes:
        return b"".join(map(self._layer.unwrap, iter(lambda: take_frame(buffer, FRAME_LIMIT), None)))
