"""Gangs, GPUs, queues and `why` on a live cluster."""

import pytest

from mohair.config.properties import as_xml
from mohair.model.resources import GPU
from tests.manual.pages import block
from tests.support import SMALL_NODE, Mohair, is_alive, pid_in, until

HOLD = "echo $$ >pid$MOHAIR_RANK; exec sleep 300"
FOUR_GPUS = SMALL_NODE | {"yarn.nodemanager.resource-type.yarn.io/gpu": 4}


@pytest.fixture
def here(yarn_cluster, tmp_path):
    return Mohair(tmp_path, **yarn_cluster.env)


def queue_file(path, **keys):
    path.write_text(
        as_xml({f"yarn.scheduler.capacity.root.{key.replace('_', '.')}": str(v) for key, v in keys.items()})
    )
    return path


def test_a_gang_starts_whole_and_says_why_it_waits(mohair, tmp_path):
    with mohair.start("run", "-n", "2", "sh", "-c", HOLD) as blocker:
        pid_in(tmp_path / "pid1")
        holder = mohair.json("apps")[-1]["id"]
        meet = "touch here$MOHAIR_RANK; until [ $(ls here* | wc -l) = 7 ]; do sleep 0.02; done"
        with mohair.start("run", "--gang", "-n", "7", "sh", "-c", meet) as gang:
            said = gang.stderr.readline()
            waiting = mohair.json("apps")[-1]
            assert "Waiting for a gang of 7" in said
            assert holder in said
            assert mohair("why", waiting["id"]).stdout == f"{waiting['diagnostics']}\n"
            assert not mohair.json("why", holder)["waiting"]
            assert not list(tmp_path.glob("here*"))
            blocker.terminate()
    assert gang.returncode == 0


@pytest.mark.parametrize(("retries", "code"), [(0, 5), (1, 0)])
def test_when_a_member_fails_the_rest_are_stopped_and_a_retry_runs_all_again(mohair, tmp_path, retries, code):
    script = f"""
        echo $MOHAIR_RANK >>ran
        if [ -e failed ]; then ! kill -0 $(cat pid1) 2>/dev/null; exit; fi
        case $MOHAIR_RANK in 1) {HOLD};; 2) exit 0;; esac
        until [ -s pid1 ] && [ $(wc -l <ran) = 3 ]; do sleep 0.02; done; touch failed; exit 5"""
    mohair("run", "--gang", "-n", "3", "--retries", str(retries), "sh", "-c", script, code=code)
    assert sorted((tmp_path / "ran").read_text().split()) == sorted("012" * (retries + 1))
    assert not is_alive(pid_in(tmp_path / "pid1"))


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        (["--gang", "-n", "9"], ["9 x", "the cluster has 8 GiB, 8 vcores"]),
        (["--gpus", "99"], ["99 GPUs", "the most a container can have"]),
    ],
)
def test_what_can_never_fit_is_refused_at_once(mohair, options, parts):
    errors = mohair("run", *options, "true", code=2).stderr
    assert all(part in errors for part in ["can never fit", *parts])


@pytest.mark.yarn_cluster(nodes=2, settings=FOUR_GPUS)
def test_gpu_jobs_are_packed_and_each_has_its_own_devices(here, tmp_path):
    for gpus in (2, 1, 4, 0):
        here(
            "run",
            "--detach",
            "--gpus",
            str(gpus),
            "sh",
            "-c",
            f"set -f; echo [$CUDA_VISIBLE_DEVICES] >{gpus}; exec sleep 300",
            env={"CUDA_VISIBLE_DEVICES": "9"},
        )
        until(lambda path=tmp_path / str(gpus): path.exists() and path.read_text())
    assert [(tmp_path / name).read_text().strip() for name in "2140"] == ["[0,1]", "[2]", "[4,5,6,7]", "[]"]
    assert sorted(node["used"]["yarn.io/gpu"] for node in here.json("nodes")) == [3, 4]


