"""Opportunistic containers through a kill -9 of the manager and its node."""

import contextlib

from mohair.client import ClusterClient, ExecutionType, Resource
from mohair.store.state_dir import StateDir
from tests.client.test_changes import hold, update
from tests.recovery.test_crashes import NODE, crash
from tests.support import Master, is_alive, pid_in, until

UP = "up", "--detach", *NODE, "--set=yarn.resourcemanager.opportunistic-container-allocation.enabled=true"


def test_they_run_and_wait_on_uncharged_and_a_promotion_is_asked_for_again(own_mohair, tmp_path):
    own_mohair(*UP)
    with ClusterClient(tmp_path / "home" / "conf") as cluster, contextlib.closing(Master(cluster)) as master:
        sure = master.obtain(Resource(3072, 1))
        running, waiting = (master.obtain(Resource(mib, 1), opportunistic=True) for mib in (1024, 4096))
        pid_in(hold(master, sure, tmp_path))
        pid, later = pid_in(hold(master, running, tmp_path)), hold(master, waiting, tmp_path)
        master.manager.promote(waiting.id)
        assert not master.manager.allocate().updated

        crash(StateDir(tmp_path / "home"))
        own_mohair(*UP)

        until(lambda: master.manager.allocate() and "to be promoted" in cluster.why(master.application))
        report = cluster.application(master.application)
        assert (report.container_count, report.used, is_alive(pid), later.exists()) == (3, sure.size, True, False)
        master.manager.release(sure.id)
        assert update(master).key.execution_type is ExecutionType.GUARANTEED
        pid_in(later)
        assert not is_alive(pid)
