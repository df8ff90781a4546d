"""Usage from a manager that keeps no totals, and the figures that its reports lack."""

from msgspec.structs import replace

from mohair.cli.terminal import json_fields
from mohair.client.explain_hadoop import with_amounts
from mohair.client.usage import from_reports
from mohair.model.records import FinalStatus, Preempted
from mohair.model.resources import GPU
from mohair.model.usage import Grouping, UsageQuery
from mohair.wire import pb
from mohair.wire.convert import reports
from tests.client.test_explain_hadoop import NODES
from tests.store.test_usage_totals import HOUR, job

SECONDS = {"memory_mib_seconds": 4 * 1024 * 3600, "vcore_seconds": 8 * 3600, "named_seconds": ((GPU, 2 * 3600),)}


def test_seconds_are_spread_from_the_launch_and_hidden_ones_are_none():
    given = [
        job(1, HOUR, 4 * HOUR, launched_ms=2 * HOUR, **SECONDS),
        job(2, 3 * HOUR, 0, user="bob", final_status=FinalStatus.UNDEFINED, **SECONDS),
        job(3, 3 * HOUR, 4 * HOUR, user="cy", unknown=tuple(SECONDS)),
        job(4, 7, HOUR, user="before", **SECONDS),
    ]
    usage = from_reports(given, UsageQuery(Grouping.USER, 3 * HOUR), 5 * HOUR)
    assert [(r.key, r.memory_gib_hours, r.vcore_hours, r.gpu_hours, r.succeeded) for r in usage.rows] == [
        ("bob", 4, 8, 2, 0),
        ("ann", 2, 4, 1, 1),
        ("cy", None, None, None, 1),
    ]
    assert (usage.remembered_since_ms, usage.until_ms, usage.rows[1].max_wait_seconds) == (7, 5 * HOUR, 3600)


def test_a_report_says_what_it_lacks():
    sent = replace(job(1, 1, 2, **SECONDS), preempted=Preempted(workers=2))
    reports.put_application(message := pb.ApplicationReportProto(), sent)
    assert (read := reports.read_application(message, is_listed=True)).preempted.workers == 2
    assert read.unknown == ()

    message.ClearField("preempted")  # As Hadoop gives one that has ended.
    message.app_resource_Usage.num_used_containers = -1
    assert reports.read_application(message).unknown == ("preempted",)
    read = reports.read_application(message, is_listed=True)
    assert (read.unknown, read.memory_mib_seconds, read.named_seconds) == ((*SECONDS, "preempted"), 0, ())


def test_what_hadoop_does_not_say_of_a_queue_is_null():
    queue = reports.read_queue(pb.QueueInfoProto(queueName="root", queueStatistics={"numAppsRunning": 2}))
    assert [json_fields(queue)[name] for name in ("guarantee", "maximum", "applications")] == [None, None, 2]
    total_mib = sum(node.capacity.memory_mib for node in NODES if not node.label)
    assert json_fields(with_amounts(queue, NODES))["guarantee"] == {"memory_mib": total_mib, "vcores": None}
    assert json_fields(reports.read_queue(pb.QueueInfoProto(queueName="root")))["used"] is None
