"""Reads the settings of opportunistic containers, for a cluster and for the simulator."""

from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.model.declarations import NM, RM, Setting

ENABLED = Setting(f"{RM}opportunistic-container-allocation.enabled", False)
"""Grant [opportunistic containers](scheduling.md#opportunistic-containers). Otherwise every ask is guaranteed."""
_QUEUE_LIMIT = Setting(f"{NM}opportunistic-containers-max-queue-length", 0, min=0, max=(1 << 31) - 1)
"""How many may wait on a node. With 0 it takes none. Default: 10 where they are enabled, and else Hadoop's 0."""


def read_queue_limit(properties: Properties) -> int:
    return properties.get(replace(_QUEUE_LIMIT, default=10) if properties.get(ENABLED) else _QUEUE_LIMIT)
