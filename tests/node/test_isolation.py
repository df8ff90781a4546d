"""The kernel's cgroups, and containers that run as their submitters."""

import os
import pwd
import shutil
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import pytest

from mohair.client import FileKind, Resource, YarnError, local_file
from mohair.logs.files import LogFiles
from mohair.system import cgroup_tree, host
from mohair.system.accounts import can_act_as_others
from tests.node.rig import Node
from tests.node.test_restart import shuffle_status
from tests.node.test_shuffle import TOKEN
from tests.support import is_alive, pid_in, until

ANN, BOB = "daemon", "bin"  # Every Linux has them.


@pytest.mark.slow
def test_the_kernel_holds_a_container_to_its_size(own_node, tmp_path):
    node = own_node({"yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage": True})
    if node.manager.registrations[0].isolation != "cgroups v1":
        pytest.skip("needs version 1 of cgroups, and the right to make them")
    app = node.application()
    escape = f"(ulimit -S -x unlimited; setsid -f sh -c 'echo $$ >{tmp_path}/escaped; exec sleep 300')"
    container, pid = app.hold(app.grant(Resource(300, 2)), before=escape)
    escaped = pid_in(tmp_path / "escaped")
    groups = {
        kind: path
        for _, kinds, path in (line.split(":") for line in Path(f"/proc/{pid}/cgroup").read_text().split())
        for kind in kinds.split(",")
    }
    assert groups["memory"].endswith(str(container.id))
    memory = Path(cgroup_tree.claim().memory, Path(groups["memory"]).name)
    assert int((memory / "memory.limit_in_bytes").read_text()) == 300 << 20
    if (cpu := Path(f"/sys/fs/cgroup/cpu{groups['cpu']}")).name == memory.name and cpu.exists():
        assert int((cpu / "cpu.shares").read_text()) == 2048
        assert int((cpu / "cpu.cfs_quota_us").read_text()) == 100_000 * host.cores() * 2 // 8
    app.release(container)
    assert app.end(container).exit_status == 7
    assert not is_alive(escaped)
    until(lambda: not memory.exists())


@pytest.fixture
def open_directory():
    if not can_act_as_others():
        pytest.skip("needs root, on Linux")
    directory = Path(tempfile.mkdtemp(prefix="mohair-users-", dir="/tmp"))
    directory.chmod(0o1777)
    yield directory
    shutil.rmtree(directory)


def as_submitters(directory):
    return {
        "mohair.node.run-as-submitter": True,
        "mohair.node.allowed-system-users": f"{ANN},{BOB}",
        "yarn.nodemanager.local-dirs": directory / "local",
        "yarn.nodemanager.log-dirs": directory / "logs",
    }


@pytest.mark.parametrize("isolation", [pytest.param("auto", marks=pytest.mark.long), "polling"])
@pytest.mark.slow
def test_users_are_kept_apart_and_cannot_borrow_roots_rights(open_directory, own_node, isolation):
    base = open_directory
    node = own_node(as_submitters(base) | {"mohair.node.isolation": isolation}, base)
    ann, bob, logs = node.application(ANN), node.application(BOB), LogFiles(base / "logs")
    for user, why in (
        ("root", "is a system account"),
        ("nobody", "is a system account"),
        ("no such user", "not found"),
    ):
        with pytest.raises(YarnError, match=why):
            node.application(user).start("true")

    with zipfile.ZipFile(base / "anns.zip", "w") as archive:
        archive.writestr("data", "hers")
    os.chown(base / "anns.zip", pwd.getpwnam(ANN).pw_uid, -1)
    (base / "anns.zip").chmod(0o600)
    places = "$PWD/own $HADOOP_TOKEN_FILE_LOCATION $LOG_DIRS/prelaunch.out $(readlink -f zip)/data /proc/$$/environ"
    before = f"id -un >own; cat {places} $HADOOP_CONF_DIR/yarn-site.xml >/dev/null || exit; "
    before += f"echo {places} >{base}/places; chmod 644 {base}/places"
    hers, pid = ann.hold(
        before=before, then="cat own zip/data; false", files={"zip": local_file(base / "anns.zip", FileKind.ARCHIVE)}
    )
    node.kill()
    node.start()
    attempts = f"for p in $(cat {base}/places); do cat $p && exit 0; done; kill {pid} || exit 5"
    (base / "attempts").write_text(attempts)
    assert bob.run(f". {base}/attempts").exit_status == 5

    (roots := base / "roots").mkdir(0o700)
    entries = struct.pack(">3q", 0, 6, 6)
    (roots / "file.out").write_text("secret")
    (roots / "file.out.index").write_bytes(entries + zlib.crc32(entries).to_bytes(8))
    (base / "link").symlink_to(roots / "file.out")
    for source in (
        roots / "file.out",
        base / "link",
        base / "anns.zip",
        f"/proc/{pid}/cwd/own",
        f"/proc/{node.process.pid}/environ",
    ):
        status = bob.run("true", files={"taken": local_file(source)})
        assert (status.exit_status, "Cannot localize" in status.diagnostics) == (-1000, True), source

    # Links where root will next write, read and remove.
    following = str(bob.grant().id)[:-6] + f"{bob.grant().id.number + 2:06d}"
    links = f"mkdir $LOCAL_DIRS/output; ln -s {roots} $LOCAL_DIRS/output/m_0; "
    links += f"ln -s {roots} $LOCAL_DIRS/{following}; ln -s {roots}/file.out $LOG_DIRS/stderr; "
    links += f"cd ..; rm -r $CONTAINER_ID; ln -s {roots} $CONTAINER_ID; false"
    status = bob.run(links, service_data={"mapreduce_shuffle": TOKEN})
    assert (status.exit_status, "secret" in status.diagnostics) == (1, False)
    assert bob.run("true").exit_status == -1000
    os.link(roots / "file.out", logs.directory(status.id) / "stdout")
    assert logs.read(status.id, {}, 100) == []
    assert logs.read_file(status.id, "stdout", 0, 100) == b""
    assert shuffle_status(bob) == 500
    node.manager.command(ended_applications=(bob.id,))
    until(lambda: not list(base.glob(f"local/*/0/usercache/{BOB}/appcache/*")))
    assert sorted((path.name, path.stat().st_uid) for path in roots.iterdir()) == [
        ("file.out", 0),
        ("file.out.index", 0),
    ]

    ann.release(hers)
    assert ann.end(hers).diagnostics.endswith(f"{ANN}\nhers")
    leaver = f"setsid -f sh -c 'echo $$ >{base}/left; exec sleep 300'; until [ -s {base}/left ]; do sleep 0.01; done"
    (base / "leaver").write_text(leaver)
    assert ann.run(f". {base}/leaver").exit_status == 0
    assert not is_alive(pid_in(base / "left"))


def test_directories_that_others_can_change_are_refused(open_directory):
    (open_directory / "local").mkdir()
    os.chown(open_directory / "local", pwd.getpwnam(ANN).pw_uid, -1)
    node = Node(open_directory, as_submitters(open_directory))
    assert "set yarn.nodemanager.local-dirs to a directory that is not" in node.command(*node.arguments, code=2).stderr
    node.close()
