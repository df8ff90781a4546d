"""Usage across a manager's restart, and across a failover on a real ZooKeeper."""

import contextlib
import signal

import pytest

from mohair.model.usage import Grouping
from mohair.store import database as database_module
from mohair.store import replica
from mohair.store.database import Database
from tests.cli.test_usage import containers_of, hours, recount
from tests.recovery.rack import Rack, loopback_addresses
from tests.recovery.test_job_data import in_transactions
from tests.store.test_usage_totals import container, counted, job
from tests.support import is_alive, pid_in, until


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_usage_agrees_with_a_recount_across_a_restart(tmp_path, stop):
    """One job has ended, one ends while the manager is away, and one runs on."""
    first, second = loopback_addresses(2)
    with Rack(tmp_path, [first], [second]) as rack, rack.client() as cluster:
        rack.mohair("run", "-n", "20", "--", "true")
        for name in ("away", "on"):
            script = f"echo $$ > {tmp_path}/{name}.pid; until [ -e {tmp_path}/{name} ]; do sleep 0.05; done"
            rack.mohair("run", "--detach", "--name", name, "--memory", "300", "--", "sh", "-c", script)
        pid, _ = pid_in(tmp_path / "away.pid"), pid_in(tmp_path / "on.pid")
        applications = [each.id for each in cluster.applications()]

        def check(succeeded):
            (row,) = (usage := cluster.usage()).rows
            assert hours(row) == recount(containers_of(cluster, applications), 0, usage.until_ms)
            assert (row.jobs, row.succeeded) == (3, succeeded)

        check(1)
        rack.managers[0].stop(stop)
        (tmp_path / "away").touch()
        until(lambda: not is_alive(pid))
        rack.nodes[0].process.send_signal(signal.SIGSTOP)
        rack.managers[0].start()
        check(1)  # No container has been adopted yet.
        rack.nodes[0].process.send_signal(signal.SIGCONT)
        cluster.wait(applications[1], 60)
        check(2)
        (tmp_path / "on").touch()
        cluster.wait(applications[2], 60)
        check(3)


def ending(number, containers=1):
    def write(database):
        app = job(number, 1000 * number, 1000 * number + 1000, memory_mib_seconds=1024 * containers)
        database.put_application(app, ())
        database.put_containers([container(app, at + 1, app.submitted_ms, app.finished_ms) for at in range(containers)])

    return write


def seen(path):
    with contextlib.closing(Database(path)) as database, contextlib.closing(database.read_usage()) as reader:
        totals = counted(database, Grouping.USER)["ann"]
        return totals.jobs, totals.memory_mib_ms / 1024_000, reader.complete_since_ms()


@pytest.mark.interop
def test_a_standby_counts_what_zookeeper_has_once_and_knows_what_it_lacks(place, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "ENDED_KEPT", 3)
    one, other, wide = tmp_path / "one.db", tmp_path / "other.db", database_module.MIRRORED_CONTAINERS + 50
    in_transactions(place, one, [ending(1), ending(2, wide)])
    in_transactions(place, other, [ending(3), lambda database: database.prune(0, keep=0)])
    in_transactions(place, other, [])
    in_transactions(place, one, [])
    assert seen(one) == seen(other) == (3, wide + 2, 0)

    in_transactions(place, one, [ending(number) for number in range(4, 9)])
    in_transactions(place, other, [])
    assert (seen(one), seen(other)) == ((8, wide + 7, 0), (6, wide + 5, 7000))
