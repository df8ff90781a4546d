"""A rich Capacity file, and a series of refreshes of one manager with Hadoop's answer to each."""

from tests.config.queue_support import keys

RICH = keys(
    "root.queues=etl,adhoc,one,team,users,flex,off; maximum-am-resource-percent=0.9; user.solo.max-parallel-apps=1",
    "root.etl.capacity=25; root.etl.accessible-node-labels=gpu; root.etl.accessible-node-labels.gpu.capacity=100",
    "root.accessible-node-labels.gpu.capacity=100; root.adhoc.accessible-node-labels= ",
    "root.adhoc.capacity=25; root.adhoc.maximum-capacity=25; root.adhoc.user-limit-factor=3",
    "root.adhoc.ordering-policy=fair; root.adhoc.minimum-user-limit-percent=33.3",
    "root.one.capacity=10; root.one.max-parallel-apps=1; root.one.user-limit-factor=-1",
    "root.team.capacity=20; root.team.queues=a,b; root.team.acl_submit_applications=ann,bob staff",
    "root.team.a.capacity=1w; root.team.a.user-limit-factor=20; root.team.a.maximum-allocation-mb=4096",
    "root.team.b.capacity=3w; root.team.b.user-limit-factor=20; root.team.b.maximum-application-lifetime=3600",
    "root.team.b.priority=2; root.team.b.disable_preemption=true",
    "root.users.capacity=10; root.users.auto-create-child-queue.enabled=true",
    "root.users.leaf-queue-template.capacity=20",
    "root.flex.capacity=10; root.flex.auto-queue-creation-v2.enabled=true",
    "root.flex.auto-queue-creation-v2.leaf-template.capacity=2w",
    "root.off.capacity=0; root.off.state=STOPPED",
)

_A_PARENT = "root.team.a.queues=x; root.team.a.x.capacity=1w"
_NO_OFF = "root.queues=etl,adhoc,one,team,users,flex"

# Each is a change to the last file that was taken, in which an empty value removes a key, and the words of its refusal.
STEPS = [
    ("root.etl.capacity=30; root.adhoc.capacity=20; root.etl.user-limit-factor=2", None),
    ("root.team.queues=b", "root.team.a cannot be removed while it is running"),
    ("root.team.queues=b,c; root.team.c.capacity=1w", "root.team.a cannot be removed"),
    ("root.team.queues=a,b,c; root.team.c.capacity=1w", None),
    ("root.team.queues=a,b; root.team.c.state=stopped", "root.team.c cannot be removed"),
    ("root.team.queues=a,b; root.team.c.state=STOPPED", None),
    (_A_PARENT, "root.team.a cannot become a parent"),
    ("root.team.a.auto-queue-creation-v2.enabled=true", "root.team.a cannot become a parent"),
    ("root.team.queues=", "root.team.a cannot be removed"),
    ("root.team.a.maximum-allocation-mb=2048", "the largest container of root.team.a cannot fall"),
    ("root.team.maximum-allocation-vcores=2", "the largest container of root.team.a cannot fall"),
    ("root.team.a.maximum-allocation-mb=6144", None),
    ("root.users.auto-create-child-queue.enabled=", "cannot be turned off, as in root.users"),
    ("root.flex.auto-create-child-queue.enabled=true", "cannot be turned on for a parent, as in root.flex"),
    ("root.team.auto-queue-creation-v2.enabled=true", None),
    ("root.team.auto-queue-creation-v2.enabled=", None),
    ("root.flex.auto-queue-creation-v2.enabled=", None),
    (f"{_NO_OFF}; root.off.state=", None),
    (f"{_A_PARENT}; root.team.a.state=STOPPED", None),
    ("root.team.a.state=; root.team.a.x.state=RUNNING", "root.team.a.x cannot start while root.team.a stays stopped"),
    ("root.team.a.queues=; root.team.a.state=", None),
    ("root.one.state=STOPPED", None),
    ("root.one.auto-create-child-queue.enabled=true; root.one.state=RUNNING", None),
    ("root.team.capacity=20w; legacy-queue-mode.enabled=false; root.etl.capacity=[memory=25%,vcores=2w]", "label gpu"),
]


def steps():
    """Yield the old settings, the new ones, and the words of the refusal or None."""
    old = RICH
    for change, refusal in STEPS:
        new = {key: value for key, value in (old | keys(change)).items() if value}
        yield old, new, refusal
        old = old if refusal else new
