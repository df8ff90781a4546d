import asyncio
import math
from types import SimpleNamespace

import pytest

from mohair.jobs import output


@pytest.mark.parametrize(
    ("quiet_s", "written"), [(math.inf, [b"a\n", b"bc\n", b"d"]), (0, [b"a\nb", b"c", b"\nd"])], ids=["busy", "paused"]
)
def test_a_partial_line_is_held_back_unless_its_instance_pauses(monkeypatch, quiet_s, written):
    monkeypatch.setattr(output, "_QUIET_S", quiet_s)
    pieces, heard = [b"a\nb", b"c", b"\nd", b""], []

    async def read(container, node, wait):
        return [SimpleNamespace(file="stdout", data=pieces.pop(0))], not pieces

    async def is_mohair():
        return True

    async def write(stream, data):
        heard.append(data)

    async def run():
        reader = SimpleNamespace(read=read, forget=lambda container: None)
        monkeypatch.setattr(output, "LogReader", lambda cluster: reader)
        cluster = SimpleNamespace(is_mohair=is_mohair)
        follower = output.Follower(cluster, write, pytest.fail, whole_lines=True)
        follower.follow("container", "node")
        await follower.drain()

    asyncio.run(run())
    assert heard == written
