"""Settings with the defaults that Hadoop gives them, for reading a Hadoop cluster's files or imitating one.

Mohair's own servers share those that have help. They ignore the others, or declare them with other defaults.
"""

from mohair.model.declarations import NM, Setting

LOG_RETAIN_S = Setting(f"{NM}log.retain-seconds", 10_800, min=0)
PMEM_CHECK = Setting(f"{NM}pmem-check-enabled", True)
VMEM_CHECK = Setting(f"{NM}vmem-check-enabled", True)
PORT_IN_NODE_NAME = Setting("yarn.scheduler.include-port-in-node-name", False)

# -1 stands for unset, and the node then decides.
NODE_MEMORY_MIB = Setting(f"{NM}resource.memory-mb", -1, min=-1)
"""A node's memory. Default: 80% of the machine, divided among the nodes."""
NODE_VCORES = Setting(f"{NM}resource.cpu-vcores", -1, min=-1, max=(1 << 23) - 1)  # 256 nodes still fit an int.
"""A node's vcores. Default: The machine's cores, and at least 8."""

MIN_MIB = Setting("yarn.scheduler.minimum-allocation-mb", 1024, min=0)
"""The smallest container's memory, and except under Fair the step to which sizes are rounded up."""
MIN_VCORES = Setting("yarn.scheduler.minimum-allocation-vcores", 1, min=0)
"""The same for vcores."""
MAX_MIB = Setting("yarn.scheduler.maximum-allocation-mb", 8192)
"""The largest container's memory."""
MAX_VCORES = Setting("yarn.scheduler.maximum-allocation-vcores", 4)
"""The same for vcores."""
WORKFLOW_TAG = Setting("yarn.workflow-id.tag-prefix", "workflowid:")
"""Under Capacity, the start of the tag that names an application's [workflow](queue-files.md#capacity)."""
INCREMENT_MIB = Setting("yarn.scheduler.increment-allocation-mb", 1024)
"""The step to which Fair rounds memory up. `yarn.resource-types.NAME.increment-allocation` wins, for any resource."""
INCREMENT_VCORES = Setting("yarn.scheduler.increment-allocation-vcores", 1)
"""The same for vcores."""
FAIR_PREEMPTION = Setting("yarn.scheduler.fair.preemption", False)
"""Whether Fair preempts."""

# How many containers Hadoop grants at one heartbeat. A count below 1 is no limit.
_FAIR, _HEARTBEAT, _INT_MIN = "yarn.scheduler.fair.", "yarn.scheduler.capacity.per-node-heartbeat.", -(1 << 31)
FAIR_ASSIGN_MULTIPLE = Setting(f"{_FAIR}assignmultiple", False)
FAIR_DYNAMIC_MAX_ASSIGN = Setting(f"{_FAIR}dynamic.max.assign", True)
FAIR_MAX_ASSIGN = Setting(f"{_FAIR}max.assign", -1, min=_INT_MIN)
CAPACITY_ASYNC = Setting("yarn.scheduler.capacity.schedule-asynchronously.enable", True)
CAPACITY_ASSIGN_MULTIPLE = Setting(f"{_HEARTBEAT}multiple-assignments-enabled", True)
CAPACITY_MAX_ASSIGN = Setting(f"{_HEARTBEAT}maximum-container-assignments", 100, min=_INT_MIN)
CAPACITY_MAX_OFF_SWITCH = Setting(f"{_HEARTBEAT}maximum-offswitch-assignments", 1, min=_INT_MIN)
