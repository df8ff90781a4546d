"""Which certificates HTTPS trusts: the system's, and those that Hadoop's own client would."""

import ssl
from collections.abc import Iterator
from pathlib import Path

from mohair.config.properties import Properties
from mohair.model.errors import ProtocolError
from mohair.wire.java import Stream

_STORE = "ssl.client.truststore.location"
_JKS = b"\xfe\xed\xfe\xed\0\0\0\2"
_TRUSTED_ENTRY = 2


def tls_context(conf: Path) -> ssl.SSLContext:
    """A client's TLS context, with the trust store that `conf`'s ssl-client.xml names.

    A store that is absent, as on a laptop with a copy of the files, or is locked (PKCS #12), adds nothing.
    """
    context = ssl.create_default_context()
    # As in Java, any certificate in the store is an anchor, and one that keytool made is well enough formed.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    properties = Properties()
    if (conf / "ssl-client.xml").exists():
        properties.load(conf / "ssl-client.xml")
    if (name := properties.text(_STORE)) and (store := conf / name).is_file():
        try:
            data = store.read_bytes()
            if data.startswith(_JKS):
                for certificate in _trusted_in(Stream([data[len(_JKS) :]])):
                    context.load_verify_locations(cadata=certificate)
            elif b"-----BEGIN" in data:
                context.load_verify_locations(store)
        except (OSError, ValueError, ProtocolError) as error:
            raise properties.refuse(_STORE, f"which cannot be read: {error}") from None
    return context


def _trusted_in(store: Stream) -> Iterator[bytes]:
    """Yield the trusted certificates of a JKS file. They are in the clear: its password only detects changes."""

    def certificate() -> bytes:
        store.take(store.number(2))  # Its type.
        return store.take(store.number(4))

    for _ in range(store.number(4)):
        tag = store.number(4)
        store.take(store.number(2) + 8)  # Its alias and date.
        if tag == _TRUSTED_ENTRY:
            yield certificate()
        else:  # A private key, and its chain.
            store.take(store.number(4))
            for _ in range(store.number(4)):
                certificate()
