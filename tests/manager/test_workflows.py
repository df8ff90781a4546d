"""Capacity gives an application the priority of the workflow that its tag names."""

import pytest

from tests.config.queue_support import HALVES, capacity
from tests.manager.world import World

QUEUES = f"{HALVES}; root.a.queues=x,y; root.a.x.capacity=50; root.a.y.capacity=50"
MAPPINGS = "workflow-priority-mappings=ETL:root.a:2, etl:root.a.x:3, big:root.b:99, top:root:4"
ENABLED = "workflow-priority-mappings-override.enable=true"


def priority(queue, tag, *settings):
    world = World(scheduler=capacity(QUEUES, MAPPINGS, "yarn.cluster.max-application-priority=10", *settings))
    return world.report(world.submit(queue=queue, tags=("other", tag), priority=7)).priority


@pytest.mark.parametrize(
    ("queue", "workflow", "expected"),
    [("x", "etl", 3), ("y", "etl", 2), ("b", "etl", 7), ("b", "big", 10), ("b", "top", 7), ("x", "unknown", 7)],
)
def test_the_nearest_queues_mapping_replaces_what_was_asked(queue, workflow, expected):
    assert priority(queue, f"workflowid:{workflow}", ENABLED) == expected


def test_mappings_count_only_when_enabled_and_under_the_tags_prefix():
    assert priority("x", "workflowid:etl") == 7
    assert priority("x", "flow=etl", ENABLED) == 7
    assert priority("x", "flow=etl", ENABLED, "yarn.workflow-id.tag-prefix=flow=") == 3
