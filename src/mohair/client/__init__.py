"""Clients for any YARN cluster, Mohair or Hadoop.

A cluster client submits and watches applications, a master client asks for containers, and a node client
starts them. Each comes for asyncio and in a blocking form. The names below are public; docs/python.md
is their guide.
"""

from mohair.client.blocking import ClusterClient, MasterClient, NodeClient
from mohair.client.cluster import AsyncClusterClient
from mohair.client.files import local_file
from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.model.errors import (
    AccessDeniedError,
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ContainerAlreadyStartedError,
    ContainerNotFoundError,
    InputError,
    InvalidAuxServiceError,
    InvalidContainerError,
    InvalidContainerReleaseError,
    InvalidLabelError,
    InvalidMasterRequestError,
    InvalidResourceRequestError,
    InvalidTokenError,
    MasterNotRegisteredError,
    MohairError,
    UnreachableError,
    UnsupportedCallError,
    WaitTimeoutError,
    YarnError,
)
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import (
    Allocation,
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    Container,
    ContainerReport,
    ContainerState,
    ContainerStatus,
    ExitStatus,
    FinalStatus,
    LogChunk,
    NodeReport,
    NodeState,
    QueueReport,
    Registration,
    Token,
)
from mohair.model.requests import AskKey, FileKind, Launch, LocalFile, Submission, Visibility
from mohair.model.resources import Resource

__all__ = [
    "AccessDeniedError",
    "Allocation",
    "ApplicationId",
    "ApplicationNotFoundError",
    "ApplicationReport",
    "ApplicationState",
    "AskKey",
    "AsyncClusterClient",
    "AsyncMasterClient",
    "AsyncNodeClient",
    "AttemptId",
    "AttemptNotFoundError",
    "AttemptReport",
    "AttemptState",
    "ClusterClient",
    "Container",
    "ContainerAlreadyStartedError",
    "ContainerId",
    "ContainerNotFoundError",
    "ContainerReport",
    "ContainerState",
    "ContainerStatus",
    "ExitStatus",
    "FileKind",
    "FinalStatus",
    "InputError",
    "InvalidAuxServiceError",
    "InvalidContainerError",
    "InvalidContainerReleaseError",
    "InvalidLabelError",
    "InvalidMasterRequestError",
    "InvalidResourceRequestError",
    "InvalidTokenError",
    "Launch",
    "LocalFile",
    "LogChunk",
    "MasterClient",
    "MasterNotRegisteredError",
    "MohairError",
    "NodeClient",
    "NodeId",
    "NodeReport",
    "NodeState",
    "QueueReport",
    "Registration",
    "Resource",
    "Submission",
    "Token",
    "UnreachableError",
    "UnsupportedCallError",
    "Visibility",
    "WaitTimeoutError",
    "YarnError",
    "local_file",
]
