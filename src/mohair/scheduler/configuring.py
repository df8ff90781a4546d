"""Makes the policy that a queue file names, and checks that a running scheduler can switch to it."""

from mohair.model.errors import InputError
from mohair.model.queues import CapacitySettings, FairSettings
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.default import Default
from mohair.scheduler.policies.fifo import Fifo
from mohair.scheduler.policy import Policy
from mohair.scheduler.tree import Tree


def make_policy(settings: SchedulerSettings, tree: Tree) -> Policy:
    """Make the policy that the settings name. A cluster with no queue file starts without importing the others."""
    if isinstance(settings.queues, CapacitySettings):
        from mohair.scheduler.policies.capacity.policy import Capacity

        return Capacity(settings, tree, settings.queues)
    if isinstance(settings.queues, FairSettings):
        from mohair.scheduler.policies.fair.policy import Fair

        return Fair(settings, tree, settings.queues)
    return Default(settings, tree) if settings.queue else Fifo(settings, tree)


def next_policy(present: Policy, settings: SchedulerSettings) -> Policy:
    """Make the policy that is to replace the present one, changing nothing."""
    policy = make_policy(settings, tree := present.tree)
    if type(policy) is not type(present) and tree.root.applications:
        raise InputError(
            "those queues need another scheduler, and that can be changed only while no application is unfinished"
        )
    is_switched = policy.has_labels and settings.labels_enabled != present.settings.labels_enabled
    if is_switched and tree.root.applications and any(node.node_label for node in tree.nodes.values()):
        raise InputError("node labels can be switched on or off only while no application is unfinished")
    for queue in tree.queues.values():
        if queue.spec.dynamic and queue.spec.leaf and queue.applications:
            policy.recreate_queue(queue.spec.path)
    tree.check(policy.root)
    return policy
