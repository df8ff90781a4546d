import asyncio
import json

from mohair.manager.security.audit import AuditEntry, AuditLog


def test_entries_are_single_lines_in_private_files_of_which_ten_are_kept(tmp_path):
    async def write():
        audit = AuditLog(tmp_path / "audit.log", file_bytes=1)
        for number in range(12):
            audit.add(AuditEntry("eve\n\udc80" + "x" * 9999, "", "kill", str(number)))
            await audit.close()

    asyncio.run(write())
    files = sorted(tmp_path.iterdir())
    assert [json.loads(file.read_text())["subject"] for file in files] == [str(n) for n in range(11, 2, -1)]
    assert {
        (file.stat().st_mode & 0o777, file.read_text().count("\n"), file.stat().st_size < 1000) for file in files
    } == {(0o600, 1, True)}
