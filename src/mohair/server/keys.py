"""Rolls over the keys that sign masters', containers' and nodes' tokens, and the delegation key with them.

New keys are saved, then announced in heartbeats, and used once every node has named them. The keys before stay
good for one more turn, and in that time `allocate` gives each master tokens under the new ones.
"""

import asyncio
import logging
from collections.abc import Awaitable

from msgspec.structs import replace

from mohair.model.errors import StoreError
from mohair.model.ids import NodeId
from mohair.model.records import MasterKey
from mohair.net.server import Caller, Handler, RpcServer
from mohair.server.audit import AuditLog, Entry
from mohair.server.delegation import Delegation, new_key
from mohair.server.shell import Shell
from mohair.system.common import now_ms, user_name
from mohair.wire import calls, pb, tokens
from mohair.wire.convert import basics
from mohair.wire.tokens import KeySet, Signer

_LOOK_EVERY_S = 60.0
_HEARD = "a node has named the coming keys"

log = logging.getLogger(__name__)


class KeyKeeper:
    def __init__(self, shell: Shell, delegation: Delegation, audit: AuditLog, life_ms: int) -> None:
        self._shell = shell
        self._delegation = delegation
        self._audit = audit
        self._life_ms = life_ms
        self._told: set[NodeId] = set()

    async def run(self) -> None:
        while True:
            try:
                await self._turn()
            except StoreError as error:
                log.error("the keys cannot be rolled over: %s", error)
                await asyncio.sleep(_LOOK_EVERY_S)

    def tell_node(self, beat: pb.NodeHeartbeatRequestProto, reply: pb.NodeHeartbeatResponseProto) -> None:
        signer = self._shell.signer
        present, coming = signer.node_keys, signer.coming
        known = beat.last_known_container_token_master_key.key_id
        if key := _news(known, present.container_key, coming.container_key if coming else None):
            reply.container_token_master_key.CopyFrom(pb.MasterKeyProto(key_id=key.id, bytes=key.secret))
        if key := _news(
            beat.last_known_nm_token_master_key.key_id, present.node_key, coming.node_key if coming else None
        ):
            reply.nm_token_master_key.CopyFrom(pb.MasterKeyProto(key_id=key.id, bytes=key.secret))
        if coming and not (reply.HasField("container_token_master_key") or reply.HasField("nm_token_master_key")):
            self._told.add(basics.read_node_id(beat.node_status.node_id))
            self._shell.bells.ring(_HEARD)

    def forget(self, node: NodeId) -> None:
        """One that joins is given the present keys alone."""
        self._told.discard(node)

    def serve_masters(self, server: RpcServer) -> RpcServer:
        server.access = replace(server.access, password_for=lambda each: self._shell.signer.master_password(each))
        allocate: Handler = server.routes[calls.ALLOCATE.protocol, calls.ALLOCATE.name][1]

        async def later(outcome: Awaitable[pb.AllocateResponseProto], caller: Caller) -> pb.AllocateResponseProto:
            return self._renewed(await outcome, caller)

        def renewing(
            request: pb.AllocateRequestProto, caller: Caller
        ) -> pb.AllocateResponseProto | Awaitable[pb.AllocateResponseProto]:
            outcome = allocate(request, caller)
            is_ready = isinstance(outcome, pb.AllocateResponseProto)
            return self._renewed(outcome, caller) if is_ready else later(outcome, caller)

        server.route(calls.ALLOCATE, renewing)
        return server

    def _renewed(self, response: pb.AllocateResponseProto, caller: Caller) -> pb.AllocateResponseProto:
        """It goes by what the caller has proved and keeps no record, so a reply that is lost loses nothing."""
        signer, identifier = self._shell.signer, caller.token_identifier
        if not signer.former_master_key or identifier is None:
            return response
        if not (live := self._shell.state.live_attempt(tokens.attempt_of(identifier))):
            return response
        app, attempt = live
        nodes = {basics.read_node_id(each.nodeId) for each in response.allocated_containers}
        if not signer.is_current(identifier):
            response.am_rm_token.CopyFrom(basics.token(signer.master_token(attempt.id)))
            nodes |= {grant.placement.host.id for grant in app.grants.values()}
        for node in sorted(nodes - {basics.read_node_id(each.nodeId) for each in response.nm_tokens}):
            token = signer.node_token(attempt.id, node, app.user)
            response.nm_tokens.add(nodeId=basics.node_id(node), token=basics.token(token))
        return response

    async def _turn(self) -> None:
        shell = self._shell
        if not shell.signer.since_ms:
            await self._adopt(replace(shell.signer, since_ms=now_ms()))
        if not shell.signer.coming:
            if (left_ms := shell.signer.since_ms + self._life_ms - now_ms()) > 0:
                await asyncio.sleep(min(left_ms / 1000, _LOOK_EVERY_S))  # The machine may sleep too.
                return
            self._told.clear()
            await self._adopt(replace(shell.signer, coming=KeySet(new_key(), new_key(), new_key())))
        # A node that says nothing for this long has been lost, and gets the keys when it joins again.
        await shell.bells.until(_HEARD, self._all_told, shell.state.settings.node_expiry_ms * 1.5 / 1000)
        # At once, before another node can join. They are saved already, and a restart would only do this again.
        shell.signer = shell.signer.rolled(now_ms())
        await self._adopt(shell.signer)
        await self._delegation.roll()
        self._audit.add(Entry(user_name(), "", "rollKeys"))

    def _all_told(self) -> bool:
        return all(node.id in self._told for node in self._shell.state.nodes.values() if node.present)

    async def _adopt(self, signer: Signer) -> None:
        await self._shell.store.run(lambda database: database.put_fact("signer", signer))
        self._shell.signer = signer


def _news(known_id: int, present: MasterKey, coming: MasterKey | None) -> MasterKey | None:
    """A node that has missed the present key gets that first."""
    if coming and known_id in (present.id, coming.id):
        return coming if known_id == present.id else None
    return None if known_id == present.id else present
