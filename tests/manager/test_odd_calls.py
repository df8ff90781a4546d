"""No well-formed call, however odd its values, stops a manager or fails inside it.

The manager has no real node, so nothing is launched. The made-up ones are at ports that this test holds.
"""

import asyncio
import contextlib
import os
import random

import pytest

from mohair.model.errors import YarnError
from mohair.model.ids import AttemptId, NodeId
from mohair.net.client import Channel
from mohair.wire import calls, pb
from mohair.wire.convert import basics, containers
from tests.access.support import Secured
from tests.client.aids import closed_port
from tests.manager import odd
from tests.recovery.rack import Rack, loopback_addresses
from tests.support import until
from tests.web.support import APPS, QUEUES

ROUNDS = int(os.environ.get("MOHAIR_FUZZ_ROUNDS", "25"))
SETTINGS = QUEUES | {"yarn.node-labels.enabled": "true", "yarn.scheduler.capacity.maximum-am-resource-percent": "1"}
SETTINGS |= {"mohair.manager.check-node-addresses": "false"}  # These nodes have no ports.
# The others wait, or ask a node.
OTHER_CALLS = [
    call
    for call in vars(calls).values()
    if isinstance(call, calls.Call) and call.protocol in (calls.CLIENT, calls.ADMIN) and "Await" not in call.name
]


class Caller:
    def __init__(self, cluster, nodes, stack):
        self.cluster, self.nodes, self.stack, self.rng = cluster, nodes, stack, random.Random(ROUNDS)
        self.channels, self.containers, self.apps = {}, [], []

    async def call(self, call, request, token=None):
        """The reply, or None for a refusal."""
        if (key := (call.protocol, token)) not in self.channels:
            channel = Channel(self.cluster.address(call.protocol), call.protocol, token or self.cluster.root)
            self.channels[key] = self.stack.enter_context(contextlib.closing(channel))
        with contextlib.suppress(YarnError):
            return await self.channels[key].call(call, request)

    async def play_round(self):
        rng, node = self.rng, self.rng.choice(self.nodes)
        await self.call(calls.JOIN, odd.registration(rng, node, self.containers))
        message = (await self.call(calls.NEW_APPLICATION, calls.NEW_APPLICATION.request())).application_id
        self.apps.append(app := basics.read_application_id(message))
        context = odd.submission(rng, app, "default")
        await self.call(calls.SUBMIT, pb.SubmitApplicationRequestProto(application_submission_context=context))
        reply = await self.call(calls.APPLICATION, pb.GetApplicationReportRequestProto(application_id=message))
        if reply and reply.application_report.HasField("am_rm_token"):
            await self.be_master(basics.read_token(reply.application_report.am_rm_token), node)
        for call in rng.choices(OTHER_CALLS, k=12):
            await self.call(call, odd.mutated(rng, self.about(call, app), 4))
        for old in self.apps[-4:-3]:
            await self.call(calls.KILL, self.about(calls.KILL, old))

    async def be_master(self, token, node):
        rng, response_id, held = self.rng, 0, []
        await self.call(calls.REGISTER, odd.mutated(rng, calls.REGISTER.request()), token)
        for heartbeat in range(6):
            if reply := await self.call(calls.ALLOCATE, odd.allocate(rng, response_id, held), token):
                response_id = reply.response_id
                held += [containers.decode_container(each).id for each in reply.allocated_containers]
            await self.call(calls.HEARTBEAT, odd.heartbeat(rng, node, heartbeat, held))
        self.containers = held or self.containers
        if rng.random() < 0.3:
            await self.call(calls.FINISH, odd.mutated(rng, calls.FINISH.request()), token)

    def about(self, call, app):
        known = [basics.application_id(app), basics.attempt_id(AttemptId(app, 1))]
        known += [basics.container_id(each) for each in self.containers[:1]]
        request = call.request()
        for field in call.request.DESCRIPTOR.fields:
            for value in known:
                if field.message_type is value.DESCRIPTOR and isinstance(getattr(request, field.name), type(value)):
                    getattr(request, field.name).CopyFrom(value)
        return request


@pytest.fixture
def cluster(tmp_path):
    """When the test is over, the manager must be well, and able to recover all that it saved."""
    with Rack(tmp_path, loopback_addresses(1), [], settings=SETTINGS) as rack:
        (manager,) = rack.managers
        yield Secured(rack.conf, tmp_path)
        manager.stop()
        manager.start()
        until(lambda: manager.log.count("the manager is up") == 2 or not manager.is_up)
        with rack.client() as client:
            client.applications()
        assert "Traceback" not in manager.log, manager.log[manager.log.index("Traceback") :][:4000]


def test_odd_rpc_calls_are_answered_or_refused(cluster):
    async def play():
        with contextlib.ExitStack() as stack:
            caller = Caller(cluster, [NodeId.parse(stack.enter_context(closed_port())) for _ in range(2)], stack)
            for _ in range(ROUNDS):
                await caller.play_round()
            return caller.containers

    assert asyncio.run(play())


@pytest.mark.slow
def test_odd_rest_calls_are_answered_or_refused(cluster):
    rng, web = random.Random(ROUNDS), cluster.user("ann").web
    values = [*odd.INT64, *odd.TEXTS, 10**30, -(10**30), 1.5, "\ud800", True, None, [], {}]

    def mutated(body):
        if not isinstance(body, dict):
            return body
        return {key: rng.choice(values) if rng.random() < 0.15 else mutated(value) for key, value in body.items()}

    for _ in range(4 * ROUNDS):
        app = web(f"{APPS}/new-application", "POST").json["application-id"]
        submission = {
            "application-name": "odd",
            "queue": "default",
            "priority": 1,
            "max-app-attempts": 2,
            "attempt-failures-validity-interval": 1000,
            "application-tags": {"tag": ["a"]},
            "resource": {"memory": 1024, "vCores": 1},
            "am-container-spec": {"commands": {"command": "true"}},
        }
        changes = {
            "queue": {"queue": "other"},
            "priority": {"priority": 1},
            "timeout": {"timeout": {"type": "LIFETIME", "expiryTime": "9999-12-31T23:59:59.999-2359"}},
            "state": {"state": "KILLED", "diagnostics": "no"},
        }
        replies = [web(APPS, "POST", mutated(submission) | {"application-id": app})]
        replies += [web(f"{APPS}/{app}/{route}", "PUT", mutated(body)) for route, body in changes.items()]
        assert [each.text for each in (*replies, web(f"{APPS}/{app}")) if each.status >= 500] == []