@pytest.mark.yarn_cluster(settings=FOUR_GPUS | {"yarn.nodemanager.sleep-delay-before-sigkill.ms": 500})
@pytest.mark.slow
def test_a_device_is_not_handed_on_while_its_last_user_lives(here, tmp_path):
    app = here("run", "--detach", "--gpus", "4", "--grace", "500ms", "sh", "-c", f"trap '' TERM; {HOLD}").stdout.strip()
    with here.start(
        "run", "--gpus", "1", "sh", "-c", f"! ps -o stat= -p {pid_in(tmp_path / 'pid0')} | grep -v Z"
    ) as next_one:
        next_one.stderr.readline()
        here("kill", app)
    assert next_one.returncode == 0


@pytest.mark.slow
def test_an_applied_file_keeps_sizes_labels_name_nodes_and_a_gpu_model_picks_them(own_mohair, tmp_path):
    settings = (
        "mohair.node.1.label=red",
        f"yarn.nodemanager.resource-type.{GPU}=2",
        "mohair.node.gpu-model=NVIDIA A100",
    )
    settings += ("yarn.nodemanager.resource.memory-mb=65536",)
    own_mohair("up", "--detach", "--nodes", "2", *[word for each in settings for word in ("--set", each)])
    own_mohair("run", "--label", "red", "--gpus", "A100:1", "true")
    assert "there are GPUs of NVIDIA A100" in own_mohair("run", "--gpus", "a10:1", "true", code=2).stderr
    file = tmp_path / "fair-scheduler.xml"
    file.write_text("<allocations><queue name='default'/><queue name='etl'/></allocations>")
    said = own_mohair("queues", "apply", file).stderr
    assert said.splitlines()[1:] == block("scheduling", "mohair queues apply").splitlines()[2:]
    own_mohair("run", "--memory", "32GiB", "--vcores", "8", "--gpus", "a100:1", "true")
    assert "has no node labels" in own_mohair("run", "--label", "red", "true", code=2).stderr
    own_mohair("down")
    said = own_mohair("queues", "reset").stderr
    assert said.splitlines()[-4:] == block("scheduling", "mohair queues reset").splitlines()[1:]
    own_mohair("run", "--label", "red", "true")


@pytest.mark.slow
def test_queues_are_drawn_applied_and_kept_and_a_refused_file_changes_nothing(own_mohair, tmp_path):
    file = queue_file(tmp_path / "capacity-scheduler.xml", queues="a", a_capacity=100)
    own_mohair("up", "--detach", "--conf", tmp_path, "--set", "yarn.nodemanager.resource.memory-mb=8192")
    own_mohair("run", "--detach", "--queue", "a", "sh", "-c", HOLD)
    pid_in(tmp_path / "pid0")
    own_mohair("queues", "apply", queue_file(file, queues="a,b", a_capacity=25, b_capacity=75))
    own_mohair("run", "--queue", "b", "true")
    drawn = own_mohair("queues").stdout.splitlines()
    assert [" ".join(line.split()) for line in drawn[2:]] == [
        "├─ a 2 GiB, 2 vcores 8 GiB, 8 vcores 1 GiB, 1 vcore - 1",
        "└─ b 6 GiB, 6 vcores 8 GiB, 8 vcores - - 0",
    ]
    queue_file(file, queues="a,b", a_capacity=25, b_capacity=5)
    verdicts = {
        own_mohair(*command, code=2).stderr
        for command in (["queues", "check", file], ["queues", "apply", file], ["up", "--conf", tmp_path])
    }
    assert len(verdicts) == 1
    assert (
        "root.a has 1 unfinished"
        in own_mohair("queues", "apply", queue_file(file, queues="b", b_capacity=100), code=2).stderr
    )
    own_mohair("down")
    assert [(queue["path"], queue["capacity"]) for queue in own_mohair.json("queues")["children"]] == [
        ("root.a", 0.25),
        ("root.b", 0.75),
    ]
    assert "maximum-allocation-vcores" in own_mohair("run", "--queue", "b", "--vcores", "5", "true", code=2).stderr
    own_mohair("down")
    assert "not those of the last cluster" in own_mohair("up", "--detach").stderr
    own_mohair("down")
    assert "last cluster" not in own_mohair("up", "--detach").stderr
