"""The three kinds of token. A password is the HMAC-SHA1 of the identifier, so it is checked offline."""

import functools
import hmac
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from mohair.model.errors import InvalidTokenError, ProtocolError
from mohair.model.ids import AttemptId, ContainerId, NodeId
from mohair.model.records import Container, MasterKey, Token
from mohair.model.resources import Resource
from mohair.model.tracking import NodeKeys
from mohair.wire import fields, frames, pb
from mohair.wire.convert import basics
from mohair.wire.keyed_hash import prepared_hmac

MASTER_TOKEN = "YARN_AM_RM_TOKEN"
NODE_TOKEN = "NMToken"
CONTAINER_TOKEN = "ContainerToken"
# These stand for a user. A Mohair manager issues its own, and HDFS's are only carried.
MANAGER_DELEGATION = "RM_DELEGATION_TOKEN"
HDFS_DELEGATION = "HDFS_DELEGATION_TOKEN"

_CONTAINER_ID = fields.headers(pb.ContainerTokenIdentifierProto, "containerId")

_KeyInUse = Callable[[AttemptId], MasterKey | None]


class TokenClaims(Struct, frozen=True):
    """What a genuine container token allows."""

    container: ContainerId
    user: str
    size: Resource
    expires_ms: int
    manager_id: int


class KeySet(Struct, frozen=True):
    """One key for each kind of token."""

    master_key: MasterKey
    container_key: MasterKey
    node_key: MasterKey


class Signer(Struct, frozen=True, rename={"previous_master_key": "former_master_key", "next_keys": "coming"}):
    """The manager's side: it issues all three kinds, and checks masters' tokens.

    Its keys have been in use `since_ms`. `next_keys` are being announced to the nodes.
    """

    master_key: MasterKey
    node_keys: NodeKeys
    since_ms: int = 0
    previous_master_key: MasterKey | None = None
    next_keys: KeySet | None = None

    def rolled(self, now_ms: int) -> "Signer":
        """The signer once the next keys are in use."""
        assert self.next_keys
        node_keys = NodeKeys(self.node_keys.manager_id, self.next_keys.container_key, self.next_keys.node_key)
        return Signer(self.next_keys.master_key, node_keys, now_ms, self.master_key)

    def is_current(self, master_identifier: bytes) -> bool:
        return _claims(pb.AMRMTokenIdentifierProto, master_identifier).keyId == self.master_key.id

    def master_token(self, attempt: AttemptId) -> Token:
        claims = pb.AMRMTokenIdentifierProto(appAttemptId=basics.attempt_id(attempt), keyId=self.master_key.id)
        return Token(identifier := claims.SerializeToString(), _password(identifier, self.master_key), MASTER_TOKEN)

    def node_token(self, attempt: AttemptId, node: NodeId, user: str) -> Token:
        return next(self.node_tokens(attempt, [node], user))

    def node_tokens(self, attempt: AttemptId, nodes: Iterable[NodeId], user: str) -> Iterator[Token]:
        key = self.node_keys.node_key
        before = pb.NMTokenIdentifierProto(appAttemptId=basics.attempt_id(attempt)).SerializeToString()
        after, sign = pb.NMTokenIdentifierProto(appSubmitter=user, keyId=key.id).SerializeToString(), _hmac(key.secret)
        for node in nodes:
            address, claim, _ = _NODE_CLAIMS[node]
            identifier = before + claim + after
            yield Token(identifier, sign(identifier), NODE_TOKEN, address)

    def container_token(
        self, container: Container, user: str, issued_ms: int, valid_ms: int, for_master: bool = False
    ) -> Token:
        return next(self.container_tokens([container], user, issued_ms, valid_ms, for_master))

    def container_tokens(
        self, containers: Sequence[Container], user: str, issued_ms: int, valid_ms: int, for_master: bool = False
    ) -> Iterator[Token]:
        """Yield a token for each container. Those of one ask differ only in number and node, and share the rest."""
        key, alike, shared = self.node_keys.container_key, None, b""
        sign, ids = _hmac(key.secret), basics.encode_container_ids([each.id for each in containers])
        for container, named in zip(containers, ids, strict=True):
            if (kind := (container.size, container.key, container.version, container.tags)) != alike:
                alike = size, ask, version, tags = kind
                claims = pb.ContainerTokenIdentifierProto(
                    appSubmitter=user,
                    expiryTimeStamp=issued_ms + valid_ms,
                    masterKeyId=key.id,
                    rmIdentifier=self.node_keys.manager_id,
                    creationTime=issued_ms,
                    containerType="APPLICATION_MASTER" if for_master else "TASK",
                    executionType=ask.execution_type,
                    version=version,
                    allocation_request_id=ask.allocation_id,
                    allocation_tags=tags,
                )
                claims.priority.priority = ask.priority
                basics.put_resource(claims.resource, size)
                shared = claims.SerializeToString()
            address, _, claim = _NODE_CLAIMS[container.node]
            identifier = b"".join((_CONTAINER_ID[len(named)], named, claim, shared))
            yield Token(identifier, sign(identifier), CONTAINER_TOKEN, address)

    def master_password(self, identifier: bytes) -> bytes:
        key_id = _claims(pb.AMRMTokenIdentifierProto, identifier).keyId
        keys = self.master_key, self.previous_master_key, self.next_keys.master_key if self.next_keys else None
        return _password(identifier, _find_key(keys, key_id))


