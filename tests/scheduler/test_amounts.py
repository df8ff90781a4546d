import pytest

from mohair.model.resources import GPU, NOTHING, Resource
from mohair.scheduler.policies.capacity.amounts import application_limits, divide, master_limit
from tests.config.queue_support import DOMINANT, HALVES, capacity

TOTAL = Resource(40960, 40)


def divided(settings, label="", total=TOTAL):
    return divide(settings, settings.queues.root, label, total)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("70", "30", [28671, 12288]),
        ("3w", "1w", [30720, 10240]),
        ("[memory=4Gi,vcores=1]", "[memory=1024,vcores=1]", [4096, 1024]),
        ("[memory=60Gi,vcores=1]", "[memory=20Gi,vcores=1]", [30720, 10240]),
    ],
)
def test_each_form_of_capacity(a, b, expected):
    amounts = divided(capacity(HALVES, f"root.a.capacity={a}; root.b.capacity={b}"))
    assert [amounts[path].guarantee.memory_mib for path in ("root.a", "root.b")] == expected


def test_outside_legacy_mode_amounts_go_first_and_weights_last():
    settings = capacity(
        "legacy-queue-mode.enabled=false; root.queues=w,p,a",
        "root.w.capacity=1w; root.p.capacity=25; root.a.capacity=[memory=8192,vcores=50%]",
    )
    guarantees = [divided(settings)[f"root.{name}"].guarantee for name in "apw"]
    assert guarantees == [Resource(8192, 20), Resource(8192, 10), Resource(24576, 10)]
    assert {each.maximum for each in divided(settings, total=NOTHING).values()} == {NOTHING}


def test_maximums_multiply_and_named_resources_are_divided():
    settings = capacity(
        HALVES,
        DOMINANT,
        f"yarn.resource-types={GPU}; root.a.maximum-capacity=50",
        "root.a.queues=x; root.a.x.capacity=100; root.a.x.maximum-capacity=50",
    )
    x = divided(settings, total=Resource(40960, 40, ((GPU, 8),)))["root.a.x"]
    assert (x.guarantee, x.maximum) == (Resource(20480, 20, ((GPU, 4),)), Resource(10240, 10, ((GPU, 2),)))


def test_a_label_goes_only_to_queues_with_access():
    halves = (f"root.{name}.accessible-node-labels.gpu.capacity=50" for name in "ab")
    amounts = divided(capacity(HALVES, *halves, "root.b.accessible-node-labels= "), "gpu")
    assert (amounts["root.a"].guarantee, amounts["root.b"].maximum) == (Resource(20480, 20), NOTHING)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("root.a.minimum-user-limit-percent=25", (5000, 1250)),
        ("root.a.maximum-applications=7; root.a.user-limit-factor=3", (7, 7)),
        ("global-queue-max-application=40; root.a.user-limit-factor=-1", (40, 40)),
    ],
)
def test_application_limits(change, expected):
    settings = capacity(HALVES, change)
    assert application_limits(settings, settings.queues.root.find("root.a"), [divided(settings)["root.a"]]) == expected


def test_the_master_limit_follows_the_larger_of_guarantee_and_current_limit():
    settings = capacity(HALVES, "maximum-am-resource-percent=0.11")
    limits = [master_limit(settings, divided(settings)["root.a"], limit).memory_mib for limit in (TOTAL, NOTHING)]
    assert limits == [5120, 3072]
