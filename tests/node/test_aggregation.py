"""Nodes aggregate logs into Hadoop's files. tests/interop/test_tools.py has Hadoop read them."""

import os
import pwd
import signal
import stat
from collections import Counter
from pathlib import Path

import pytest

from mohair.config import storage
from mohair.config.properties import Properties
from mohair.logs.files import LogFiles
from mohair.logs.hadoop import formats, tfile
from mohair.model.errors import FileSystemError
from mohair.model.ids import Address, ContainerId
from mohair.model.settings import RetentionSettings
from mohair.node.aggregation import pending, upload
from mohair.node.aggregation.aggregator import LogAggregator
from mohair.system.accounts import account_of
from tests.log_files import make_log_directory
from tests.support import until

CONTAINER = ContainerId.parse("container_1_0001_01_000001")
APPLICATION = CONTAINER.application
PENDING = pending.Pending(APPLICATION, "ann", Address("host", 7), 0)


def decoded(data, application=APPLICATION):
    files = formats.files(lambda at, length: data[at : at + length], len(data), application)
    return {(file.container, file.name): b"".join(file.pieces) for file in files}


def upload_to(root, logs):
    make_log_directory(files := LogFiles(logs), CONTAINER)
    (files.directory(CONTAINER) / "stdout").write_text("said")
    (files.directory(CONTAINER) / "link").symlink_to("/etc/passwd")
    target = storage.LogTarget(storage.Location("file", "", str(root)), "logs-tfile")
    return upload.Upload(target, PENDING, [CONTAINER], [str(logs)])


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_reads_back_as_it_was_written(compress):
    other = ContainerId(CONTAINER.attempt, 2)
    contents = {(CONTAINER, "empty"): b"", (CONTAINER, "é🐐"): os.urandom(1 << 20) + b"more", (other, "x"): b"y"}
    files = (formats.AggregatedFile(*key, len(data), [data[:9], data[9:]]) for key, data in contents.items())
    data = b"".join(tfile.pieces("ann", files, compress))
    assert decoded(data) == contents
    chunks = formats.chunks(lambda at, length: data[at : at + length], len(data), APPLICATION, Counter())
    assert [chunk.offset for chunk in chunks] == [0, 1 << 20, 0]


def test_a_mounted_file_has_hadoops_path_and_modes_and_its_users_account(tmp_path):
    owner = account_of("nobody") if os.geteuid() == 0 else None
    upload.to_mounted(upload_to(root := tmp_path / "new/remote", tmp_path / "logs"), owner)
    path = root / "ann/bucket-logs-tfile/0001" / str(APPLICATION) / "host_7"
    assert decoded(path.read_bytes()) == {(CONTAINER, "stdout"): b"said"}
    made = [path, *path.parents[:4]]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (*made, root)] == [0o640, *[0o770] * 4, 0o1777]
    assert stat.S_IMODE(root.parent.stat().st_mode) == 0o755
    assert {each.owner() for each in made} == {"nobody" if owner else pwd.getpwuid(os.geteuid()).pw_name}
    assert {each.stat().st_gid for each in made} == {root.stat().st_gid}


def test_no_link_beneath_the_root_is_followed(tmp_path):
    (root := tmp_path / "remote").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (root / "ann").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileSystemError, match="cannot write in"):
        upload.to_mounted(upload_to(root, tmp_path / "logs"), None)
    assert not list((tmp_path / "elsewhere").iterdir())


def test_what_is_pending_is_read_past_a_line_that_was_cut_short(tmp_path):
    frozen = b'{"application":[1,1],"user":"ann","node":["host",7],"index":0,"version":1}\n{"tokens":"eA=="}\n{"cont'
    (path := tmp_path / PENDING.name).write_bytes(frozen)
    pending.append(tmp_path, PENDING, pending.Fact(container=CONTAINER))
    assert pending.read(path) == pending.Facts(PENDING, {CONTAINER}, b"x")


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({storage.REMOTE_LOGS: "s3a://bucket/logs"}, "cannot write to s3a://bucket/logs"),
        ({"yarn.log-aggregation.file-formats": "IFile"}, "lacks TFile"),
    ],
)
def test_a_place_or_format_that_nodes_cannot_write_is_named(setting, advice):
    (properties := Properties()).update({"yarn.log-aggregation-enable": "true"} | setting, "the test")
    assert storage.log_target(properties) is None
    assert advice in properties.warnings[0]


def test_a_local_clusters_copy_goes_with_its_logs(tmp_path):
    logs = LogFiles(tmp_path / "logs")
    aggregator = LogAggregator(PENDING.node, 0, tmp_path / "pending", logs, tmp_path / "conf", False, print)
    aggregator.target = storage.log_copies(tmp_path / "conf")
    upload.to_mounted(upload_to(aggregator.target.root.path, tmp_path / "logs"), None)
    aggregator.prune_copies()
    assert (copy := Path(aggregator.target.directory(APPLICATION, "ann").path)).exists()
    logs.prune(RetentionSettings(log_age_ms=0), 1 << 60, ())
    aggregator.prune_copies()
    assert not copy.exists()


def test_logs_are_kept_through_failures_and_restarts_until_they_are_aggregated(own_node, tmp_path):
    (root := tmp_path / "remote").touch()  # It is in the way.
    settings = {
        "yarn.log-aggregation-enable": True,
        storage.REMOTE_LOGS: root,
        "yarn.nodemanager.log.retain-seconds": 0,
    }
    node = own_node(settings, prelude="import mohair.node.host as host; host._FIRST_PRUNE_S = 0")
    application, job, going_on = node.application(), node.job("echo of a job"), node.application("bob")
    master = application.run("echo of a master").id
    other = going_on.run("echo so far").id
    start = job.send(job.first())
    job.end(start)
    node.manager.command(acknowledged=(start.batch.container,), ended_applications=(application.id,))
    until(lambda: "are not aggregated" in node.log)

    node.kill()
    assert job.id in node.start().applications  # Though the node has no container of it.
    node.manager.command(ended_applications=(job.id,))
    until(lambda: f"{job.id} are not aggregated" in node.log)
    root.unlink()
    assert node.kill(signal.SIGINT) == 0

    def aggregated(user, of):
        return decoded(
            (root / f"{user}/bucket-logs-tfile/{of.number:04d}/{of}/127.0.0.1_{node.id.port}").read_bytes(), of
        )

    assert aggregated("ann", application.id)[master, "prelaunch.out"] == b"of a master\n"
    assert aggregated("bob", going_on.id)[other, "prelaunch.out"] == b"so far\n"
    of_job = aggregated("ann", job.id)
    assert (next(iter(of_job))[1], of_job[start.batch.container, "stdout"]) == ("instances", b"of a job\n")
    assert [path.name.partition(".")[0] for path in (tmp_path / "home/node/pending-logs").iterdir()] == [
        str(going_on.id)
    ]
