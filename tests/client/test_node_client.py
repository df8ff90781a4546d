import asyncio
import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from mohair import client
from mohair.client import Launch, NodeClient
from tests.client.aids import closed_port
from tests.support import Master, is_alive, pid_in, until

SLEEP = Launch("sleep 300")


def test_start_report_and_stop(master):
    container = master.obtain()
    with pytest.raises(client.ContainerNotFoundError, match="is not handled by this NodeManager"):
        master.nodes.status(container.id, container.node)
    assert set(master.nodes.start(container, SLEEP)) <= {"mapreduce_shuffle"}
    with pytest.raises(client.ContainerAlreadyStartedError, match=f"^Container {container.id} is already started$"):
        master.nodes.start(container, SLEEP)
    until(lambda: master.nodes.status(container.id, container.node).state == "RUNNING")
    master.nodes.stop(container.id, container.node)
    master.nodes.stop(container.id, container.node)
    assert master.outcome(container).exit_status == -105


def test_another_client_can_report_and_stop_but_not_start_it_again(master):
    container = master.obtain()
    master.nodes.start(container, SLEEP)
    with NodeClient(master.manager.node_tokens) as other:
        with pytest.raises(client.ContainerAlreadyStartedError):
            other.start(container, SLEEP)
        assert other.status(container.id, container.node).id == container.id
        other.stop(container.id, container.node)
    assert master.outcome(container).exit_status == -105


def test_a_failed_start_is_typed_and_can_be_tried_again(master):
    container = master.obtain()
    with pytest.raises(client.InvalidTokenError):
        master.nodes.start(replace(container, token=replace(container.token, password=b"forged")), SLEEP)
    with pytest.raises(client.InvalidAuxServiceError):
        master.nodes.start(other := master.obtain(), Launch("true", service_data={"nothing": b""}))
    master.manager.release(other.id)
    master.nodes.start(container, Launch("exit 3"))
    assert master.outcome(container).exit_status == 3


def test_node_tokens_are_checked(master):
    container = master.obtain()
    real = master.manager.node_tokens[container.node]
    for held in ({}, {container.node: replace(real, password=b"forged")}):
        with NodeClient(held) as nodes, pytest.raises(client.InvalidTokenError):
            nodes.start(container, SLEEP)
    with contextlib.closing(Master(master.cluster)) as stranger:
        stranger.obtain()
        with pytest.raises(client.InvalidTokenError, match="Unauthorized request to start"):
            stranger.nodes.start(container, SLEEP)
        master.nodes.start(container, SLEEP)
        with pytest.raises(client.AccessDeniedError):
            stranger.nodes.stop(container.id, container.node)


def test_starts_and_stops_that_race_from_many_threads_leak_nothing(master):
    containers = [master.obtain() for _ in range(6)]

    def act(job):
        container, starts = job
        with contextlib.suppress(client.ContainerAlreadyStartedError, client.ContainerNotFoundError):
            if starts:
                master.nodes.start(container, SLEEP)
                return container.id
            master.nodes.stop(container.id, container.node)
        return None

    with ThreadPoolExecutor(12) as threads:
        started = threads.map(act, [(each, starts) for each in containers for starts in (True, False, True, False)])
    assert sorted(filter(None, started)) == [container.id for container in containers]
    master.nodes.close()
    assert {master.outcome(container).exit_status for container in containers} == {-105}


@pytest.mark.parametrize("leave_running", [False, True])
def test_closing_stops_what_was_started_unless_told_not_to(master, tmp_path, leave_running):
    container = master.obtain()
    with NodeClient(master.manager.node_tokens, leave_running=leave_running) as nodes:
        nodes.start(container, Launch(f"echo \\$\\$ >{tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.05; done"))
        pid = pid_in(tmp_path / "pid")
    if leave_running:
        (tmp_path / "go").touch()
    assert master.outcome(container).exit_status == (0 if leave_running else -105)
    until(lambda: not is_alive(pid))


def test_commands_and_variables_expand_as_on_hadoop(master, tmp_path):
    env = {"A": "$Z/a<CPS>{{B}}", "B": "b", "Z": "z", "CONTAINER_ID": "mine", "LOGS": "<LOG_DIR>"}
    words = r"""\$A {{NOT_SET}}/x 'q\"x' '\$HOME' '{\"a\":{}}' \$CONTAINER_ID"""
    tests = "test $LOGS = $LOG_DIRS -a -d tmp -a -s $HADOOP_TOKEN_FILE_LOCATION -a $PWD = $LOCAL_DIRS/$CONTAINER_ID"
    status = master.run(f"{tests} && printf '%s\\n' {words} >{tmp_path}/out", env=env)
    assert status.exit_status == 0
    assert (tmp_path / "out").read_text().split() == ["z/a:b", "/x", 'q"x', "$HOME", '{"a":{', str(status.id)]


@pytest.mark.yarn_cluster(nodes=3)
def test_the_pool_is_bounded_and_closing_carries_on_past_a_failure(yarn_cluster):
    with yarn_cluster.client() as cluster, contextlib.closing(Master(cluster, max_connections=1)) as master:
        master.manager.ask(client.Resource(64, 1), 3)
        containers = master.manager.allocate().granted
        assert len({container.node for container in containers}) == 3
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda container: master.nodes.start(container, SLEEP), containers))
        assert len(master.nodes._inner._pool._channels) == 1
        del master.manager.node_tokens[containers[0].node]
        master.nodes.close()
        assert [master.outcome(container).exit_status for container in containers[1:]] == [-105, -105]


@pytest.mark.parametrize("timeout", [0.1, math.inf])
def test_a_silent_node_is_tried_until_the_timeout_or_until_the_client_closes(timeout):
    async def start_on(node):
        token = client.Token(b"", b"", "")
        container = client.Container(
            client.ContainerId.parse("container_1_1_1_1"), node, client.Resource(), token=token
        )
        async with client.AsyncNodeClient({node: token}, leave_running=True) as nodes:
            starting = asyncio.create_task(nodes.start(container, SLEEP, timeout=timeout))
            done, _ = await asyncio.wait([starting], timeout=0.2 if timeout == math.inf else 10)
        assert bool(done) is (timeout != math.inf)
        await starting

    with closed_port() as address, pytest.raises(client.UnreachableError, match=address):
        asyncio.run(start_on(client.NodeId.parse(address)))
