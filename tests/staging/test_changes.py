"""A large folder is shipped again as its changes, and every instance still finds it exactly as it was submitted."""

import gzip
import os
import random
import shutil
import stat
import subprocess
import zlib
from pathlib import Path

import pytest

import mohair
from mohair.jobs.prepare import WORKDIR
from mohair.model.jobs import CHANGES, Program
from mohair.node.localizer.unpack import Unpacker
from mohair.runner import directory_inputs
from mohair.runner.directory import Directories, Left
from mohair.staging import changes, content
from mohair.staging.content import members_of
from mohair.storage.compression import gzip_pieces
from mohair.storage.tar import tar_pieces
from mohair.system.files import remove_tree
from tests.jobs.test_script import Container
from tests.runner.test_directory import batch
from tests.staging.test_trees import make
from tests.support import until

FILES = {"a": b"a", "d/b": b"b", "d/e/c": b"c", "d/link": "b", "f/g": b"g", "odd\n-*": b"o"}


def described(top):
    """Each path's mode, with its content or its target."""
    return {
        str(path.relative_to(top)): os.readlink(path)
        if path.is_symlink()
        else (stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes())
        for path in Path(top).rglob("*")
    }


def rewrite(path, data):
    """Change a file so that only its change time shows it."""
    before = path.stat()

    def written():
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path.stat().st_ctime_ns != before.st_ctime_ns

    until(written)


def edit(top, chance):
    path = chance.choice(sorted(top.rglob("*")) or [top / "new"])
    if path.is_file() and not path.is_symlink() and chance.random() < 0.4:
        return rewrite(path, chance.randbytes(1))
    if path.exists() and not path.is_symlink() and chance.random() < 0.3:
        return path.chmod(chance.choice([0o700, 0o750, 0o755]))
    if chance.random() < 0.4:
        path = path.with_name(chance.choice("axy"))
    directory_inputs.remove(str(path))
    made = chance.choice([{}, {path.name: b"n"}, {path.name: "nowhere"}, {f"{path.name}/x/y": b"y"}])
    return make(path.parent, made)


def localized(members, target):
    (tar := target.with_suffix(".tar")).write_bytes(b"".join(tar_pieces(members)))
    Unpacker(1 << 30)._untar(tar, target)
    return str(target)


def stamps_of(top):
    return {member.name: changes._stamp(member) for member in members_of(str(top))}


@pytest.mark.parametrize("name", [WORKDIR, pytest.param("in/folder", marks=pytest.mark.slow)])
def test_containers_that_pass_one_copy_on_each_find_their_own_jobs_files(name, tmp_path, monkeypatch):
    monkeypatch.setattr(directory_inputs, "_WORTH_A_SPARE_BYTES", 0)
    monkeypatch.setattr(directory_inputs, "has_room_for_spares", lambda path: True)
    top, chance = make(tmp_path / "project", FILES | {"kept": b""}), random.Random(name)
    stamps, copy = stamps_of(top), localized(members_of(str(top)), tmp_path / "copy")
    program = Program(argv=(), workdir=WORKDIR * (name == WORKDIR))
    first = described(top)
    for number in range(16):
        for _ in range(chance.randrange(3)):
            edit(top, chance)
        files = {name: copy}
        if number % 5 and (changed := changes._changes(stamps, members_of(str(top)))):
            files[name + CHANGES] = localized(changed, tmp_path / f"changes-{number}")
        expected = described(top) if number % 5 else None
        places = (str(tmp_path / f"{each}-{number}") for each in ("scratch", "kept"))
        directories = Directories(program, files, *places, spares=str(tmp_path / "spares"))
        for rank in range(2):
            work = Path(directories.enter(batch(), rank).work, "" if name == WORKDIR else name)
            assert described(work) == (first if expected is None else expected)
            if chance.random() < 0.5:
                assert directories.leave() == Left()
            else:
                edit(work, chance)
                directories.leave()
        directories.close()
        assert len(list(tmp_path.glob("spares/*/*"))) == 1


@pytest.mark.parametrize("name", [WORKDIR, pytest.param("in/fol*der", marks=pytest.mark.slow)])
def test_a_script_applies_the_changes_and_takes_none_for_a_result(name, tmp_path):
    top, container = make(tmp_path / "project", FILES), Container(tmp_path, shutil.which("bash"))
    (container.shipped / "in").mkdir()
    stamps = stamps_of(top)
    localized(members_of(str(top)), container.shipped / name)
    rewrite(top / "d/b", b"2")
    remove_tree(top / "f")
    (top / "odd\n-*").unlink()
    make(top, {"f": b"now a file", "new/deep/file": b"n"})
    Unpacker(1 << 30)._untar(
        make(tmp_path, {"c.tar": b"".join(tar_pieces(changes._changes(stamps, members_of(str(top)))))}) / "c.tar",
        container.shipped / (name + CHANGES),
    )
    inside, workdir = ("", WORKDIR) if name == WORKDIR else (name, "")
    script = f"diff -r {top} './{inside}' && touch made"
    assert container.run_job(script, files=container.files(name, name + CHANGES), workdir=workdir) == 0
    assert container.results() == ["made"]


def test_a_second_submission_sends_only_its_changes_and_misses_none(either_conf, tmp_path, monkeypatch):
    def run():
        (app := cluster.submit(mohair.Job(["sh", "-c", "cat a; ls"], workdir=top))).wait(timeout=100)
        return app

    def recording(self):
        packed.append(len(self._members))
        return pack(self)

    packed, pack = [], content.Content._packed
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(content.Content, "_packed", recording)
    monkeypatch.setattr(content, "_SETTLED_S", 0)
    monkeypatch.setattr(changes, "_WORTH_IT_BYTES", 0)
    top = make(tmp_path / "project", {"a": b"1 ", "gone": b"", "large": random.randbytes(2 << 20)})
    with mohair.connect(either_conf) as cluster:
        assert [run().logs("stdout").split() for _ in "12"] == [["1", "a", "gone", "large"]] * 2
        rewrite(top / "a", b"2 ")
        (top / "gone").unlink()
        app = run()
        assert app.logs("stdout").split() == ["2", "a", "large"]
        assert packed == [4, 3]
        rewrite(top / "large", bytes(2 << 20))
        (again := app.rerun()).wait(timeout=100)
        assert again.logs("stdout") == run().logs("stdout") == app.logs("stdout")
        assert packed == [4, 3, 3]


def test_a_file_that_had_only_just_changed_is_sent_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    members = members_of(str(make(tmp_path / "project", {"a": b"", "b": b""})))
    newest = max(members, key=lambda member: member.changed_ns)
    changes._save(memo := tmp_path / "memo", mohair.client.LocalFile("/a", 0), members, newest.changed_ns)
    assert f"tree/{newest.name}" in [
        member.name for member in changes._changes(changes._recalled(memo).stamps, members)
    ]
    memo.write_text("[1]")
    assert changes._recalled(memo) is None


@pytest.mark.parametrize(
    "pieces", [[], [b"", b"a"], [bytes(700_000)] * 3, pytest.param([bytes(1 << 20)] * 40, marks=pytest.mark.slow)]
)
def test_what_is_compressed_in_blocks_is_one_member_of_gzip(pieces):
    packed, inflater = b"".join(gzip_pieces(pieces)), zlib.decompressobj(31)
    assert inflater.decompress(packed) == gzip.decompress(packed) == b"".join(pieces)
    assert subprocess.run(["gzip", "-t"], input=packed, check=False).returncode == 0
