"""Rolls over the keys that sign masters', containers' and nodes' tokens, and the delegation key with them.

New keys are saved, then announced in heartbeats, and used once every node has named them. The keys before stay
good for one more period, and in that time `allocate` gives each master tokens under the new ones.
"""

import asyncio
import logging

from msgspec import Struct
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

SIGNER_KEY = "signer"

_CHECK_EVERY_S = 60.0
_CONFIRMED = "a node has named the coming keys"

log = logging.getLogger(__name__)


class KeyRoller(Struct, frozen=True):
    """Replaces the signing keys every `life_ms`."""

    shell: Shell
    delegation: Delegation
    audit: AuditLog
    life_ms: int
    confirmed: set[NodeId] = set()  # The nodes that have named the coming keys.

    async def run(self) -> None:
        while True:
            try:
                await self._roll_when_due()
            except StoreError as error:
                log.error("the keys cannot be rolled over: %s", error)
                await asyncio.sleep(_CHECK_EVERY_S)

    def tell_node(
        self, node: NodeId, request: pb.NodeHeartbeatRequestProto, reply: pb.NodeHeartbeatResponseProto
    ) -> None:
        """Put in a heartbeat response the keys that the node lacks, or note that it has the coming ones."""
        present, next_keys = self.shell.signer.node_keys, self.shell.signer.next_keys
        known = request.last_known_container_token_master_key.key_id
        if container_key := _key_to_send(known, present.container_key, next_keys.container_key if next_keys else None):
            tracking.put_key(reply.container_token_master_key, container_key)
        known = request.last_known_nm_token_master_key.key_id
        if node_key := _key_to_send(known, present.node_key, next_keys.node_key if next_keys else None):
            tracking.put_key(reply.nm_token_master_key, node_key)
        if next_keys and not container_key and not node_key:
            self.confirmed.add(node)
            self.shell.notifier.notify(_CONFIRMED)

    def forget(self, node: NodeId) -> None:
        """Note that a node has registered again, and so has only the present keys."""
        self.confirmed.discard(node)

    async def _roll_when_due(self) -> None:
        shell = self.shell
        if not shell.signer.since_ms:
            await self._save_and_use(replace(shell.signer, since_ms=now_ms()))
        if not shell.signer.next_keys:
            if (left_ms := shell.signer.since_ms + self.life_ms - now_ms()) > 0:
                await asyncio.sleep(min(left_ms / 1000, _CHECK_EVERY_S))  # The machine may sleep too.
                return
            self.confirmed.clear()
            await self._save_and_use(replace(shell.signer, next_keys=KeySet(new_key(), new_key(), new_key())))
        # A node that says nothing for this long has been lost, and gets the keys when it joins again.
        await shell.notifier.until(_CONFIRMED, self._all_confirmed, shell.state.settings.node_expiry_ms * 1.5 / 1000)
        # At once, before another node can join. They are saved already, and a restart would only do this again.
        shell.use_signer(shell.signer.rolled(now_ms()))
        await self._save_and_use(shell.signer)
        await self.delegation.roll()
        self.audit.add(AuditEntry(user_name(), "", "rollKeys"))

    def _all_confirmed(self) -> bool:
        return all(node.id in self.confirmed for node in self.shell.state.nodes.values() if node.present)

    async def _save_and_use(self, signer: Signer) -> None:
        await self.shell.store.run(lambda database: database.put_value(SIGNER_KEY, signer))
        self.shell.use_signer(signer)


def _key_to_send(known_id: int, present: MasterKey, coming: MasterKey | None) -> MasterKey | None:
    """The key that a node lacks, if any. One that has missed the present key gets that first."""
    if coming and known_id in (present.id, coming.id):
        return coming if known_id == present.id else None
    return None if known_id == present.id else present
