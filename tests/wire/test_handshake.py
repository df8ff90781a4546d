import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mohair.model.errors import AccessDeniedError, InvalidTokenError, MohairError, ProtocolError
from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire import digest, frames, pb
from mohair.wire.handshake import PREAMBLE_LENGTH, Access, ClientHandshake, ServerHandshake

TOKEN = Token(b"\xff\xfe who", b"\x00 secret", "NMToken")
TOKENS_ONLY = Access(without_token=False, password_for=lambda identifier: TOKEN.password)


def bytewise(data):
    reader = frames.FrameReader(frames.HANDSHAKE_FRAME_LIMIT)
    for byte in data:
        reader.buffer.append(byte)
        yield from reader.frames()


def shake_hands(caller, access, tamper=lambda reply: reply):
    client, server = ClientHandshake("protocol", caller, b"c" * 16, "cnonce"), ServerHandshake(access, "nonce")
    sent = client.open()
    server.open(sent[:PREAMBLE_LENGTH])
    sent = sent[PREAMBLE_LENGTH:]
    while not server.done:
        replies = b"".join(server.receive(f.read(pb.RpcRequestHeaderProto).callId, f) for f in bytewise(sent))
        for frame in bytewise(tamper(replies)):
            assert frame.read(pb.RpcResponseHeaderProto).callId == 4294967263
            sent = client.receive(frame)
    assert client.done
    return server


def test_a_named_user_is_taken_at_their_word():
    server = shake_hands("ann", Access(without_token=True))
    assert (server.user, server.token_identifier) == ("ann", None)


def test_a_token_is_proved():
    assert shake_hands(TOKEN, TOKENS_ONLY).token_identifier == TOKEN.identifier


def test_a_wrong_password_is_refused():
    with pytest.raises(InvalidTokenError, match="Mismatched response"):
        shake_hands(replace(TOKEN, password=b"guess"), TOKENS_ONLY)


def test_a_port_for_tokens_refuses_a_mere_name():
    with pytest.raises(AccessDeniedError, match="SIMPLE authentication is not enabled"):
        shake_hands("ann", TOKENS_ONLY)


def test_sasl_cannot_be_skipped_once_begun():
    server = ServerHandshake(TOKENS_ONLY, "nonce")
    server.open(b"hrpc\x09\x00\xdf")
    with pytest.raises(ProtocolError):
        server.receive(frames.CONTEXT, frames.Frame(b"\x00"))


def test_the_server_must_prove_the_token_too():
    with pytest.raises(InvalidTokenError, match="server could not prove"):
        shake_hands(TOKEN, TOKENS_ONLY, tamper=lambda reply: reply.replace(b"rspauth=", b"rspauth!"))


def test_a_response_cannot_be_replayed_under_another_nonce():
    response = digest.respond(digest.challenge("first"), TOKEN, "/default", "cnonce", list(Protection)).response
    with pytest.raises(InvalidTokenError):
        digest.verify(response, "second", TOKENS_ONLY.password_for)


def test_an_oversized_frame_is_refused_at_its_length():
    with pytest.raises(ProtocolError, match="over the limit"):
        list(bytewise(b"\x7f\xff\xff\xff"))


@given(st.binary(max_size=200), st.sampled_from([frames.SASL, frames.CONTEXT, 0]))
def test_no_bytes_get_past_a_port_for_tokens(data, call_id):
    server = ServerHandshake(TOKENS_ONLY, "nonce")
    server.open(b"hrpc\x09\x00\xdf")
    with contextlib.suppress(MohairError):
        server.receive(call_id, frames.Frame(data))
    assert not server.done
    assert server.token_identifier is None
