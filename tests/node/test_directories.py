"""Several local and log directories, the operator's variables, and delayed deletion."""

import os
from pathlib import Path

import pytest

from mohair.config.properties import Properties
from mohair.config.yarn_site import read_cluster
from mohair.logs.files import LogFiles
from mohair.model.errors import InputError
from mohair.model.ids import ContainerId
from mohair.node.deletion import Deletion
from tests.support import until

NM = "yarn.nodemanager."


def settings_of(values):
    (properties := Properties()).update({NM + key: value for key, value in values.items()}, "the test")
    return read_cluster(properties, 1)


def test_directories_are_paths_or_file_urls():
    given = "/a, file:/b,\n file:///c%20d/,FILE://localhost/e,/a"
    assert settings_of({"local-dirs": given}).local_dirs == tuple(map(Path, ("/a", "/b", "/c d", "/e")))
    for wrong in ("/a,b", "file://host/a", "hdfs:///a", "file:a"):
        with pytest.raises(InputError, match=r"log-dirs is .* not an absolute path"):
            settings_of({"log-dirs": wrong})


def test_what_is_no_variable_is_named_and_passed_over():
    settings = settings_of({"admin-env": "A=1,2,B C=3", "admin-env.D": "4,5"})
    assert settings.node.admin_variables == {"A": "1", "D": "4,5"}
    assert ["'2'" in settings.warnings[0], "'B C'" in settings.warnings[1], len(settings.warnings)] == [True, True, 2]


def test_containers_use_every_good_disk_and_get_the_operators_variables(own_node, tmp_path):
    (tmp_path / "file").touch()
    node = own_node(
        {
            f"{NM}local-dirs": f"file:{tmp_path}/a,{tmp_path}/b,{tmp_path}/file/c",
            f"{NM}log-dirs": f"{tmp_path}/x,{tmp_path}/y",
            f"{NM}admin-env": "A=admin,B=$A-{{CONTAINER_ID}}",
            f"{NM}disk-health-checker.interval-ms": 20,
        }
    )
    assert f"{tmp_path}/file/c" in node.log
    script = f"sh {tmp_path}/script"
    (tmp_path / "script").write_text(
        f"for d in $(echo $LOCAL_DIRS | tr , ' '); do touch $d/f; done; echo $LOCAL_DIRS $LOG_DIRS $A $B >{tmp_path}/o"
    )

    def seen():
        local, log, *variables = (tmp_path / "o").read_text().split()
        disks = [Path(each).relative_to(tmp_path).parts[0] for each in (*local.split(","), log)]
        return disks, variables

    application = node.application()
    end = application.run(script, env={"A": "own"})
    assert seen() == (["a", "b", "y"], ["own:admin", f"own:admin-{end.id}"])
    assert len(list(tmp_path.glob("[ab]/**/f"))) == 2
    node.manager.command(ended_applications=(application.id,))
    job = node.job(script)
    start = job.send(job.first())
    assert job.end(start) == (0, [(0, 0)])
    assert seen() == (["a", "b", "x"], ["admin", f"admin-{start.batch.container}"])
    until(lambda: not any("f" in names for disk in "ab" for _, _, names in os.walk(tmp_path / disk)))

    (tmp_path / "b").rename(tmp_path / "failed")
    until(lambda: f"{tmp_path}/b" in node.manager.last_heartbeat.health)
    assert node.manager.last_heartbeat.healthy
    assert node.application().run(script).exit_status == 0
    assert seen()[0] == ["a", "y"]


def test_logs_are_found_after_the_list_of_directories_has_changed(tmp_path):
    container = ContainerId.parse("container_1_0001_01_000001")
    (before := LogFiles(tmp_path / "x")).directory(container).mkdir(parents=True)
    (before.directory(container) / "stdout").write_text("kept")
    assert LogFiles(tmp_path / "x", tmp_path / "y").read_file(container, "stdout", 0, 9) == b"kept"


def test_a_delayed_deletion_outlives_the_agent(own_node):
    node = own_node({f"{NM}delete.debug-delay-sec": 3600})
    application = node.application()
    container = application.run("touch left").id
    node.manager.command(ended_applications=(application.id,))
    until(lambda: len(list(node.files.glob("0/deletions/[ac]*"))) == 2)
    node.kill()
    node.start()
    assert list(node.files.glob(f"0/usercache/ann/appcache/*/{container}/left"))
    assert list(node.files.glob(f"0/records/{container}/*.sh"))
    node.kill()
    node.settings[f"{NM}delete.debug-delay-sec"] = 0
    node.start()
    until(lambda: not [*node.files.glob("0/usercache/ann/appcache/*"), *node.files.glob("0/records/*")])


def test_only_what_is_due_is_removed(tmp_path):
    deletion = Deletion(tmp_path / "deletions", 3_600_000)
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        deletion.remove(name, [tmp_path / name])
    os.utime(tmp_path / "deletions/old", (0, 0))
    deletion._remove_due()
    assert (deletion.waiting(), sorted(os.listdir(tmp_path))) == ({"new"}, ["deletions", "new"])
