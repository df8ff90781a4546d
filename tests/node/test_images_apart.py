"""An image gives a user no more than a plain job has, under each way that a node has of keeping users apart."""

import os
from pathlib import Path

import pytest

from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE
from tests.node.imaging import engine_in
from tests.node.separated import separated
from tests.node.test_separation import as_master
from tests.support import until

pytestmark = pytest.mark.slow

IN_IMAGE = "--image", "localhost/small"
UNDER_ROOT = [pytest.param(way, marks=pytest.mark.long) for way in ("root's sandbox", "accounts")]


@pytest.fixture(scope="module", params=["sandbox", *UNDER_ROOT])
def rack(request, tmp_path_factory):
    disks = tmp_path_factory.mktemp("disks")
    several = {f"yarn.nodemanager.{kind}-dirs": f"{disks}/{kind}1,{disks}/{kind}2" for kind in ("local", "log")}
    with (
        engine_in(tmp_path_factory.mktemp("engine")) as engine,
        separated(request.param, tmp_path_factory.mktemp("rack"), node_settings=engine.settings | several) as rack,
    ):
        rack.way, rack.disks = request.param, disks
        yield rack


def run(user, script, *options, code=0):
    done = user.mohair("run", *options, "--", "sh", "-c", script, code=code)
    return done.stderr if code else done.stdout


def test_it_runs_as_the_same_user_and_sees_nothing_of_the_nodes_or_of_others(rack, tmp_path):
    (tmp_path / "input").write_text("shipped\n")
    bobs = run(rack.bob, 'echo bob >"$HOME/kept"; echo "$HOME/kept" "$LOG_DIRS"', *IN_IMAGE).split()
    state = rack.nodes[0].directory / "node" / "node-files"
    (images,) = rack.disks.glob("local1/*/images")
    hidden = [*bobs, rack.secret, state / "nodes.db", state / "supervisors", images, "/proc/1/root/"]
    script = f"id -u; id -un; cat input; grep CapPrm /proc/self/status; ls -d {' '.join(map(str, hidden))}; true"
    plain = run(rack.ann, "id -u; id -un")
    assert run(rack.ann, script, *IN_IMAGE, "--file", tmp_path / "input") == f"{plain}shipped\nCapPrm:\t{'0' * 16}\n"
    env = {RUNTIME_TYPE: "docker", IMAGE: "localhost/bash", MOUNTS: f"{rack.shared}:/out"}
    assert as_master(rack.ann, "id -u; id -un; which-image; : >/out/new", env=env) == f"{plain}first\n"
    assert (rack.shared / "new").exists()


@pytest.mark.parametrize("has_image", [False, True])
def test_every_disk_is_its_own_to_write_and_is_cleared(rack, has_image):
    script = "IFS=,; for each in $LOCAL_DIRS; do : >$each/written && echo $each; done"
    (rack.shared / "script").write_text(script)
    env = {RUNTIME_TYPE: "docker", IMAGE: "localhost/bash", MOUNTS: f"{rack.shared}:{rack.shared}"}
    masters = as_master(rack.ann, f"sh {rack.shared}/script", env=env if has_image else {})
    for said in masters, run(rack.ann, script, *IN_IMAGE * has_image):
        assert [Path(each).relative_to(rack.disks).parts[0] for each in said.split()] == ["local1", "local2"], said
    until(lambda: not any("written" in names for _, _, names in os.walk(rack.disks)))


def test_a_mount_reaches_nothing_that_its_user_could_not(rack):
    (rack.shared / "link").symlink_to(rack.secret)
    assert "cannot be mounted" in run(rack.ann, "cat /x", *IN_IMAGE, "--mount", f"{rack.shared}/link:/x:ro", code=1)
    if rack.way == "sandbox":  # There all jobs have the agent's rights in a listed directory.
        return
    (closed := rack.shared / "closed").mkdir(0o700)
    (closed / "open").mkdir()
    assert "Permission denied" in run(rack.ann, "ls /x", *IN_IMAGE, "--mount", f"{closed}/open:/x:ro", code=1)
    (roots := rack.shared / "root's").mkdir(0o755)
    mounts = "--mount", f"{roots}:/x", "--mount", f"{roots}:/x/made"
    assert "/x/made: Permission denied" in run(rack.ann, "true", *IN_IMAGE, *mounts, code=1)
    assert os.listdir(roots) == []
