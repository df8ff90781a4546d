"""Integrity and privacy on a connection: the three levels, and DIGEST-MD5's ways to give them."""

import functools
import hashlib
import hmac
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from typing import Protocol

from mohair.model.errors import AuthenticationError, ProtocolError
from mohair.model.protection import Protection
from mohair.wire.keyed_hash import prepared_hmac

RC4, AES_GCM = "rc4", "mohair-aes-gcm"


class Layer(Protocol):
    """Protects what is sent, and checks what is received. Both count their messages, so order matters."""

    def wrap(self, data: bytes) -> bytes: ...

    def unwrap(self, data: bytes) -> bytes: ...


def choose(wanted: Sequence[Protection], offered: Collection[Protection]) -> Protection:
    """Pick the first wanted level that is offered. Failing that a stronger one will do, but never a weaker."""
    for level in (*wanted, *(level for level in Protection if level > min(wanted))):
        if level in offered:
            return level
    raise AuthenticationError(
        f"hadoop.rpc.protection is {','.join(map(str, wanted))} here, and the server offers only "
        f"{','.join(map(str, offered)) or 'unknown levels'}; use the cluster's own core-site.xml"
    )


@functools.cache
def ciphers() -> tuple[str, ...]:
    """The ciphers that this process has, the best first. A managed master's bundle has no `cryptography`."""
    return (AES_GCM, RC4) if find_spec("cryptography") else (RC4,)


class AesLayer:
    """The `Layer` for privacy where both ends are Mohair's. It is fifteen times as fast as RC4 with HMAC-MD5.

    Each direction has its own key, from the `session` of this one connection, and a message's number is its nonce.
    """

    def __init__(self, session: bytes, as_client: bool = True) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        up, down = (AESGCM(hmac.digest(session, f"{AES_GCM} {way}".encode(), "sha256")) for way in ("up", "down"))
        self._out, self._in = (up, down) if as_client else (down, up)
        self._sent, self._received = count(), count()
        self._mismatch = InvalidTag

    def wrap(self, data: bytes) -> bytes:
        return self._out.encrypt(next(self._sent).to_bytes(12), data, None)

    def unwrap(self, data: bytes) -> bytes:
        try:
            return self._in.decrypt(next(self._received).to_bytes(12), data, None)
        except self._mismatch:
            raise ProtocolError("a message was changed on its way") from None


class DigestLayer:
    """DIGEST-MD5's `Layer` (RFC 2831, sections 2.3 and 2.4), with the cipher `rc4`. `session` is the RFC's H(A1)."""

    def __init__(self, session: bytes, private: bool, as_client: bool = True) -> None:
        up, down = _Direction(session, "client-to-server", private), _Direction(session, "server-to-client", private)
        self._out, self._in = (up, down) if as_client else (down, up)

    def wrap(self, data: bytes) -> bytes:
        mac, trailer = self._out.sign(data)
        return self._out.crypt(data + mac) + trailer

    def unwrap(self, data: bytes) -> bytes:
        clear = self._in.crypt(data[:-6])
        mac, trailer = self._in.sign(message := clear[:-10])
        if not hmac.compare_digest(clear[-10:] + data[-6:], mac + trailer):
            raise ProtocolError("a message was changed on its way")
        return message


class _Direction:
    def __init__(self, session: bytes, way: str, private: bool) -> None:
        signing = hashlib.md5(session + f"Digest session key to {way} signing key magic constant".encode()).digest()
        sealing = hashlib.md5(session + f"Digest H(A1) to {way} sealing key magic constant".encode()).digest()
        self.crypt = _rc4(sealing) if private else lambda data: data
        self._mac = prepared_hmac(signing, "md5")
        self._sequence = 0

    def sign(self, data: bytes) -> tuple[bytes, bytes]:
        sequence = (self._sequence & 0xFFFFFFFF).to_bytes(4)
        self._sequence += 1
        return self._mac(sequence + data)[:10], b"\0\1" + sequence


def _rc4(key: bytes) -> Callable[[bytes], bytes]:
    with suppress(ImportError):  # A managed master's bundle has no `cryptography`.
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
        from cryptography.hazmat.primitives.ciphers import Cipher

        with suppress(UnsupportedAlgorithm):  # Some builds of OpenSSL leave it out.
            return Cipher(ARC4(key), None).encryptor().update
    return Rc4(key).crypt


class Rc4:
    """RC4 in plain Python, for a managed master's bundle. It is slow, but a master's messages are small."""

    def __init__(self, key: bytes) -> None:
        self._box = box = list(range(256))
        self._i = self._j = j = 0
        for i in range(256):
            j = (j + box[i] + key[i % len(key)]) & 255
            box[i], box[j] = box[j], box[i]

    def crypt(self, data: bytes) -> bytes:
        box, i, j = self._box, self._i, self._j
        out = bytearray(data)
        for at in range(len(out)):
            i = (i + 1) & 255
            j = (j + box[i]) & 255
            box[i], box[j] = box[j], box[i]
            out[at] ^= box[(box[i] + box[j]) & 255]
        self._i, self._j = i, j
        return bytes(out)
