"""The kinds of thing that an application can wait for."""

from enum import StrEnum
from itertools import takewhile


class PendingReason(StrEnum):
    """The cause of a wait, in words that are the same for all who share it."""

    # The scheduler's.
    CLUSTER_FULL = "cluster full"
    FRAGMENTED = "room fragmented"
    QUEUE_MAXIMUM = "queue maximum"
    USER_LIMIT = "user limit"
    MASTER_LIMIT = "limit on masters"
    RUNNING_LIMIT = "limit on running jobs"
    ROOM_KEPT = "room kept for another job"
    LOCALITY = "preferred host"
    # The manager's.
    NO_NODE = "no usable node"
    SILENT_NODE = "silent node"
    RECOVERY = "manager restarted"
    REFUSED = "launches refused"
    # A job's own.
    HELD = "held"
    AFTER = "after another job"
    OWN_INSTANCES = "its own instances"
    # What a client concludes where the manager gives no cause.
    STARTING = "starting"
    UNKNOWN = "cause not known"


SCHEDULER_REASONS = tuple(takewhile(lambda reason: reason is not PendingReason.NO_NODE, PendingReason))
