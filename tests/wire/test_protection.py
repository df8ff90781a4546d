import contextlib
import hashlib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mohair.logs.hadoop import formats
from mohair.model.errors import AuthenticationError, ProtocolError
from mohair.model.ids import ApplicationId
from mohair.model.protection import Protection
from mohair.wire.protection import DigestLayer, Rc4, choose

AUTHENTICATION, INTEGRITY, PRIVACY = Protection


def test_rc4_gives_the_key_stream_of_rfc_6229():
    cipher = Rc4(bytes(range(1, 17)))
    assert (cipher.crypt(bytes(5)) + cipher.crypt(bytes(11))).hex() == "9ac7cc9a609d1ef7b2932899cde41b97"


@pytest.mark.parametrize("private", [False, True])
def test_a_changed_or_repeated_message_is_refused(private):
    for second in (lambda first, ours: first, lambda first, ours: b"\0" + ours.wrap(b"two")):
        ours, theirs = DigestLayer(b"key", private), DigestLayer(b"key", private, as_client=False)
        first = ours.wrap(b"secret")
        assert (theirs.unwrap(first), b"secret" in first) == (b"secret", not private)
        with pytest.raises(ProtocolError, match="changed on its way"):
            theirs.unwrap(second(first, ours))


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
