"""Clients for any YARN cluster, Mohair or Hadoop. They know one only by its client files and its ports.

Public:           `cluster` submits and watches, `master` asks for containers, and `node` starts them. `blocking` has
                  the same without asyncio, `arguments` checks what they are given, and `files` describes a local file.
                  `listing` filters the applications, `usage` sums them, and `priorities` refuses one that would not
                  count.
Only for Hadoop:  `delegation` fetches tokens under Kerberos, and `explain_hadoop` explains a wait.
For `master`:     `changes` keeps the resizes that it has asked for, `refusals` finds the fault in a refused call, and
                  `lost` the containers that did not outlive a Hadoop manager.
For commands:     `doctor` is `mohair doctor`, and `admin` is `mohair drain` and `mohair queues apply`.

A caller's connections are in `mohair.net.session`. Files go through `mohair.staging`, and output through `mohair.logs`.

A job's master is shipped with this package, so it may need no compiled code but msgspec and protobuf.
"""

from mohair.client.blocking import ClusterClient, MasterClient, NodeClient
from mohair.client.cluster import AsyncClusterClient, ClusterInfo
from mohair.client.files import local_file
from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.model.constraints import AllOf, AnyOf, Cardinality
from mohair.model.errors import (
    AccessDeniedError,
    ApplicationNotFoundError,
    AttemptNotFoundError,
    AuthenticationError,
    ContainerAlreadyStartedError,
    ContainerNotFoundError,
    FileSystemError,
    InputError,
    InvalidAuxServiceError,
    InvalidContainerError,
    InvalidContainerReleaseError,
    InvalidLabelError,
    InvalidMasterRequestError,
    InvalidResourceRequestError,
    InvalidTokenError,
    LogsMissingError,
    MasterNotRegisteredError,
    MohairError,
    ProtocolError,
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
    NodeQueueStatus,
    NodeReport,
    NodeState,
    NodeTraits,
    Phase,
    Preempted,
    QueueReport,
    Registration,
    Signal,
    Token,
)
from mohair.model.requests import (
    AskKey,
    ExecutionType,
    FileKind,
    Launch,
    LocalFile,
    Rejection,
    RejectionReason,
    Resize,
    ResizeKind,
    ResizeRefusal,
    Retry,
    Submission,
    Visibility,
)
from mohair.model.resources import Resource
from mohair.model.usage import Grouping, Usage, UsageRow
from mohair.model.utilization import Measured, Utilization

__all__ = [
    "AccessDeniedError",
    "AllOf",
    "Allocation",
    "AnyOf",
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
    "AuthenticationError",
    "Cardinality",
    "ClusterClient",
    "ClusterInfo",
    "Container",
    "ContainerAlreadyStartedError",
    "ContainerId",
    "ContainerNotFoundError",
    "ContainerReport",
    "ContainerState",
    "ContainerStatus",
    "ExecutionType",
    "ExitStatus",
    "FileKind",
    "FileSystemError",
    "FinalStatus",
    "Grouping",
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
    "LogsMissingError",
    "MasterClient",
    "MasterNotRegisteredError",
    "Measured",
    "MohairError",
    "NodeClient",
    "NodeId",
    "NodeQueueStatus",
    "NodeReport",
    "NodeState",
    "NodeTraits",
    "Phase",
    "Preempted",
    "ProtocolError",
    "QueueReport",
    "Registration",
    "Rejection",
    "RejectionReason",
    "Resize",
    "ResizeKind",
    "ResizeRefusal",
    "Resource",
    "Retry",
    "Signal",
    "Submission",
    "Token",
    "UnreachableError",
    "UnsupportedCallError",
    "Usage",
    "UsageRow",
    "Utilization",
    "Visibility",
    "WaitTimeoutError",
    "YarnError",
    "local_file",
]
