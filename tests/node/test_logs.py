import errno
import os

import pytest

from mohair.logs.files import LogFiles
from mohair.model.errors import LogsMissingError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.settings import RetentionSettings
from mohair.system.files import remove_tree
from tests.log_files import make_log_directory


def write(logs, number, **files):
    container = ContainerId(AttemptId(ApplicationId(1, number), 1), 1)
    directory = logs.directory(container)
    make_log_directory(logs, container)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    for path in (*directory.iterdir(), *directory.parent.iterdir(), directory.parent):
        os.utime(path, (number, number))
    return container


def test_reading_goes_by_offset_and_a_long_file_starves_no_other(tmp_path):
    logs = LogFiles(tmp_path)
    container = write(logs, 1, long=b"x" * 100, short=b"abc", cut=b"new")
    (logs.directory(container) / "link").symlink_to("/etc/passwd")
    chunks = logs.read(container, {"short": 1, "cut": 50}, budget_bytes=10)
    assert [(c.file, c.offset, c.data) for c in chunks] == [
        ("short", 1, b"bc"),
        ("cut", 0, b"new"),
        ("long", 0, b"x" * 5),
    ]


def test_pruning_takes_the_old_and_the_excess_but_never_what_is_in_use(tmp_path):
    logs = LogFiles(tmp_path)
    (tmp_path / "application_0_not ours").mkdir()
    os.utime(tmp_path / "application_0_not ours", (1, 1))
    for number in range(1, 6):
        write(logs, number, stdout=bytes(400_000 if number > 2 else 1))
    logs.prune(RetentionSettings(log_age_ms=7500, log_mib=1), now_ms=10_000, in_use={"application_1_0001"})
    assert sorted(path.name[-4:] for path in tmp_path.iterdir()) == ["0001", "0004", "0005", "ours"]


def test_pruning_waits_for_a_reader_that_is_behind(tmp_path):
    logs = LogFiles(tmp_path)
    behind, caught_up = write(logs, 1, stdout=b"abc"), write(logs, 2, stdout=b"a")
    for container in behind, caught_up:
        logs.read(container, {}, budget_bytes=2)
    for left in [str(behind.application)], []:
        logs.prune(RetentionSettings(log_age_ms=0), now_ms=10_000, in_use=())
        assert os.listdir(tmp_path) == left


def test_output_that_is_gone_or_unreadable_is_an_error_and_not_its_end(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    logs, read_so_far = LogFiles(tmp_path), {"instances": 1, "stdout": 1}
    container = write(logs, 1, instances=b"x", stdout=b"abc")
    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", fail)
        with pytest.raises(LogsMissingError, match="Input/output error"):
            logs.read(container, {}, 10)
    (logs.directory(container) / "stdout").unlink()
    for _ in range(2):
        with pytest.raises(LogsMissingError, match="have been removed"):
            logs.read(container, read_so_far, 10)
        remove_tree(logs.directory(container))
    assert logs.read(container, {}, 10) == []
