import contextlib
import hashlib
from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mohair.logs.hadoop import formats
from mohair.model.errors import AuthenticationError, ProtocolError
from mohair.model.ids import ApplicationId
from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire import digest
from mohair.wire.protection import AesLayer, DigestLayer, Rc4, choose

AUTHENTICATION, INTEGRITY, PRIVACY = Protection


def test_rc4_gives_the_key_stream_of_rfc_6229():
    cipher = Rc4(bytes(range(1, 17)))
    assert (cipher.crypt(bytes(5)) + cipher.crypt(bytes(11))).hex() == "9ac7cc9a609d1ef7b2932899cde41b97"


@pytest.mark.parametrize(
    ("layer", "private"),
    [(partial(DigestLayer, private=False), False), (partial(DigestLayer, private=True), True), (AesLayer, True)],
)
def test_a_changed_repeated_or_reflected_message_is_refused(layer, private):
    for second in (
        lambda first, ours: first,
        lambda first, ours: b"\0" + ours.wrap(b"two"),
        lambda first, ours: b"",
        lambda first, ours: [*map(layer(b"key", as_client=False).wrap, (b"one", b"two"))][1],
    ):
        ours, theirs = layer(b"key"), layer(b"key", as_client=False)
        first = ours.wrap(b"secret")
        assert (theirs.unwrap(first), b"secret" in first) == (b"secret", not private)
        with pytest.raises(ProtocolError, match="changed on its way"):
            theirs.unwrap(second(first, ours))


@pytest.mark.parametrize(
    ("servers", "clients", "kind"),
    [(None, None, AesLayer), (("3des", "rc4"), None, DigestLayer), (None, ("rc4",), DigestLayer)],
)
def test_aes_is_used_where_both_ends_have_it_and_otherwise_rc4(servers, clients, kind, monkeypatch):
    def having(names):
        monkeypatch.undo()
        if names:
            monkeypatch.setattr(digest, "ciphers", lambda: names)

    having(servers)
    challenge = digest.challenge("nonce")
    having(clients)
    answer = digest.respond(challenge, Token(b"id", b"password", "kind"), "/default", "cnonce", [PRIVACY])
    having(servers)
    client, server = answer.layer(True), digest.verify(answer.response, "nonce", lambda _: b"password")[1].layer(False)
    assert (type(client), type(server)) == (kind, kind)
    assert (server.unwrap(client.wrap(b"up")), client.unwrap(server.wrap(b"down"))) == (b"up", b"down")


def test_protection_is_never_weaker_than_was_asked():
    assert choose([INTEGRITY, PRIVACY], list(Protection)) is INTEGRITY
    assert choose([AUTHENTICATION], [PRIVACY]) is PRIVACY
    with pytest.raises(
        AuthenticationError, match="is privacy here, and the server offers only authentication,integrity"
    ):
        choose([PRIVACY], [AUTHENTICATION, INTEGRITY])


APPLICATION = ApplicationId(1, 1)


@given(st.binary(max_size=80), st.booleans())
def test_a_damaged_file_of_logs_is_refused_in_words(body, indexed):
    if indexed:
        data = b"\xac\xed\0\5" + body + (len(body) + 4).to_bytes(4) + hashlib.sha256(str(APPLICATION).encode()).digest()
    else:
        data = body + bytes(12) + formats.TFILE_MAGIC
    with contextlib.suppress(ProtocolError):
        assert not list(formats.chunks(lambda at, length: data[at : at + length], len(data), APPLICATION, Counter()))
