"""The settings of SLS's `sls-runner.xml`, which say what a trace and a node file may leave out."""

from msgspec import Struct

from mohair.config.hadoop_defaults import NODE_MEMORY_MIB, NODE_VCORES
from mohair.config.properties import Properties
from mohair.config.queues.resources import read_types
from mohair.config.queues.values import Keys
from mohair.model.queues import MEMORY, VCORES, as_amounts, as_resource
from mohair.model.resources import GPU, Resource

FILE = "sls-runner.xml"

_MAX = 1 << 40
_NODE_HEARTBEAT = "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms"


class SlsSettings(Struct, frozen=True, kw_only=True):
    """The default sizes and heartbeat intervals.

    `sizes_nodes` says that `node` was set, and is not to be grown to fit the trace.
    """

    node: Resource = Resource(10240, 10)
    sizes_nodes: bool = False
    node_gpus: int = 8
    master: Resource = Resource(1024, 1)
    container: Resource = Resource(1024, 1)
    node_heartbeat_ms: int = 1000
    master_heartbeat_ms: int = 1000
    resource_types: frozenset[str] = frozenset()


def read_sls_settings(properties: Properties) -> SlsSettings:
    usual, types = SlsSettings(), frozenset(read_types(Keys(properties, "")))

    def size(prefix: str, memory_key: str, default: Resource) -> Resource:
        keys = {MEMORY: memory_key, VCORES: VCORES} | {name: name for name in types}
        amounts = as_amounts(default)
        for name, key in keys.items():
            minimum = 0 if name in types else 1
            amounts[name] = properties.integer(prefix + key, amounts.get(name, 0), minimum=minimum, maximum=_MAX)
        return as_resource(amounts)

    # A real cluster's files size its nodes too. They say -1 for "unset".
    real = Resource(properties.get(NODE_MEMORY_MIB), properties.get(NODE_VCORES))
    node = size("yarn.sls.nm.", "memory.mb", real.combine(usual.node, lambda own, other: own if own > 0 else other))
    real_heartbeat_ms = properties.integer(_NODE_HEARTBEAT, usual.node_heartbeat_ms)
    return SlsSettings(
        node=node,
        node_gpus=node.get(GPU) or usual.node_gpus,
        sizes_nodes=node != usual.node or "yarn.sls.nm.memory.mb" in properties,
        master=size("yarn.sls.am.container.", "memory", usual.master),
        container=size("yarn.sls.container.", "memory.mb", usual.container),
        node_heartbeat_ms=properties.integer("yarn.sls.nm.heartbeat.interval.ms", real_heartbeat_ms),
        master_heartbeat_ms=properties.integer("yarn.sls.am.heartbeat.interval.ms", usual.master_heartbeat_ms),
        resource_types=types,
    )
