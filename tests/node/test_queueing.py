"""Opportunistic containers on a real node."""

from mohair.client import AskKey, ExecutionType, ExitStatus, NodeQueueStatus, Resource
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from tests.node.test_container_protocol import resize
from tests.support import is_alive, until

SPARE = AskKey(execution_type=ExecutionType.OPPORTUNISTIC)
TWO_PLACES = {
    "yarn.nodemanager.resource.memory-mb": 2048,
    "yarn.nodemanager.opportunistic-containers-max-queue-length": 2,
}


def sub_state(app, container):
    request = pb.GetContainerStatusesRequestProto(container_id=[basics.container_id(container.id)])
    (status,) = app.call(calls.STATUSES, request).status
    return pb.ContainerSubStateProto.Name(status.container_sub_state), pb.ExecutionTypeProto.Name(status.executionType)


def test_they_wait_give_way_change_type_and_outlive_the_agent(own_node, tmp_path):
    node = own_node(TWO_PLACES)
    app = node.application()
    older, older_pid = app.hold(app.grant(key=SPARE))
    newer, newer_pid = app.hold(app.grant(key=SPARE))
    first = app.start(f"echo first >>{tmp_path}/ran", app.grant(Resource(2048, 1), key=SPARE))
    second = app.start(f"echo second >>{tmp_path}/ran", app.grant(key=SPARE))
    refused = app.end(app.start("true", app.grant(key=SPARE)))
    assert (refused.exit_status, refused.diagnostics) == (-108, "Opportunistic container queue is full.")
    assert (sub_state(app, older), sub_state(app, first)) == (
        ("CSS_RUNNING", "OPPORTUNISTIC"),
        ("CSS_SCHEDULED", "OPPORTUNISTIC"),
    )

    node.kill()
    assert {each.key for each in node.start().running} == {SPARE}
    assert node.manager.next_heartbeat().queue == NodeQueueStatus(2, queued=2, running=2, memory_gib=2, vcores=2)

    guaranteed, guaranteed_pid = app.hold(before=f"kill -0 {newer_pid} && echo too soon >>{tmp_path}/ran")
    killed = app.end(newer)
    assert (killed.exit_status, killed.execution_type) == (ExitStatus.KILLED_BY_NODE, ExecutionType.OPPORTUNISTIC)
    assert killed.diagnostics == "Container Killed to make room for Guaranteed Container."
    assert is_alive(older_pid)

    assert not resize(app, older, version=1, key=AskKey())
    demoted = app.signed(guaranteed, version=1, key=SPARE)
    node.manager.command(resized=(demoted,))
    until(lambda: sub_state(app, guaranteed) == ("CSS_RUNNING", "OPPORTUNISTIC"))
    assert not resize(app, demoted)  # As Hadoop's masters do.
    job = node.job("exit 5")
    assert job.end(job.send(job.first())) == (5, [(0, 5)])
    assert (is_alive(older_pid), is_alive(guaranteed_pid)) == (True, False)

    assert not resize(app, second, version=1, key=AskKey())  # It passes the one ahead of it.
    assert app.end(second).exit_status == 0
    app.release(older)
    assert app.end(first).exit_status == 0
    assert (tmp_path / "ran").read_text().split() == ["second", "first"]


def test_a_node_with_no_queue_ends_one_at_once_as_hadoops_does(node):
    app = node.application()
    assert app.end(app.start("true", app.grant(key=SPARE))).exit_status == ExitStatus.KILLED_BY_NODE
    assert node.manager.next_heartbeat().queue is None
