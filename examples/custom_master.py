"""An application master that runs three containers and reports how they ended.

Run from a terminal it is an unmanaged master; run as the `master` of a submission it is a managed one.
"""

import os

from mohair.client import ClusterClient, FinalStatus, Launch, MasterClient, NodeClient, Resource, Submission


def conduct(manager: MasterClient) -> None:
    statuses: list[int] = []
    with manager, NodeClient(manager.node_tokens) as nodes:
        manager.register()
        manager.ask(Resource(memory_mib=512, vcores=1), count=3)
        while len(statuses) < 3:
            allocation = manager.allocate(progress=len(statuses) / 3, wait=10)
            for container in allocation.granted:
                nodes.start(container, Launch("echo hello from $CONTAINER_ID"))
            statuses += [status.exit_status for status in allocation.completed]
        outcome = FinalStatus.FAILED if any(statuses) else FinalStatus.SUCCEEDED
        manager.finish(outcome, f"exit statuses: {statuses}")


if "CONTAINER_ID" in os.environ:
    conduct(MasterClient.in_container())
else:
    with ClusterClient() as cluster:
        application = cluster.submit(Submission(name="example"))
        conduct(cluster.master(application))
        print(application, cluster.application(application).diagnostics)
