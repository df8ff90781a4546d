"""`queues diff` and `why` against one running Hadoop."""

import contextlib
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mohair.cli.queues import queues
from mohair.client import ClusterClient, Launch, Resource, Submission
from mohair.config.properties import as_xml
from mohair.model.pending import PendingReason
from tests.config.refreshes import RICH, steps
from tests.interop import hadoop
from tests.support import until

pytestmark = [pytest.mark.interop, pytest.mark.long]


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    home = tmp_path_factory.mktemp("queues")
    (file := home / "capacity-scheduler.xml").write_text(as_xml(RICH))
    settings = ("nodemanager.resource.memory-mb=16384", "nodemanager.resource.cpu-vcores=16")
    with hadoop.real_hadoop(home / "hadoop", "--nodes=1", "--file", file, *(f"--set=yarn.{s}" for s in settings)):
        yield home / "hadoop" / "conf"


class Applications(contextlib.ExitStack):
    """Starts applications, and kills them at the end."""

    def __init__(self, conf):
        super().__init__()
        self._conf = conf

    def submit(self, user, queue, **fields):
        cluster = self.enter_context(ClusterClient(self._conf, user=user))
        application = cluster.submit(Submission(queue=queue, **fields))
        self.callback(cluster.kill, application)
        return cluster, application

    def holding(self, user, queue, gib, wanted_gib=0):
        """An unmanaged application that has been granted `gib`, and asks for `wanted_gib` more."""
        cluster, application = self.submit(user, queue)
        master = self.enter_context(contextlib.closing(cluster.master(application)))
        master.register()
        master.ask(Resource(1024, 1), gib + wanted_gib)
        until(lambda: master.allocate() and cluster.application(application).used.memory_mib >= gib * 1024)
        return application


def test_why_names_the_limit_and_only_those_whose_end_would_help(conf):
    sleep = Launch("exec sleep 600")
    with ClusterClient(conf) as cluster, Applications(conf) as apps:

        def check(application, cause, words, helpers):
            said = cluster.why(application)
            print(said, end="\n\n")
            assert words in said
            assert {each.id for each in cluster.applications() if str(each.id) in said} == set(helpers)
            assert {each.id: each.cause for each in cluster.waiting()}[application] is cause

        own, avoiding = apps.submit("eve", "etl")
        with contextlib.closing(own.master(avoiding)) as master:
            master.register()
            master.avoid([node.id.host for node in cluster.nodes()])
            master.ask(Resource(1024, 1))
            master.allocate()
            check(avoiding, PendingReason.UNKNOWN, "Hadoop passes it over: Node is blacklisted", [])
        own.kill(avoiding)
        bobs, anns = apps.holding("bob", "etl", 1), apps.holding("ann", "etl", 2)
        solos, running = apps.holding("solo", "root.team.b", 1), apps.holding("bob", "one", 1)
        limited = apps.holding("ann", "etl", 3, 2)
        check(limited, PendingReason.USER_LIMIT, "ann holds 5 GiB in root.etl, past the user limit of 4 GiB", [anns])
        _, second = apps.submit("ann", "one", master=sleep)
        check(second, PendingReason.RUNNING_LIMIT, "root.one runs as many applications as its max-parallel", [running])
        _, again = apps.submit("solo", "etl", master=sleep)
        check(again, PendingReason.RUNNING_LIMIT, "the user solo runs as many", [solos])
        first, full = apps.holding("bob", "adhoc", 2), apps.holding("eve", "adhoc", 2, 1)
        check(full, PendingReason.QUEUE_MAXIMUM, "root.adhoc past its maximum of 4 GiB", [first])
        assert bobs not in {each.id for each in cluster.waiting()}


def diff(conf):
    result = CliRunner().invoke(queues, ["diff", "--json", "--conf", str(conf), str(conf / "capacity-scheduler.xml")])
    return json.loads(result.stdout)


def test_the_verdicts_are_hadoops_and_what_it_took_is_no_change(conf):
    assert diff(conf)["changes"] == []
    for _, new, refusal in steps():
        (conf / "capacity-scheduler.xml").write_text(as_xml(new))
        found = diff(conf)
        command = [sys.executable, "-m", "tests.interop.reference.cluster", "yarn", conf.parent, "rmadmin"]
        done = subprocess.run(
            [*command, "-refreshQueues"], cwd=hadoop.ROOT, capture_output=True, text=True, check=False
        )
        assert (done.returncode == 0) == found["refresh"]["takes"] == (refusal is None), done.stderr
        if refusal is None:
            assert diff(conf)["changes"] == []
