"""Rolls over the keys that sign masters', containers' and nodes' tokens, and the delegation key with them.

New keys are saved, then announced in heartbeats, and used once every node has named them. The keys before stay
good for one more turn, and in that time `allocate` gives each master tokens under the new ones.
"""

import asyncio
import logging

from msgspec.structs import replace

from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.security.delegation import Delegation, new_key
from mohair.manager.shell import Shell
from mohair.model.errors import StoreError
from mohair.model.ids import NodeId
from mohair.model.records import MasterKey
from mohair.system.common import now_ms, user_name
from mohair.wire import pb
from mohair.wire.convert import tracking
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

    def tell_node(self, node: NodeId, beat: pb.NodeHeartbeatRequestProto, reply: pb.NodeHeartbeatResponseProto) -> None:
        present, coming = self._shell.signer.node_keys, self._shell.signer.coming
        known = beat.last_known_container_token_master_key.key_id
        if container_key := _news(known, present.container_key, coming.container_key if coming else None):
            tracking.put_key(reply.container_token_master_key, container_key)
        known = beat.last_known_nm_token_master_key.key_id
        if node_key := _news(known, present.node_key, coming.node_key if coming else None):
            tracking.put_key(reply.nm_token_master_key, node_key)
        if coming and not container_key and not node_key:
            self._told.add(node)
            self._shell.notifier.notify(_HEARD)

    def forget(self, node: NodeId) -> None:
        """One that joins is given the present keys alone."""
        self._told.discard(node)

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
        await shell.notifier.until(_HEARD, self._all_told, shell.state.settings.node_expiry_ms * 1.5 / 1000)
        # At once, before another node can join. They are saved already, and a restart would only do this again.
        shell.signer = shell.signer.rolled(now_ms())
        await self._adopt(shell.signer)
        await self._delegation.roll()
        self._audit.add(AuditEntry(user_name(), "", "rollKeys"))

    def _all_told(self) -> bool:
        return all(node.id in self._told for node in self._shell.state.nodes.values() if node.present)

    async def _adopt(self, signer: Signer) -> None:
        await self._shell.store.run(lambda database: database.put_value("signer", signer))
        self._shell.signer = signer


def _news(known_id: int, present: MasterKey, coming: MasterKey | None) -> MasterKey | None:
    """A node that has missed the present key gets that first."""
    if coming and known_id in (present.id, coming.id):
        return coming if known_id == present.id else None
    return None if known_id == present.id else present
