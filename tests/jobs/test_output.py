import asyncio
import math
from types import SimpleNamespace

import pytest

from mohair.client import UnreachableError
from mohair.jobs import output


@pytest.fixture
def follow(monkeypatch):
    """Follows one container whose reads bring these pieces or errors. Returns what is written, and the notes."""

    def follow(*pieces):
        written, notes = [], []

        async def reads(container, node):
            for piece in pieces:
                if isinstance(piece, Exception):
                    raise piece
                yield [SimpleNamespace(file="stdout", data=piece)], not piece

        async def write(stream, data):
            written.append(data)

        async def run():
            relay = output.OutputRelay(SimpleNamespace(cluster=None), write, notes.append, whole_lines=True)
            await relay.follow("container", "node")
            await relay.follow("container", "node")
            await relay.drain()
            if any(isinstance(piece, KeyError) for piece in pieces) and not await relay.is_whole():
                notes.append("not whole")

        monkeypatch.setattr(output, "session_of", lambda _: SimpleNamespace(can=lambda _: asyncio.sleep(0, True)))
        monkeypatch.setattr(output, "_reader", lambda *_: None)
        monkeypatch.setattr(output, "LogFollower", lambda *_, note: SimpleNamespace(follow=reads))
        asyncio.run(run())
        return written, notes

    return follow


@pytest.mark.parametrize(
    ("quiet_s", "written"), [(math.inf, [b"a\n", b"bc\n", b"d"]), (0, [b"a\nb", b"c", b"\nd"])], ids=["busy", "paused"]
)
def test_a_partial_line_is_held_back_unless_its_instance_pauses(monkeypatch, follow, quiet_s, written):
    monkeypatch.setattr(output, "_QUIET_S", quiet_s)
    assert follow(b"a\nb", b"c", b"\nd", b"") == (written, [])


def test_output_that_a_fault_of_our_own_has_cut_short_is_not_whole(follow):
    assert follow(b"a\n", KeyError()) == ([b"a\n"], ["not whole"])


def test_when_the_node_is_lost_the_partial_line_is_written_with_a_note(monkeypatch, follow):
    monkeypatch.setattr(output, "_QUIET_S", math.inf)
    written, notes = follow(b"a\nb", UnreachableError("gone"))
    assert (written, notes) == ([b"a\n", b"b"], ["the output of container may be cut short: gone"])
