"""What the first release wrote must stay readable. Never change these samples: add newer ones beside them."""

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path

from mohair.config.access import AccessSettings
from mohair.manager.node_overrides import restore_node_overrides
from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.startup import start_shell
from mohair.model.ids import NodeId
from mohair.model.node_overrides import Drain
from mohair.model.settings import ManagerSettings
from mohair.staging import tickets
from mohair.staging.store import Folder, StagingStore, user_key
from mohair.store.database import Database
from mohair.store.writer import Store
from mohair.wire import credentials

HERE = Path(__file__).parent

USERS_TOKEN = (
    "GwoDYW5uEgR5YXJuGgAgxBMogIDRlLV0MAI4CyCCTTI9kozJQ-rYGTxFoqRf_4F2WbLyhVGDQ1__8ZUiHBNSTV9ERUxFR0FUSU9OX1RPS0VOAA"
)
MASTERS_TOKEN = "DQoJCgUIARDoBxABEAEUe3ELhWnI86v6Ss84xl46oGTdix4QWUFSTl9BTV9STV9UT0tFTgA"
TICKET = (
    "eyJyaWdodCI6MSwiYXBwbGljYXRpb24iOiJhcHBsaWNhdGlvbl8xMDAwXzAwMDEiLCJ1c2VyIjoiNDk5MTVlMGQ3ZDRiNDAyZTMwMTdkMDEwYmMx"
    "YzBlODMiLCJzdG9yZXMiOltdfQ.PeTKu-4rs8rpX_zjbf52ka9hmChfC4IlDfGc3nT47_E"
)
AUDITED = (
    '{"format":1,"time":"2030-01-31T18:00:00.000+00:00","user":"eve","host":"10.0.0.7","action":"forceKillApplication",'
    '"subject":"application_1000_0001","detail":"","outcome":"denied"}\n'
)
ANN, DIGEST = "v1/users/49915e0d7d4b402e3017d010bc1c0e83", "0123456789abcdef" * 2
STAGED = {
    f"{ANN}/cache/{DIGEST}": "shipped",
    f"{ANN}/application_1000_0001/{DIGEST}": "shipped",
    f"{ANN}/application_1000_0001/files/books": "small",
}


def test_a_manager_takes_up_the_keys_tokens_and_node_overrides_of_format_1(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((HERE.parent / "store" / "format_1.sql").read_text())
        database.executescript((HERE / "format_1_values.sql").read_text())

    async def start():
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((store := Store(Database(tmp_path / "state.db"))).close)
            shell, tokens = await start_shell(ManagerSettings(), store, AccessSettings())
            stack.push_async_callback(shell.close)
            await restore_node_overrides(shell)
            return shell, tokens

    shell, tokens = asyncio.run(start())
    assert tokens.verify(credentials.from_url(USERS_TOKEN)) == "ann"
    assert {number: each.parent for number, each in tokens.issued.items()} == {1: 0, 2: 1}
    masters = credentials.from_url(MASTERS_TOKEN)
    assert shell.signer.master_password(masters.identifier) == masters.password
    assert (shell.signer.node_keys.container_key.secret, shell.signer.next_keys.node_key.secret) == (b"key 5", b"key 9")
    assert [app.epoch for app in shell.state.applications.values()] == [4]
    assert shell.state.nodes[NodeId("host0", 1)].label == "gpu"
    assert shell.state.node_overrides.drains == {"host1:1": Drain(1000, None, "a new disk")}


def test_a_ticket_of_format_1_leads_to_the_files_staged_then(tmp_path):
    for name, text in STAGED.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    ticket, store = tickets.verify(TICKET, b"secret"), StagingStore(tmp_path, 1)
    folder = Folder(ticket.user, ticket.application)
    assert (ticket.right, ticket.user) == (tickets.Right.FETCH, user_key("ann"))
    assert (store.shipped(folder, DIGEST).read_text(), store.small(folder, "books").read_text()) == ("shipped", "small")
    assert [(each.folder, each.sizes) for each in store.listings()] == [(folder, {DIGEST: 7})]
    assert store.link_cached(Folder(ticket.user, "application_1000_0002"), DIGEST, 7)


def test_the_audit_log_goes_on_in_format_1(tmp_path):
    async def write():
        audit = AuditLog(tmp_path / "audit.log")
        audit.add(AuditEntry("eve", "10.0.0.7", "forceKillApplication", "application_1000_0001", outcome="denied"))
        await audit.close()

    (tmp_path / "audit.log").write_text(AUDITED)
    asyncio.run(write())
    old, new = map(json.loads, (tmp_path / "audit.log").read_text().splitlines())
    assert new | {"time": old["time"]} == old
    assert len(new["time"]) == len(old["time"])
