"""A saved /scheduler reply as a queue file. scheduler_reply.json is Hadoop 3.5.0's for RICH, less some figures."""

import json
from pathlib import Path

import pytest

from mohair.config.properties import Properties
from mohair.config.queue_aspects import Aspect
from mohair.config.queue_diff import differences
from mohair.config.queue_files import read_queue_file
from mohair.config.queue_partitions import partitions
from mohair.config.queues import read_scheduler
from mohair.config.queues.figures import figures
from mohair.model.errors import InputError
from mohair.model.resources import Resource
from tests.config.queue_support import CORPUS, keys, needs_corpus, read
from tests.config.refreshes import RICH

REPLY = Path(__file__).with_name("scheduler_reply.json").read_text()
TOTALS = {"": Resource(16384, 16)}


def load(text):
    file = read_queue_file(Path("reply"), text if isinstance(text, bytes) else text.encode())
    properties = file.over(Properties())
    settings = read_scheduler(properties, file.tree)
    assert properties.warnings == list(file.warnings)
    return settings, file


def as_xml(tag, value):
    if isinstance(value, list):
        return "".join(as_xml(tag, item) for item in value)
    if not isinstance(value, dict):
        return f"<{tag}>{json.dumps(value).strip(chr(34))}</{tag}>"
    kind = f' xmlns:xsi="x" xsi:type="{value["type"]}"' if "type" in value else ""
    return f"<{tag}{kind}>{''.join(as_xml(name, each) for name, each in value.items() if name != 'type')}</{tag}>"


@pytest.mark.parametrize(
    "text",
    [
        REPLY,
        as_xml("scheduler", json.loads(REPLY)["scheduler"]),
        json.dumps(json.loads(REPLY)["scheduler"]["schedulerInfo"], indent=2).replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["json", "xml", "unwrapped"],
)
def test_a_reply_gives_the_queues_of_the_file_and_names_what_it_lacks(text):
    settings, file = load(text)
    original = read(RICH | keys("yarn.node-labels.enabled=true"))[0]
    assert differences(original, settings, TOTALS, file.reply.unknown) == []
    assert {each.what for each in differences(original, settings, TOTALS)} == {
        "running applications for each user (solo)",
        "preemptable",
        "master limit",  # Of the created queues.
    }
    assert "placement rules, running applications for each user" in file.warnings[0]
    assert file.reply.totals == TOTALS


def test_a_reply_of_hadoop_2_lacks_more():
    leaf = {"queueName": "a", "capacity": 100, "maxCapacity": 100, "userLimit": 25, "userLimitFactor": 2}
    settings, file = load(json.dumps({"type": "capacityScheduler", "queues": {"queue": leaf}}))
    (queue,) = settings.queues.root.children
    assert (queue.path, queue.user_limit_percent, queue.user_limit_factor) == ("root.a", 25, 2)
    assert {Aspect.MASTERS, Aspect.ORDERING, Aspect.PREEMPTION, Aspect.RESOURCES} <= set(file.reply.unknown)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"userLimitFactor":3.0', '"userLimitFactor":"NaN"', "queue root.adhoc: userLimitFactor is 'NaN'"),
        ('"userLimitFactor":3.0,', "", "queue root.adhoc: userLimitFactor is missing"),
        ('"userLimitFactor":3.0', '"userLimitFactor":3,"userLimitFactor":4', "should be one value"),
        ('"queueName":"adhoc"', '"queueName":"etl"', "a name of its own"),
        ('"capacityScheduler"', '"other"', "type is 'other'"),
        ("}}}\n", "", "not valid JSON"),
    ],
)
def test_a_damaged_reply_is_refused(old, new, words):
    with pytest.raises(InputError, match=words):
        load(REPLY.replace(old, new))


def fair_queue(name, share, least=0, most=8000, **others):
    amounts = {"steadyFair": share, "min": least, "max": most, "cluster": 8000}
    fields = {f"{kind}Resources": {"memory": mib, "vCores": 8 if mib else 0} for kind, mib in amounts.items()}
    return {"queueName": name, "maxApps": 2**31 - 1, "schedulingPolicy": "DRF", **fields, **others}


@pytest.mark.parametrize("wrap", [lambda queues: queues, lambda queues: {"queue": queues}])
def test_fair_queues_get_the_steady_shares_of_the_reply(wrap):
    rows = [("a", 1000), ("b", 3000), ("floor", 3500, 3500), ("capped", 500, 0, 500)]
    children = [fair_queue(f"root.{name}", *row, numActiveApps=0, maxApps=5) for name, *row in rows]
    root = fair_queue("root", 8000, childQueues=wrap(children))
    settings, file = load(json.dumps({"type": "fairScheduler", "rootQueue": root}))
    found = figures(settings, Resource(8000, 8))
    assert [found[f"root.{name}"]["steady_share_mb"] for name, *_ in rows] == [1000, 3000, 3500, 500]
    assert [queue.weight for queue in settings.queues.root.children] == [1, 3, 1, 1]
    assert (found["root.a"]["max_running_apps"], found["root.a"]["policy"]) == (5, "DRF")
    assert "Weights are worked out" in file.warnings[0]


@needs_corpus
@pytest.mark.parametrize("name", ["capacity-hadoop3", "capacity-production", "gpu-labels", "weights-golden"])
def test_real_replies_give_their_own_absolute_capacities(name):
    text = (CORPUS / f"rest/scheduler-{name}.json").read_text()
    amounts = partitions(load(text)[0], TOTALS)

    def check(parent, path):
        for queue in parent.get("queues", {}).get("queue", []):
            for each in queue.get("capacities", {}).get("queueCapacitiesByPartition", [queue]):
                own = amounts[each.get("partitionName", "")][f"{path}.{queue['queueName']}"]
                assert own.absolute_capacity * 100 == pytest.approx(each["absoluteCapacity"], rel=1e-5)
            check(queue, f"{path}.{queue['queueName']}")

    check(json.loads(text)["scheduler"]["schedulerInfo"], "root")


@needs_corpus
@pytest.mark.parametrize(
    ("name", "paths"),
    [("golden.xml", ["a", "b", "c"]), ("fair-cdh5.json", ["default", "hdfs"]), ("fifo-nan.json", None)],
)
def test_the_other_real_replies_load(name, paths):
    queues = load((CORPUS / f"rest/scheduler-{name}").read_bytes())[0].queues
    assert (queues and list(queues.root.by_name)) == paths


def test_a_reply_says_which_queues_preempt_inside_themselves():
    def leaf(name, is_exempt):
        limits = {"capacity": 50, "maxCapacity": 100, "userLimit": 25, "userLimitFactor": 2}
        return {"queueName": name, "preemptionDisabled": False, "intraQueuePreemptionDisabled": is_exempt, **limits}

    def queues(*leaves):
        return load(json.dumps({"type": "capacityScheduler", "queues": {"queue": leaves}}))[0].queues

    mixed = queues(leaf("a", False), leaf("b", True))
    assert mixed.preemption.intra_queue
    assert [queue.may_preempt_inside for queue in mixed.root.children] == [True, False]
    assert not queues(leaf("a", True), leaf("b", True)).preemption.intra_queue
