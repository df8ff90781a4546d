"""Labels, GPU models and nodes that take one user decide which nodes a job may have."""

import pytest
from msgspec.structs import replace

from mohair.model import gpu_models
from mohair.model.errors import InputError, InvalidLabelError, InvalidResourceRequestError
from mohair.model.records import NodeTraits
from mohair.model.resources import GPU, Resource
from tests.controller.host import role, spec
from tests.manager.job_world import JobWorld
from tests.manager.world import ask
from tests.scheduler.policies import EVERY, PREEMPTS, capacity

every_policy = pytest.mark.parametrize(("settings", "queue", "other"), EVERY.values(), ids=EVERY)
ANNS = NodeTraits(only_user="ann", remedy="install bubblewrap")
A100, A10 = "NVIDIA A100-SXM4-80GB", "NVIDIA A10"


def with_gpus(count, mib=1024):
    return Resource(mib, 1, ((GPU, count),))


def hosts(world, app):
    return sorted(world.node_of(each).host for each in world.state.applications[app].containers)


def gpu_world(settings):
    world = JobWorld(0, scheduler=replace(settings, resource_types={GPU: ""}))
    for host, model, count in (("small", A10, 4), ("large", A100, 2)):
        world.join(host, replace(with_gpus(count, 8192), vcores=8), traits=NodeTraits(gpu_model=model))
    return world


@every_policy
@pytest.mark.parametrize("gang", [False, True])
def test_a_node_for_one_user_gets_no_other_users_instances_or_masters(settings, queue, other, gang):
    world = JobWorld(0, scheduler=settings)
    world.join("anns", traits=ANNS)
    job = world.host(spec(role(2), gang=gang), "bob", queue=queue, worker_size=Resource(1024, 1))
    master = world.submit(managed=True, user="bob", queue=other)
    for app in (job, master):
        assert hosts(world, app) == []
        assert "anns:1 takes only ann's jobs (install bubblewrap)" in world.why(app)
    assert hosts(world, world.host(spec(role(2), gang=gang), queue=queue)) == ["anns"] * 2
    world.join("open")
    assert hosts(world, job) + hosts(world, master) == ["open"] * 3


@every_policy
@pytest.mark.parametrize("gang", [False, True])
def test_a_job_with_an_image_goes_only_to_nodes_that_run_images(settings, queue, other, gang):
    world, job = JobWorld(0, scheduler=settings), spec(role(2, has_image=True), gang=gang)
    world.join("plain")
    with pytest.raises(
        InvalidResourceRequestError, match=r"no usable node runs images.*allowed-runtimes=default,docker"
    ):
        world.host(job, queue=queue)
    world.join("images", traits=NodeTraits(image_engine="podman"))
    assert hosts(world, world.host(job, queue=queue)) == ["images"] * 2


def test_a_job_with_an_image_says_why_it_waits_if_it_came_before_the_nodes():
    world = JobWorld(0)
    app = world.host(spec(role(has_image=True)))
    world.join("plain")
    assert "in an image): no usable node runs images" in world.why(app)
    world.join("plain", traits=NodeTraits(image_engine="docker"))
    assert hosts(world, app) == ["plain"]


def test_a_node_that_registers_again_with_a_sandbox_takes_everyone():
    world = JobWorld(0)
    world.join("host", traits=ANNS)
    app = world.host(spec(), "bob")
    world.join("host")
    assert hosts(world, app) == ["host"]


def test_a_gang_that_needs_another_users_node_is_refused_with_the_remedy():
    world = JobWorld()
    world.join("anns", traits=ANNS)
    with pytest.raises(InvalidResourceRequestError, match=r"1 node that could run it.*install bubblewrap"):
        world.host(spec(role(9), gang=True), "bob")


