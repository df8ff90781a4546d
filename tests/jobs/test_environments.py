import io
import subprocess
import sys
import tarfile
import venv
import zipapp
from pathlib import Path

import pytest

from mohair.jobs.env_archive import packed


def archive(path, **members):
    """Each member is a file's bytes or a link's target."""
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size, member.mode = len(content), 0o755
                tar.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"bin/python": "python3", "bin/python3": "/no/such/python"}, "leads to /no/such/python"),
        ({"./bin/python": "../../outside"}, "is a dangling link"),
        ({"bin/python": "python"}, "is a dangling link"),
        ({"venv/bin/python": b""}, "has no bin/python at its top"),
    ],
)
def test_an_archive_without_a_working_interpreter_is_refused(mohair, tmp_path, members, message):
    archive(tmp_path / "env.tar.gz", **members)
    assert message in mohair("run", "--python", "env.tar.gz", "python", code=2).stderr


def test_an_archives_interpreter_comes_first(mohair, tmp_path):
    archive(tmp_path / "env.tar.gz", **{"bin/python": "real", "bin/real": b"#!/bin/sh\necho packed $1"})
    assert mohair("run", "--python", "env.tar.gz", "python", "-V").stdout == "packed -V\n"


def test_a_pex_stands_in_for_python(mohair, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text("import os, sys; print(os.environ['PEX_INTERPRETER'], sys.argv[1:])")
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pex")
    assert mohair("run", "--python", "app.pex", "python3", "a b").stdout == "1 ['a b']\n"


@pytest.mark.slow
def test_a_packed_environment_runs_elsewhere_and_is_packed_again_only_when_it_changes(mohair, tmp_path, monkeypatch):
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    (site,) = prefix.glob("lib/*/site-packages")
    (source := tmp_path / "source").mkdir()
    (source / "editable.py").write_text("WORD = 'edited'")
    (site / "editable.pth").write_text(f"{source}\n")
    (prefix / "bin" / "tool").write_text(
        f"#!{prefix}/bin/python\nimport editable, ssl, sys; print(editable.WORD, sys.prefix)"
    )
    notes = []
    first = packed(prefix, notes.append)
    assert (packed(prefix, notes.append), len(notes)) == (first, 1)
    (source / "editable.py").write_text("WORD = 'edited-again'")
    second = packed(prefix, notes.append)
    assert not first.exists()
    subprocess.run(["rm", "-r", prefix, source], check=True)
    word, where = mohair("run", "--python", second, "tool").stdout.split()
    assert word == "edited-again"
    assert not Path(where).is_relative_to(sys.base_prefix)