class Verifier(Struct, frozen=True):
    """A node's side: it checks node tokens and container tokens."""

    node: NodeId
    keys: NodeKeys

    def node_key(self, identifier: bytes, in_use: _KeyInUse = lambda _: None) -> MasterKey:
        """The key that signed a node token. As in Hadoop, the one that an attempt has `in_use` never grows too old."""
        claims = _claims(pb.NMTokenIdentifierProto, identifier)
        if (named := basics.read_node_id(claims.nodeId)) != self.node:
            raise InvalidTokenError(f"The node token is for {named}, and this is {self.node}")
        used = in_use(basics.read_attempt_id(claims.appAttemptId))
        return _find_key((self.keys.node_key, *self.keys.previous_node_keys, used), claims.keyId)

    def node_password(self, identifier: bytes, in_use: _KeyInUse = lambda _: None) -> bytes:
        return _password(identifier, self.node_key(identifier, in_use))

    def container_claims(self, token: Token) -> TokenClaims:
        """Check a container token, and return what it allows."""
        claims = _claims(pb.ContainerTokenIdentifierProto, token.identifier)
        container = basics.read_container_id(claims.containerId)
        key = _find_key((self.keys.container_key, *self.keys.previous_container_keys), claims.masterKeyId)
        if not hmac.compare_digest(_password(token.identifier, key), token.password):
            raise InvalidTokenError(f"The token of {container} has the wrong password")
        if claims.nmHostAddr != str(self.node):
            raise InvalidTokenError(f"The token of {container} is for {claims.nmHostAddr}, and this is {self.node}")
        size = basics.read_resource(claims.resource)
        return TokenClaims(container, claims.appSubmitter, size, claims.expiryTimeStamp, claims.rmIdentifier)


@functools.lru_cache(basics.CACHED_ATTEMPTS)
def attempt_of(identifier: bytes) -> AttemptId:
    """The attempt that a master token or a node token is for. Both have it as their first field."""
    return basics.read_attempt_id(pb.NMTokenIdentifierProto.FromString(identifier).appAttemptId)


def _node_claims(node: NodeId) -> tuple[str, bytes, bytes]:
    """A node's address, and the field that names it in a node token and in a container token."""
    for_node = pb.NMTokenIdentifierProto(nodeId=basics.node_id(node)).SerializeToString()
    return str(node), for_node, pb.ContainerTokenIdentifierProto(nmHostAddr=str(node)).SerializeToString()


_NODE_CLAIMS = fields.Cache(_node_claims, basics.CACHED_NODES)


def _claims(kind: type[frames.M], identifier: bytes) -> frames.M:
    try:
        return frames.parse(kind, identifier)
    except ProtocolError:
        raise InvalidTokenError("The token's identifier cannot be read") from None


def _find_key(keys: Iterable[MasterKey | None], key_id: int) -> MasterKey:
    if found := next((key for key in keys if key and key.id == key_id), None):
        return found
    raise InvalidTokenError(f"The token was signed with key {key_id}, which is not in use here")


def _password(identifier: bytes, key: MasterKey) -> bytes:
    return _hmac(key.secret)(identifier)


@functools.lru_cache(16)
def _hmac(secret: bytes) -> Callable[[bytes], bytes]:
    return prepared_hmac(secret, "sha1")