def test_nothing_is_preempted_on_a_node_that_the_starved_user_cannot_have():
    world = JobWorld(0, scheduler=capacity(PREEMPTS))
    for host in "mn":
        world.join(host, traits=ANNS)
    world.allocate(anns := world.running(queue="a"), ask(16))
    world.allocate(world.running(queue="b", user="bob"), ask(4))
    world.pass_ms(5000)
    assert world.allocate(anns).warned == ()


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("a100", [A100]), ("A10", [A10]), ("a100 80GB", [A100]), ("nvidia", [A100, A10]), ("a", [])],
)
def test_a_model_is_matched_by_whole_words(wanted, expected):
    assert [model for model in (A100, A10) if gpu_models.matches(wanted, model)] == expected


@every_policy
@pytest.mark.parametrize("gang", [False, True])
def test_a_job_gets_the_gpu_model_that_it_names_or_waits_for_it(settings, queue, other, gang):
    world = gpu_world(settings)
    jobs = [spec(role(2, with_gpus(1), gpu_model=model), gang=gang) for model in ("a100", "A100", "a10")]
    apps = [world.host(job, queue=queue if job is not jobs[-1] else other) for job in jobs]
    assert [hosts(world, app) for app in apps] == [["large"] * 2, [], ["small"] * 2]
    assert "1 GPU of the model A100" in world.why(apps[1])


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (spec(role(1, with_gpus(1), gpu_model="h100")), f"no usable node has GPUs of the model 'h100'.* {A10}, {A100}"),
        (spec(role(1, with_gpus(3), gpu_model="a100")), "1 node that could run it, the largest with .* 2 GPUs"),
        (spec(role(3, with_gpus(1), gpu_model="a100"), gang=True), "1 node that could run it"),
    ],
)
def test_a_model_that_no_node_has_enough_of_is_refused(job, message):
    world = gpu_world(EVERY["default"][0])
    with pytest.raises(InvalidResourceRequestError, match=message):
        world.host(job)
    assert not world.state.applications


@pytest.mark.parametrize("gang", [False, True])
def test_labels_divide_a_cluster_that_has_no_queue_file(gang):
    world = JobWorld(0)
    world.join("red", label="red")
    world.join("plain")
    job = spec(role(2), gang=gang)
    assert [hosts(world, world.host(job, label=label)) for label in ("red", "")] == [["red"] * 2, ["plain"] * 2]
    with pytest.raises(InvalidLabelError, match="'blue'"):
        world.host(job, label="blue")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (capacity(), "node labels are off.*yarn.node-labels.enabled"),
        (EVERY["fair"][0], "FairScheduler has no node labels"),
        (replace(EVERY["fair"][0], labels_enabled=True), "FairScheduler has no node labels"),
    ],
)
def test_a_label_that_would_be_ignored_is_refused_with_the_remedy(settings, words):
    world = JobWorld(0, scheduler=settings)
    world.join("red", label="red")
    with pytest.raises(InvalidLabelError, match=words):
        world.host(spec(role(1)), label="red", queue="a")


def test_labels_are_not_switched_under_an_unfinished_application():
    world = JobWorld(0, scheduler=capacity())
    world.join("red", label="red")
    world.host(spec(role(1)), queue="a")
    with pytest.raises(InputError, match="switched on or off only while"):
        world.state.scheduler.reconfigure(replace(capacity(), labels_enabled=True))


@pytest.mark.parametrize("model", ["", "a100"])
@pytest.mark.parametrize(("label", "other"), [("red", ""), ("", "red")])
def test_a_refusal_names_the_label_and_where_the_job_would_fit(label, other, model):
    world = JobWorld(0)
    world.join("plain", label=label)
    world.join("gpus", with_gpus(4, 8192), label=other, traits=NodeTraits(gpu_model=A100))
    names = {"red": "(labelled|with the label) red", "": "without a label"}
    with pytest.raises(InvalidResourceRequestError, match=f"{names[label]} ha.*would fit on the nodes {names[other]}$"):
        world.host(
            spec(role(1, with_gpus(1), gpu_model=model)), label=label, worker_size=None if model else with_gpus(1)
        )
