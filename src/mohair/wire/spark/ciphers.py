"""`spark.network.crypto.enabled`: an X25519 exchange under the application's secret, and then AES.

The handshake names neither the mode (`spark.network.crypto.cipher`) nor the way that the key is derived
(`spark.network.crypto.authEngineVersion`). Spark's own service must be configured with both, and so serves only
applications that agree with it. Here the executor's first request shows which it uses.
"""

from collections.abc import Callable
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from mohair.model.errors import InvalidTokenError, ProtocolError
from mohair.wire.spark.frames import FRAME_LIMIT, LENGTH_BYTES, Fields, sized, take_frame

_KEY_BYTES, _NONCE_BYTES, _PREFIX_BYTES, _TAG_BYTES = 16, 12, 7, 16
_SEGMENT_BYTES = 32 << 10  # With its tag.
_CHANGED = "a message was changed on its way, or has a cipher that is not AES in CTR or GCM mode"


def agree(challenge: bytes, secret: bytes, random: Callable[[int], bytes]) -> tuple[bytes, "Aes"]:
    """Answer an executor's challenge, which is its public key, sealed with the secret. Raise if it is another's."""
    fields = Fields(challenge, 1)
    application, their_salt, sealed = fields.sized(), fields.sized(), fields.sized()
    private, salt, nonce = X25519PrivateKey.from_private_bytes(random(32)), random(_KEY_BYTES), random(_NONCE_BYTES)
    try:
        context = application + their_salt
        key = AESGCM(_derive(secret, their_salt, context))
        theirs = key.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
        shared = private.exchange(X25519PublicKey.from_public_bytes(theirs))
    except (InvalidTag, ValueError):
        raise InvalidTokenError("the challenge was not made with this secret") from None
    context = application + salt + challenge
    ours = AESGCM(_derive(secret, salt, context)).encrypt(nonce, private.public_key().public_bytes_raw(), context)
    reply = challenge[:1] + sized(application) + sized(salt) + sized(nonce + ours)
    return reply, Aes(shared, challenge + reply, random)


class Aes:
    """The service's end of an encrypted connection. It can encrypt only once it has decrypted something."""

    def __init__(self, shared: bytes, transcript: bytes, random: Callable[[int], bytes]) -> None:
        self._keys = [shared, _derive(shared, transcript, b"derivedKey")]  # Versions 1 and 2, until it is known which.
        self._ivs = _derive(shared, transcript, b"outputIv"), _derive(shared, transcript, b"inputIv")
        self._random = random
        self._counters: tuple[CipherContext, CipherContext] | None = None  # CTR's, for in and for out.
        self._is_gcm = False

    def encrypt(self, data: bytes) -> bytes:
        if self._counters:
            return self._counters[1].update(data)
        key, size = self._keys[0], _SEGMENT_BYTES - _TAG_BYTES
        pieces = [data[at : at + size] for at in range(0, len(data), size)]
        header = bytes([1 + len(key) + _PREFIX_BYTES]) + self._random(len(key) + _PREFIX_BYTES)
        length = (LENGTH_BYTES + len(header) + len(data) + _TAG_BYTES * len(pieces)).to_bytes(LENGTH_BYTES)
        return length + header + _through_segments(AESGCM.encrypt, key, length, header, pieces)

    def decrypt(self, buffer: bytearray) -> bytes:
        if not self._counters and not self._is_gcm and len(buffer) >= LENGTH_BYTES:
            self._choose_mode(bytes(buffer[:LENGTH_BYTES]))
        if self._counters:
            clear = self._counters[0].update(bytes(buffer))
            buffer.clear()
            return clear
        return b"".join(map(self._open, iter(lambda: take_frame(buffer, 2 * FRAME_LIMIT), None)))

    def _choose_mode(self, first: bytes) -> None:
        """Find what makes the first bytes a length. GCM's is in the clear, and a wrong key passes once in 2**32."""
        if _is_length(first):
            self._is_gcm = True
            return
        for key in self._keys:
            inward, outward = (Cipher(algorithms.AES(key), modes.CTR(iv)) for iv in self._ivs)
            if _is_length(inward.decryptor().update(first)):
                self._counters = inward.decryptor(), outward.encryptor()
                return
        raise ProtocolError(_CHANGED)

    def _open(self, message: bytes) -> bytes:
        length = (LENGTH_BYTES + len(message)).to_bytes(LENGTH_BYTES)
        for key in self._keys:
            start = 1 + len(key) + _PREFIX_BYTES
            if pieces := [message[at : at + _SEGMENT_BYTES] for at in range(start, len(message), _SEGMENT_BYTES)]:
                with suppress(InvalidTag):
                    clear = _through_segments(AESGCM.decrypt, key, length, message[:start], pieces)
                    self._keys = [key]
                    return clear
        raise ProtocolError(_CHANGED)


def _is_length(data: bytes) -> bool:
    return not any(data[:4])


def _derive(secret: bytes, salt: bytes, purpose: bytes, length: int = _KEY_BYTES) -> bytes:
    return HKDF(SHA256(), length, salt, purpose).derive(secret)


def _through_segments(
    crypt: Callable[[AESGCM, bytes, bytes, None], bytes], key: bytes, length: bytes, header: bytes, pieces: list[bytes]
) -> bytes:
    """Encrypt or decrypt one GCM message, in Tink's streaming format. Its header has a salt and the nonces' prefix."""
    own, prefix = AESGCM(_derive(key, header[1:-_PREFIX_BYTES], length, len(key))), header[-_PREFIX_BYTES:]
    nonces = (prefix + number.to_bytes(4) + bytes([number == len(pieces) - 1]) for number in range(len(pieces)))
    return b"".join(crypt(own, nonce, piece, None) for nonce, piece in zip(nonces, pieces, strict=True))
