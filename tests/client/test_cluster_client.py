import asyncio
import multiprocessing
import shlex
import socket
import sys
from pathlib import Path

import pytest

from mohair import client
from mohair.client import ApplicationState, Launch, Resource, Submission
from mohair.config.properties import as_xml

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_master.py"


def test_nodes_and_queues(cluster):
    assert [(node.state, node.capacity) for node in cluster.nodes()] == [("RUNNING", Resource(8192, 8))]
    assert [(queue.path, queue.capacity) for queue in cluster.queue().children] == [("root.default", 1)]
    with pytest.raises(client.InputError, match="no queue named 'nowhere'"):
        cluster.queue("nowhere")


def test_an_application_from_submission_to_kill(cluster):
    submission = Submission(name="sleeper", type="NAP", tags=("Tag",), master=Launch("sleep 300"))
    app = cluster.submit(submission)
    assert cluster.submit(submission, app) == app
    report = cluster.wait(str(app), 60, state=ApplicationState.ACCEPTED)
    assert (report.name, report.type, report.tags, report.queue) == ("sleeper", "NAP", ("Tag",), "root.default")
    assert app in [each.id for each in cluster.applications([ApplicationState.ACCEPTED])]
    with pytest.raises(client.WaitTimeoutError, match="still ACCEPTED"):
        cluster.wait(app, 0.05)
    cluster.kill(app, "enough")
    cluster.kill(app)
    assert "enough" in cluster.application(app).diagnostics
    assert [attempt.state for attempt in cluster.attempts(app)] == ["KILLED"]


def test_a_failing_master_is_tried_twice(cluster):
    report = cluster.wait(cluster.submit(Submission(master=Launch("exit 7"), max_attempts=2)), 60)
    assert (report.state, report.attempt.number) == ("FAILED", 2)


def test_the_example_runs_as_a_managed_master(cluster):
    command = shlex.join([sys.executable, str(EXAMPLE)])
    report = cluster.wait(cluster.submit(Submission(master=Launch(command))), 60)
    assert (report.final_status, report.diagnostics) == ("SUCCEEDED", "exit statuses: [0, 0, 0]")


def test_refusals_are_typed(cluster):
    with pytest.raises(client.ApplicationNotFoundError):
        cluster.application("application_1_0001")
    with pytest.raises(client.InvalidResourceRequestError):
        cluster.submit(Submission(master=Launch("true"), master_size=Resource(999_999, 1)))
    with pytest.raises(client.YarnError, match="unknown queue"):
        cluster.master(cluster.submit(Submission(queue="nowhere")))


def test_both_forms_work_inside_a_running_loop(cluster, either_conf):
    async def notebook_cell():
        async with client.AsyncClusterClient(either_conf) as modern:
            return [node.id for node in await modern.nodes()], [node.id for node in cluster.nodes()]

    awaited, blocking = asyncio.run(notebook_cell())
    assert awaited == blocking != []


def test_a_cluster_that_is_not_there_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        (tmp_path / "yarn-site.xml").write_text(as_xml({"yarn.resourcemanager.address": address}))
        with client.ClusterClient(tmp_path) as absent, pytest.raises(client.UnreachableError, match=address):
            absent.nodes()


def test_a_client_works_after_a_fork_and_in_a_second_loop(cluster, either_conf):
    cluster.nodes()
    child = multiprocessing.get_context("fork").Process(target=cluster.nodes)
    child.start()
    child.join()
    assert child.exitcode == 0
    modern = client.AsyncClusterClient(either_conf)
    assert asyncio.run(modern.queue()).path == asyncio.run(modern.queue()).path == cluster.queue().path


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cluster: cluster.nodes("RUNNING"), r"nodes: states must be Collection\[NodeState\]: got str"),
        (lambda cluster: cluster.submit(Submission(tags="abc")), r"submission must be Submission.*\$\.tags"),
        (lambda cluster: cluster.submit(Submission(master=Launch("true", env={"A": 1}))), r"\$\.master\.env"),
        (lambda cluster: cluster.wait("application_1_1", "soon"), "timeout must be float"),
    ],
)
def test_a_wrong_argument_is_named(shared_cluster, call, message):
    with shared_cluster.client() as cluster, pytest.raises(client.InputError, match=message):
        call(cluster)
