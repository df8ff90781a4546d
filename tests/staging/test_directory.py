"""Copies in a staging directory: when they are made, and when they go."""

import asyncio
import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from mohair import InputError
from mohair.config.storage import Location, StagingSettings
from mohair.model.errors import ApplicationNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.model.requests import FileKind
from mohair.staging import content as contents
from mohair.staging.cache import DAY_S
from mohair.staging.content import Content, Packing
from mohair.staging.directory import add_to_cache, affordable_s, sweep
from mohair.storage.base import Mounted

LIVE, ENDED, UNKNOWN = (ApplicationId(1, number) for number in (1, 2, 3))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    return Location("file", "", str(tmp_path / "root"))


def add(root, application, path, meanwhile=lambda: None):
    with closing(Content(str(path), FileKind.FILE, Packing(), lambda: None)) as content:
        content.identify()
        meanwhile()
        return Path(add_to_cache(Mounted(), root, application, content, lambda *_: None).path)


def swept(root, **options):
    async def state_of(application):
        if application == UNKNOWN:
            raise ApplicationNotFoundError("unknown")
        return ApplicationState.ACCEPTED if application == LIVE else ApplicationState.FINISHED

    asyncio.run(sweep(Mounted(), root, state_of, 60, 0, **options))


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_an_unchanged_folder_is_not_even_packed_again_and_any_change_is_seen(root, tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_SETTLED_S", -1)
    monkeypatch.setattr(contents, "_WORTH_REMEMBERING_BYTES", 0)
    (project := tmp_path / "project").mkdir()
    (file := project / "f").write_text("one")
    first, before = add(root, LIVE, project), file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(Content, "_packed", pytest.fail)
        assert add(root, ENDED, project) == first
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (b"two" in add(root, LIVE, project).read_bytes(), b"one" in first.read_bytes()) == (True, True)


def test_a_file_that_changes_while_it_is_copied_is_refused_and_leaves_nothing(root, tmp_path):
    (file := tmp_path / "f").write_text("one")
    with pytest.raises(InputError, match="it changed while"):
        add(root, LIVE, file, lambda: file.write_text("two"))
    assert not [path for path in Path(root.path).rglob("*") if path.is_file()]


def test_a_copy_goes_some_time_after_the_last_job_that_needs_it(root, tmp_path):
    copies = []
    for application in (LIVE, ENDED, UNKNOWN):
        (tmp_path / "f").write_text(str(application))
        copies.append(add(root, application, tmp_path / "f"))
        age(copies[-1].parent, 100)
    swept(root)
    assert [copy.exists() for copy in copies] == [True, True, True]
    for path in Path(root.path).glob("*/*"), Path(root.path).glob("*"):
        for each in path:
            age(each, 2 * DAY_S)
    swept(root)
    assert [copy.exists() for copy in copies] == [True, False, True]
    age(copies[2].parent, 100)
    swept(root)
    assert os.listdir(f"{root.path}/cache") == [copies[0].parent.name]


def test_unused_copies_on_ones_own_disk_last_their_days_unless_they_pass_the_limit(root, tmp_path):
    for hours in (1, 2, 3):
        (tmp_path / "f").write_bytes(bytes([hours]) * 400_000)
        age(add(root, ENDED, tmp_path / "f").parent, hours * 3600)
    assert affordable_s(root, StagingSettings(limit_mib=2)) == 7 * DAY_S
    assert affordable_s(root, StagingSettings(limit_mib=1)) // 3600 == 3


def test_results_are_spared_for_28_days_and_while_their_job_runs(root):
    ages = {LIVE: 99, ENDED: 27, UNKNOWN: 27.5, ApplicationId(1, 4): 29}
    for application, days in ages.items():
        (folder := Path(root.path, "results", str(application))).mkdir(parents=True)
        age(folder, days * DAY_S)
    swept(root, results_s=28 * DAY_S)
    assert sorted(os.listdir(f"{root.path}/results")) == [str(LIVE), str(ENDED), str(UNKNOWN)]
