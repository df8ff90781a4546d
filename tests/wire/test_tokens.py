import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mohair.model.errors import InputError, InvalidTokenError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import Container, MasterKey, Token
from mohair.model.resources import Resource
from mohair.model.tracking import NodeKeys
from mohair.wire import credentials, frames, pb, tokens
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
