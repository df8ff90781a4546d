import io
import json
import os
import subprocess
import sys
import tarfile
import venv
import zipapp
from contextlib import closing
from pathlib import Path

import pytest

from mohair import InputError
from mohair.jobs.editables import add_site
from mohair.jobs.env_archive import source_of
from mohair.staging.content import Content
from mohair.storage.tar import tar_pieces
from mohair.storage.trees import Tree
from tests.staging.test_trees import make
from tests.support import until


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


def editable(package, files):
    """Return the files of an editable install, with its record."""
    origin = json.dumps({"url": "file:///somewhere", "dir_info": {"editable": True}})
    record = {"direct_url.json": origin, "RECORD": "".join(f"{name},,\n" for name in files)}
    return files | {f"{package}-1.dist-info/{name}": text for name, text in record.items()}


def make_site(path, files):
    return make(path, {name: text.encode() for name, text in files.items()})


def test_every_kind_of_editable_install_imports_from_the_copy(tmp_path):
    modules = ["src/acme/tools/__init__", "top/acme/deep/old", "flat/__init__", "one", "lib/__init__", "hat/__init__"]
    modules += ["stand_in", "sub/part", "relative/near"]
    source = make(tmp_path / "it's here", {f"{name}.py": b"" for name in modules})
    make(source, dict.fromkeys(["top/setup.py", "top/old.egg-info/PKG-INFO", "top/data/big", "flat/.git/HEAD"], b""))
    make(source, {"flat/table": "../top/data/big"})
    mapping = {"flat": f"{source}/flat", "one": f"{source}/one", "a.b": f"{source}/lib"}
    redirector = "from editables.redirector import RedirectingFinder as F\nF.install()\n"
    stubs = {"stand_in.py": f"import sys\nimport_from_path(__name__, {f'{source}/stand_in.py'!r})\n"}
    stubs["outer/inner/__init__.py"] = f"__path__ = [{f'{source}/sub'!r}]"
    files = editable("stubs", stubs) | {
        "ns.pth": f"# a comment\r\n{source}/src\r\n../it's here/relative\r\n/not/here",
        "easy-install.pth": f"{source}/top",
        "old.egg-link": f"{source}/top\n.",
        "__editable__.flat-1.pth": "import __editable___flat_1_finder; __editable___flat_1_finder.install()",
        "__editable___flat_1_finder.py": f"MAPPING: dict[str, str] = {mapping!r}",
        "_hat.pth": "import _editable_impl_hat",
        "_editable_impl_hat.py": f"{redirector}F.map_module('hat', {f'{source}/hat/__init__.py'!r})",
        "harmless.pth": "import os; os.environ.get('A')",
    }
    add_site(tree := Tree(), make_site(tmp_path / "site", files), "site")
    members = tree.members()
    (copy := tmp_path / "copy").mkdir()
    subprocess.run(["tar", "xf", "-"], input=b"".join(tar_pieces(members)), cwd=copy, check=True)
    source.rename(tmp_path / "gone")
    imports = "acme.tools, acme.deep.old, flat, one, a.b, hat, stand_in, outer.inner.part, near"
    program = f"import site; site.addsitedir('site'); import {imports}"
    assert subprocess.run([sys.executable, "-IS", "-c", program], cwd=copy, capture_output=True).stderr == b""
    names = {Path(member.name).name for member in members if not member.link}
    assert names & {"PKG-INFO", "table", "big", "HEAD", "old.egg-link"} == {"PKG-INFO", "table"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (editable("mes", {"mes-editable.pth": "import _loader; _loader.init()"}), "the editable package mes"),
        (editable("odd", {"odd.py": f"exec(open({__file__!r}).read())"}), "the editable package odd"),
        ({"own.pth": f"import sys; sys.path.append({str(Path(__file__).parent)!r})"}, "own.pth: it runs code"),
    ],
)
def test_an_install_that_would_reach_outside_the_copy_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        add_site(Tree(), make_site(tmp_path, files), "site")


@pytest.mark.slow
def test_a_packed_environment_runs_elsewhere_and_any_change_to_it_shows(mohair, tmp_path, monkeypatch):
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    venv.create(prefix := tmp_path / "a venv", symlinks=True)
    (site,) = prefix.glob("lib/*/site-packages")
    (source := tmp_path / "source").mkdir()
    (source / "editable.py").write_text("WORD = 'edited'")
    (site / "editable.pth").write_text(f"{source}\n")
    trampoline = f"#!/bin/sh\n'''exec' '{prefix}/bin/python' \"$0\" \"$@\"\n' '''\n"
    (prefix / "bin/python-tool").write_text(f"{trampoline}import editable, ssl, sys; print(editable.WORD, sys.prefix)")
    notes, first = [], source_of(prefix, print).members
    assert source_of(prefix, print).members == first
    before = (source / "editable.py").stat()
    until(lambda: (tmp_path / "clock").touch() or (tmp_path / "clock").stat().st_ctime_ns > before.st_ctime_ns)
    (source / "editable.py").write_text("WORD = 'change'")
    os.utime(source / "editable.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    shipped = source_of(prefix, notes.append)
    assert shipped.members != first
    with closing(Content(shipped.path, shipped.kind, shipped.packing, lambda: None)) as content:
        content.identify()
        (second := tmp_path / content.name).write_bytes(b"".join(content.chunks(lambda *_: None)))
    assert notes == [f"packing {prefix}"]
    subprocess.run(["rm", "-r", prefix, source], check=True)
    word, where = mohair("run", "--python", second, "python-tool").stdout.split()
    assert word == "change"
    assert not Path(where).is_relative_to(sys.base_prefix)
