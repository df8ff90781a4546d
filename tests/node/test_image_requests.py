"""What Hadoop's variables ask of a node, and what a node that runs no images does with them."""

import pytest

from mohair.model import images
from mohair.model.errors import InputError
from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE, TMPFS_MOUNTS, ImageRequest, MountRequest
from mohair.model.jobs import RUNTIME_PREFIX
from mohair.model.records import ExitStatus
from mohair.model.settings import ImageSettings

ENABLED = ImageSettings(allowed_runtimes=("default", "docker"))
ASKING = {RUNTIME_TYPE: "docker", IMAGE: "python:3.12"}


@pytest.mark.parametrize(
    ("runtime", "why"),
    [("docker", "allowed-runtimes=default,docker"), ("runc", "only the runtimes"), ("Docker", "only the runtimes")],
)
def test_a_container_whose_runtime_the_node_lacks_never_runs(node, tmp_path, runtime, why):
    status = node.application().run(f"touch {tmp_path}/ran", env=ASKING | {RUNTIME_TYPE: runtime})
    assert (status.exit_status, why in status.diagnostics) == (ExitStatus.INVALID, True)
    job = node.job(f"touch {tmp_path}/ran", env=f"{RUNTIME_TYPE}={runtime}".encode())
    (end,) = job.report(job.send(job.first())).ends
    assert (end.exit_status, why in end.why) == (ExitStatus.INVALID, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("env", [{}, {RUNTIME_TYPE: ""}, {RUNTIME_TYPE: "default", IMAGE: "python"}])
def test_the_default_runtime_has_no_image_and_can_be_forbidden(env):
    assert images.requested(env, ENABLED) is None
    with pytest.raises(InputError, match="allowed-runtimes lacks default"):
        images.requested(env, ImageSettings(allowed_runtimes=("docker",)))


def test_the_operator_can_give_every_container_an_image():
    settings = ImageSettings(allowed_runtimes=("docker",), default_runtime="docker", default_image="base")
    assert images.requested({}, settings) == ImageRequest("base")
    assert images.requested({IMAGE: "own"}, settings) == ImageRequest("own")


def test_a_mount_is_not_hidden_by_an_empty_directory():
    with pytest.raises(InputError, match="both have '/d'"):
        images.requested(ASKING | {MOUNTS: "/a:/d", TMPFS_MOUNTS: "/d/"}, ENABLED)


def test_mounts_are_read_as_hadoop_reads_them():
    env = {MOUNTS: "/a:/b/,/c d://e:ro,f.txt:/f:ro+rprivate,/g:/h:rslave", TMPFS_MOUNTS: "/run"}
    mounts = ("/a", "/b", True), ("/c d", "/e", False), ("f.txt", "/f", False), ("/g", "/h", True)
    wanted = ImageRequest("python:3.12", tuple(MountRequest(*each) for each in mounts), ("/run",))
    assert images.requested(ASKING | env, ENABLED) == wanted


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DOCKER_RUN_PRIVILEGED_CONTAINER", "true"),
        ("DOCKER_CONTAINER_PID_NAMESPACE", "host"),
        ("DOCKER_CONTAINER_NETWORK", "bridge"),
        ("DOCKER_PORTS_MAPPING", "80:80"),
        ("DOCKER_RUN_OVERRIDE_DISABLE", "true"),
        ("DOCKER_CLIENT_CONFIG", "/root/.docker/config.json"),
        ("YARN_SYSFS_ENABLE", "true"),
        *(("DOCKER_IMAGE", name) for name in ("", "--privileged", "a b", "a\n", "oci-archive:/x", "a/../b", "a" * 513)),
        *(
            ("DOCKER_MOUNTS", text)
            for text in ("/a", "/a:b", "/a:/", "/a:/b:z", "/a:/b:rshared", "/a:/b,", "/a:/x/../y")
        ),
        ("DOCKER_MOUNTS", ",".join(["/a:/b"] * 65)),
        ("DOCKER_MOUNTS", "/a:/d:ro,/a://d:rw"),
        ("DOCKER_TMPFS_MOUNTS", "/proc/sys"),
    ],
)
def test_what_an_image_cannot_have_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=RUNTIME_PREFIX + name):
        images.requested(ASKING | {RUNTIME_PREFIX + name: value}, ENABLED)


def test_variables_that_ask_for_nothing_more_are_accepted():
    env = {"DOCKER_CONTAINER_NETWORK": "host", "DOCKER_RUN_PRIVILEGED_CONTAINER": "false", "DOCKER_PORTS_MAPPING": ""}
    assert images.requested(ASKING | {RUNTIME_PREFIX + name: value for name, value in env.items()}, ENABLED)


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("python:3.12", "docker.io/library/python:3.12"),
        ("docker.io/python", "docker.io/library/python"),
        ("apache/spark", "docker.io/apache/spark"),
        ("localhost/mine", "localhost/mine"),
        ("registry.example.org:5000/a/b", "registry.example.org:5000/a/b"),
    ],
)
def test_a_short_name_is_completed_as_docker_does(name, full):
    assert images.full_name(name) == full
