"""What a release stored must open in every later one, so these samples never change."""

import contextlib

import pytest

from mohair.config.cluster_config import ClusterConfig
from mohair.manager.refresh import with_applied_queues
from mohair.model.errors import StoreError
from mohair.store.database import Database
from mohair.store.state_dir import StateDir

SETTINGS_1 = """{"format": 1, "nodes": 2, "settings": {"yarn.nodemanager.resource.memory-mb": "3072"},
"allocations": null, "directory": "/etc/hadoop/conf", "overrides": {"yarn.nodemanager.resource.memory-mb": "3072"}}"""
RUNNING_1 = f"""{{"format": 1, "pid": 7, "version": "0.1.0", "embedded": true, "warnings": ["a warning"],
"addresses": {{"yarn.resourcemanager.address": "127.0.0.1:8032"}}, "recipe": {SETTINGS_1}}}"""
# `replaced` has the digest of a manager that was given no queues.
APPLIED_QUEUES_1 = {
    "queues": {
        "settings": {"yarn.scheduler.capacity.root.queues": "etl", "yarn.scheduler.capacity.root.etl.capacity": "100"},
        "allocations": None,
    },
    "replaced": ["e1db152142a05c7e"],
}


@pytest.fixture
def home(tmp_path):
    home = StateDir(tmp_path / "home")
    home.prepare()
    return home


def test_a_cluster_comes_back_with_its_settings(own_mohair, home):
    (home.path / "settings.json").write_text(SETTINGS_1)
    assert [node["capacity"]["memory_mib"] for node in own_mohair.json("nodes")] == [3072, 3072]


def test_a_running_clusters_record(home):
    (home.path / "running.json").write_text(RUNNING_1)
    with home.locked("cluster"):
        running = home.running()
    assert (running.pid, running.address, running.embedded, running.cluster_config.nodes) == (
        7,
        "127.0.0.1:8032",
        True,
        2,
    )


def test_queues_that_were_applied_to_a_manager(home):
    with contextlib.closing(Database(home.database)) as database:
        database.put_value("queues", APPLIED_QUEUES_1)
        cluster_config = with_applied_queues(database, ClusterConfig(nodes=0))
    assert cluster_config.settings["yarn.scheduler.capacity.root.queues"] == "etl"


def test_a_newer_format_is_refused(home):
    (home.path / "settings.json").write_text('{"format": 2, "nodes": "many"}')
    with pytest.raises(StoreError, match="has format 2, and this Mohair reads 1"):
        home.cluster_config()
