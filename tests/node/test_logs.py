import os

from mohair.logs.files import LogFiles
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.settings import RetentionSettings


def write(logs, number, **files):
    container = ContainerId(AttemptId(ApplicationId(1, number), 1), 1)
    directory = logs.directory(container)
    logs.make_directory(container)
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
