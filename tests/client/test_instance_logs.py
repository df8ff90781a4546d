import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mohair.logs.files import LogFiles
from mohair.logs.index import HEADING, Piece
from mohair.logs.instances import Headings, Selection, as_they_come, in_rank_order, last_lines
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ContainerId
from mohair.model.records import LogChunk

FIRST, SECOND = (ContainerId.parse(f"container_1_0001_01_00000{number}") for number in (1, 2))
FILES = {
    FIRST: {"instances": HEADING + b"w 10 0 0 0\nw 2 0 4 0\nw 3 0 4 5\n", "stdout": b"ten\nthree", "stderr": b"oops\n"},
    SECOND: {"instances": HEADING + b"w 2 1 0 0\nps 0 0 4 0\n", "stdout": b"two\nps\n"},
}


async def chunks_of(files, size=1 << 20, error=None):
    for container, named in files.items():
        for name, data in named.items():
            for offset in range(0, len(data), size):
                yield LogChunk(container, name, offset, data[offset : offset + size])
    if error:
        raise error


def printed(batches, shown=None):
    async def read():
        async for pieces in batches:
            shown.extend(headings.before(piece) + piece.data.decode() for piece in pieces)

    headings, shown = Headings(), [] if shown is None else shown
    asyncio.run(read())
    return "".join(shown)


@pytest.mark.parametrize("size", [len(HEADING), 1 << 20])
def test_instances_come_in_rank_order_each_try_under_its_heading(size):
    assert printed(in_rank_order(chunks_of(FILES, size), Selection())) == (
        f"==> ps rank 0, try 1, {SECOND}/stdout <==\nps\n"
        f"==> w rank 2, try 1, {FIRST}/stderr <==\noops\n"
        f"==> w rank 2, try 2, {SECOND}/stdout <==\ntwo\n"
        f"==> w rank 3, try 1, {FIRST}/stdout <==\nthree\n"
        f"==> w rank 10, try 1, {FIRST}/stdout <==\nten\n"
    )


@pytest.mark.parametrize("order", [in_rank_order, as_they_come])
@pytest.mark.parametrize(
    ("wanted", "lines"),
    [
        (Selection(rank=2), ["oops", "two"]),
        (Selection("stdout", rank=2), ["two"]),
        (Selection(role="ps"), ["ps"]),
        (Selection(role="ps", rank=2), []),
    ],
)
def test_one_rank_or_role_can_be_chosen(order, wanted, lines):
    assert printed(order(chunks_of(FILES), wanted)).splitlines()[1::2] == lines


def test_another_applications_files_are_as_they_were_even_one_named_like_the_index():
    files = {FIRST: {"instances": b"mine\n", "stdout": b"out\n", "launch_container.sh": b"secret"}}
    expected = f"==> {FIRST}/instances <==\nmine\n==> {FIRST}/stdout <==\nout\n"
    assert printed(in_rank_order(chunks_of(files), Selection())) == expected


def test_a_damaged_index_loses_no_output():
    index = HEADING + b"\xff junk\nw 1 0 2 0\nw " + b"9" * 30 + b" 0 3 0\nw 0 0 1 0\nw 5"
    shown = printed(in_rank_order(chunks_of({FIRST: {"instances": index, "stdout": b"a\nb\n"}}), Selection()))
    assert shown.splitlines()[1::2] == ["a", "b"]


def test_what_could_be_read_comes_before_the_error_about_the_rest():
    shown = []
    with pytest.raises(LogsMissingError):
        printed(in_rank_order(chunks_of(FILES, error=LogsMissingError("down")), Selection()), shown)
    assert len(shown) == 5


@settings(max_examples=60)
@given(st.lists(st.text("a\n", min_size=1, max_size=4), max_size=5), st.integers(0, 4))
def test_the_last_lines_are_those_of_tail_however_they_are_cut(parts, count):
    async def batches():
        for file in ("stdout", "stderr"):
            for number, part in enumerate(parts):
                yield [Piece(FIRST, file, len("".join(parts[:number])), part.encode())]

    async def read():
        return [piece async for pieces in last_lines(batches(), count) for piece in pieces]

    whole, pieces = "".join(parts).encode(), asyncio.run(read())
    assert b"".join(each.data for each in pieces) == 2 * b"".join(whole.splitlines(True)[::-1][:count][::-1])
    assert all(whole[each.offset :].startswith(each.data) for each in pieces)


def test_a_node_gives_no_output_before_the_part_of_the_index_that_describes_it(tmp_path):
    logs = LogFiles(tmp_path)
    logs.directory(FIRST).mkdir(parents=True, exist_ok=True)
    for name, data in FILES[FIRST].items():
        (logs.directory(FIRST) / name).write_bytes(data)
    assert [chunk.file for chunk in logs.read(FIRST, {}, 30)] == ["instances"]
    assert [chunk.file for chunk in logs.read(FIRST, {"instances": 30}, 100)] == ["instances", "stderr", "stdout"]
