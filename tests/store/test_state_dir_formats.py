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
def state_dir(tmp_path):
    state_dir = StateDir(tmp_path / "home")
    state_dir.prepare()
    return state_dir


def test_a_cluster_comes_back_with_its_settings(own_mohair, state_dir):
    (state_dir.path / "settings.json").write_text(SETTINGS_1)
    assert [node["capacity"]["memory_mib"] for node in own_mohair.json("nodes")] == [3072, 3072]


def test_the_record_of_a_running_cluster_is_read(state_dir):
    (state_dir.path / "running.json").write_text(RUNNING_1)
    with state_dir.locked("cluster"):
        running = state_dir.running()
    assert (running.pid, running.address, running.embedded, running.cluster_config.nodes) == (
        7,
        "127.0.0.1:8032",
        True,
        2,
    )


def test_queues_that_were_applied_to_a_manager_are_read(state_dir):
    with contextlib.closing(Database(state_dir.database)) as database:
        database.put_value("queues", APPLIED_QUEUES_1)
        cluster_config = with_applied_queues(database, ClusterConfig(nodes=0))
    assert cluster_config.settings["yarn.scheduler.capacity.root.queues"] == "etl"


def test_a_newer_format_is_refused(state_dir):
    (state_dir.path / "settings.json").write_text('{"format": 2, "nodes": "many"}')
    with pytest.raises(StoreError, match="has format 2, and this Mohair reads 1"):
        state_dir.cluster_config()
