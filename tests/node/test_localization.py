import asyncio
import io
import os
import tarfile
import zipfile

import pytest
from msgspec.structs import replace

from mohair.client import FileKind, InputError, Visibility, local_file
from mohair.model.ids import ApplicationId
from mohair.node.localizer.cache import FileCache
from mohair.node.localizer.downloads import Requester
from mohair.node.localizer.unpack import Unpacker

APP, OTHER_APP = ApplicationId(1, 1), ApplicationId(1, 2)


def make_tar(path, *entries):
    """Each entry is a name, then bytes, or a kind of link and its target."""
    with tarfile.open(path, "w:gz") as archive:
        for name, *what in entries:
            info = tarfile.TarInfo(name)
            if len(what) == 2:
                info.type, info.linkname = what[0], str(what[1])
                archive.addfile(info)
            else:
                info.size = len(what[0])
                archive.addfile(info, io.BytesIO(what[0]))
    return path


def make_zip(path, **entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


def test_every_kind_of_file_arrives_under_its_name(master, tmp_path):
    (tmp_path / "dir" / "sub").mkdir(parents=True)
    (tmp_path / "dir" / "sub" / "deep").write_text("deep\n")
    (tmp_path / "dir" / "entry").write_text("entry\n")
    zipped = make_zip(tmp_path / "a.ZIP", run="#!/bin/sh\necho ran\n")
    tarred = make_tar(
        tmp_path / "a.tgz", ("./d/f", b"tar\n"), ("sh", tarfile.SYMTYPE, "/bin/sh"), ("h", tarfile.LNKTYPE, "d/f")
    )
    jar = make_zip(tmp_path / "job.jar", **{"lib/x": "lib\n", "Main.class": ""})
    files = {
        "with space/dir": local_file(tmp_path / "dir"),
        "libjars/*": local_file(tmp_path / "dir"),
        "packed.zip": local_file(zipped),
        "zip": local_file(zipped, FileKind.ARCHIVE),
        "tar": local_file(tarred, FileKind.ARCHIVE),
        "jar": replace(local_file(jar, FileKind.PATTERN), pattern="(?:classes/|lib/).*"),
    }
    command = "cat 'with space/dir/sub/deep' entry tar/h jar/lib/x; zip/run; test -f packed.zip && tar/sh -c 'ls jar/'"
    assert master.run(f"({command}) >{tmp_path}/out", files=files).exit_status == 0
    assert (tmp_path / "out").read_text().split() == ["deep", "entry", "tar", "lib", "ran", "job.jar", "lib"]


def test_a_named_file_takes_the_place_of_a_wildcards_entry(master, tmp_path):
    (tmp_path / "libs").mkdir()
    names = [f"{number}.jar" for number in range(8)]  # Files arrive in no set order.
    files = {name: local_file(make_zip(tmp_path / "libs" / name, inside=""), FileKind.ARCHIVE) for name in names}
    files["libs/*"] = local_file(tmp_path / "libs")
    assert master.run(" && ".join(f"test -e {name}/inside" for name in names), files=files).exit_status == 0


def test_a_file_that_cannot_be_had_fails_its_container_and_says_which(master, tmp_path):
    (tmp_path / "bad.zip").write_text("not a zip")
    good = local_file(tmp_path / "bad.zip")
    for name, file, cause in [
        ("f", replace(good, path="/no/such/file"), "/no/such/file: No such file"),
        ("f", replace(good, modified_ms=good.modified_ms + 1), "bad.zip: it changed"),
        ("f", replace(good, kind=FileKind.ARCHIVE), "bad.zip: it cannot be unpacked"),
        ("f", replace(good, scheme="s3a"), "only URLs of these kinds"),
        ("../f", good, "leads outside"),
    ]:
        status = master.run("true", files={name: file})
        assert status.exit_status == -1000
        assert cause in status.diagnostics


@pytest.mark.parametrize(
    "entries",
    [
        lambda outside: [("../outside/victim", b"x")],
        lambda outside: [(f"{outside}/victim", b"x")],
        lambda outside: [("link", tarfile.SYMTYPE, outside), ("link/victim", b"x")],
        lambda outside: [("alias", tarfile.LNKTYPE, outside / "victim"), ("alias", b"x")],
        lambda outside: [("link", tarfile.SYMTYPE, outside), ("alias", tarfile.LNKTYPE, "link/victim")],
    ],
)
def test_an_archive_cannot_reach_outside_its_target(tmp_path, entries):
    (outside := tmp_path / "outside").mkdir()
    (outside / "victim").write_text("safe")
    archive = local_file(make_tar(tmp_path / "a.tgz", *entries(outside)), FileKind.ARCHIVE)
    with pytest.raises(InputError, match="leads"):
        Unpacker(1 << 20).fetch(archive, tmp_path / "target")
    assert (outside / "victim").read_text() == "safe"


def test_a_file_replaces_a_link_of_its_name_and_does_not_follow_it(tmp_path):
    (tmp_path / "victim").write_text("safe")
    archive = make_tar(tmp_path / "a.tgz", ("name", tarfile.SYMTYPE, tmp_path / "victim"), ("name", b"new"))
    Unpacker(1 << 20).fetch(local_file(archive, FileKind.ARCHIVE), tmp_path / "target")
    assert [(tmp_path / name).read_text() for name in ("victim", "target/name")] == ["safe", "new"]


def test_an_archive_that_swells_past_the_limit_is_stopped(tmp_path):
    archive = local_file(make_zip(tmp_path / "a.zip", big=bytes(9 << 20)), FileKind.ARCHIVE)
    with pytest.raises(InputError, match="more than 2 MiB"):
        Unpacker(2 << 20).fetch(archive, tmp_path / "target")


def test_the_cache_shares_by_visibility_and_keeps_to_its_size(tmp_path):
    def source(name, visibility):
        (tmp_path / name).write_bytes(os.urandom(400_000))
        return local_file(tmp_path / name, visibility=visibility)

    async def use(cache, file, application):
        async with cache.use(file, application, Requester("ann")) as path:
            return path

    async def scenario():
        cache = FileCache(tmp_path / "cache", size_mib=1)
        shared, own = source("shared", Visibility.PRIVATE), source("own", Visibility.APPLICATION)
        async with cache.use(shared, APP, Requester("ann")) as held:
            assert await asyncio.gather(use(cache, shared, APP), use(cache, shared, OTHER_APP)) == [held, held]
            older, newer = await use(cache, own, APP), await use(cache, own, OTHER_APP)
            await cache.close()
            return [path.exists() for path in (held, older, newer)]

    assert asyncio.run(scenario()) == [True, False, True]
