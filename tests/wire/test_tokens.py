import contextlib
import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mohair.model.errors import InputError, InvalidTokenError, ProtocolError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import Container, MasterKey, Token
from mohair.model.resources import Resource
from mohair.model.tracking import NodeKeys
from mohair.wire import credentials, frames, pb, tokens
from mohair.wire.convert import basics, containers
from mohair.wire.credentials import Credentials

KEYS = NodeKeys(1700, MasterKey(-5, b"container"), MasterKey(6, b"node"))
SIGNER = tokens.Signer(MasterKey(7, b"master"), KEYS)
ATTEMPT = AttemptId(ApplicationId(1700, 1), 1)
CONTAINER = Container(ContainerId(ATTEMPT, 2), NodeId("here", 1), Resource(1024, 2))
VERIFIER = tokens.Verifier(CONTAINER.node, KEYS)


def test_a_container_token_carries_its_container_and_the_managers_start_time():
    claims = VERIFIER.container_claims(SIGNER.container_token(CONTAINER, "ann", 5000, 600))
    assert claims == tokens.TokenClaims(CONTAINER.id, "ann", CONTAINER.size, expires_ms=5600, manager_id=1700)


def test_a_container_token_cannot_be_enlarged_or_taken_elsewhere():
    token = SIGNER.container_token(CONTAINER, "ann", 0, 1)
    larger = SIGNER.container_token(replace(CONTAINER, size=Resource(9999, 9)), "ann", 0, 1)
    with pytest.raises(InvalidTokenError, match="wrong password"):
        VERIFIER.container_claims(replace(token, identifier=larger.identifier))
    with pytest.raises(InvalidTokenError, match="is for here:1, and this is there:1"):
        tokens.Verifier(NodeId("there", 1), KEYS).container_claims(token)


def test_one_kind_of_token_does_not_pass_for_another():
    master, node = SIGNER.master_token(ATTEMPT), SIGNER.node_token(ATTEMPT, CONTAINER.node, "ann")
    assert SIGNER.master_password(master.identifier) == master.password
    assert VERIFIER.node_password(node.identifier) == node.password
    assert tokens.attempt_of(master.identifier) == tokens.attempt_of(node.identifier) == ATTEMPT
    with pytest.raises(InvalidTokenError):
        SIGNER.master_password(node.identifier)
    with pytest.raises(InvalidTokenError):
        VERIFIER.node_password(master.identifier)


def test_secrets_stay_out_of_reprs():
    assert "hunter2" not in repr([Token(b"", b"hunter2", "k"), MasterKey(1, b"hunter2")])


def test_credentials_use_hadoops_lengths_and_may_be_padded():
    held = Credentials({"": Token(b"i" * 200, b"p", "kind", "svc")}, {"s": b"x" * 300})
    data = credentials.dump(held)
    assert data.startswith(b"HDTS\x00\x01\x00\x8f\xc8i")
    assert b"\x01s\x8e\x01\x2cx" in data
    assert credentials.load(data + bytes(50)) == held
    assert credentials.dump(Credentials()) == b"HDTS\x00\x00\x00"


def test_credentials_of_version_one_are_read():
    stored = pb.CredentialsProto(secrets=[{"alias": "a", "secret": b"b"}])
    assert credentials.load(b"HDTS\x01" + frames.pack(stored)[4:]) == Credentials(secrets={"a": b"b"})


@given(st.sampled_from([b"HDTS\x00", b"HDTS\x01", b""]), st.binary(max_size=60))
def test_any_bytes_are_credentials_or_our_own_error(start, rest):
    with contextlib.suppress(InputError):
        held = credentials.load(start + rest)
        assert credentials.load(credentials.dump(held)) == held


@given(st.binary(max_size=80), st.integers(-(2**63), 2**63 - 1), st.text(max_size=200), st.lists(st.text(), max_size=2))
def test_tokens_are_what_the_libraries_would_make(secret, number, user, tags):
    """Hadoop encodes an identifier again before it checks the password, so each must be in the usual form."""
    signer = tokens.Signer(MasterKey(1, secret), NodeKeys(1700, MasterKey(-5, secret), MasterKey(6, secret)))
    container = replace(CONTAINER, id=ContainerId(ATTEMPT, number), tags=tuple(tags))
    made = {
        pb.AMRMTokenIdentifierProto: signer.master_token(ATTEMPT),
        pb.NMTokenIdentifierProto: signer.node_token(ATTEMPT, container.node, user),
        pb.ContainerTokenIdentifierProto: signer.container_token(container, user, 5000, 600),
    }
    for kind, token in made.items():
        assert kind.FromString(token.identifier).SerializeToString() == token.identifier
        assert token.password == hmac.digest(secret, token.identifier, "sha1")
    (encoded,) = containers.encode_containers([container], [token])
    assert pb.ContainerProto.FromString(encoded).SerializeToString() == encoded
    assert containers.decode_container(encoded) == replace(container, token=token)


def test_containers_that_are_signed_together_keep_their_own_claims():
    other = Container(ContainerId(ATTEMPT, 3), NodeId("there", 1), Resource(2048, 1), version=1)
    batch = [CONTAINER, replace(other, size=CONTAINER.size, version=0), other, CONTAINER]
    alone = [SIGNER.container_token(each, "ann", 5000, 600) for each in batch]
    assert list(SIGNER.container_tokens(batch, "ann", 5000, 600)) == alone


def test_a_padded_id_is_refused_and_not_cached():
    padded = basics.attempt_id(ATTEMPT).SerializeToString() * 100
    with pytest.raises(ProtocolError, match="over the limit"):
        basics.read_container_id(pb.ContainerIdProto(app_attempt_id=padded, id=1))
