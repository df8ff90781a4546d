"""Every method that Mohair calls or serves."""

from typing import Generic, TypeVar

from google.protobuf.message import Message
from msgspec import Struct

from mohair.wire import pb

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

CLIENT = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
MASTER = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
NODE = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
TRACKER = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB"
ADMIN = "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB"
NAMENODE = "org.apache.hadoop.hdfs.protocol.ClientProtocol"
MAPREDUCE_HISTORY = "org.apache.hadoop.mapreduce.v2.api.HSClientProtocolPB"
LOGS = "mohair.Logs"


class Call(Struct, Generic[Request, Response], frozen=True):
    """An RPC method, and the types of its messages."""

    protocol: str
    name: str
    request: type[Request]
    response: type[Response]


NEW_APPLICATION = Call(CLIENT, "getNewApplication", pb.GetNewApplicationRequestProto, pb.GetNewApplicationResponseProto)
SUBMIT = Call(CLIENT, "submitApplication", pb.SubmitApplicationRequestProto, pb.SubmitApplicationResponseProto)
KILL = Call(CLIENT, "forceKillApplication", pb.KillApplicationRequestProto, pb.KillApplicationResponseProto)
FAIL_ATTEMPT = Call(
    CLIENT, "failApplicationAttempt", pb.FailApplicationAttemptRequestProto, pb.FailApplicationAttemptResponseProto
)
SIGNAL = Call(CLIENT, "signalToContainer", pb.SignalContainerRequestProto, pb.SignalContainerResponseProto)
MOVE = Call(
    CLIENT,
    "moveApplicationAcrossQueues",
    pb.MoveApplicationAcrossQueuesRequestProto,
    pb.MoveApplicationAcrossQueuesResponseProto,
)
SET_PRIORITY = Call(
    CLIENT,
    "updateApplicationPriority",
    pb.UpdateApplicationPriorityRequestProto,
    pb.UpdateApplicationPriorityResponseProto,
)
SET_LIFETIME = Call(
    CLIENT,
    "updateApplicationTimeouts",
    pb.UpdateApplicationTimeoutsRequestProto,
    pb.UpdateApplicationTimeoutsResponseProto,
)
APPLICATION = Call(
    CLIENT, "getApplicationReport", pb.GetApplicationReportRequestProto, pb.GetApplicationReportResponseProto
)
APPLICATIONS = Call(CLIENT, "getApplications", pb.GetApplicationsRequestProto, pb.GetApplicationsResponseProto)
ATTEMPT = Call(
    CLIENT,
    "getApplicationAttemptReport",
    pb.GetApplicationAttemptReportRequestProto,
    pb.GetApplicationAttemptReportResponseProto,
)
ATTEMPTS = Call(
    CLIENT, "getApplicationAttempts", pb.GetApplicationAttemptsRequestProto, pb.GetApplicationAttemptsResponseProto
)
CONTAINER = Call(CLIENT, "getContainerReport", pb.GetContainerReportRequestProto, pb.GetContainerReportResponseProto)
CONTAINERS = Call(CLIENT, "getContainers", pb.GetContainersRequestProto, pb.GetContainersResponseProto)
NODES = Call(CLIENT, "getClusterNodes", pb.GetClusterNodesRequestProto, pb.GetClusterNodesResponseProto)
METRICS = Call(CLIENT, "getClusterMetrics", pb.GetClusterMetricsRequestProto, pb.GetClusterMetricsResponseProto)
QUEUE = Call(CLIENT, "getQueueInfo", pb.GetQueueInfoRequestProto, pb.GetQueueInfoResponseProto)
RESOURCE_TYPES = Call(
    CLIENT, "getResourceTypeInfo", pb.GetAllResourceTypeInfoRequestProto, pb.GetAllResourceTypeInfoResponseProto
)
QUEUE_RIGHTS = Call(
    CLIENT, "getQueueUserAcls", pb.GetQueueUserAclsInfoRequestProto, pb.GetQueueUserAclsInfoResponseProto
)
LABELS = Call(CLIENT, "getClusterNodeLabels", pb.GetClusterNodeLabelsRequestProto, pb.GetClusterNodeLabelsResponseProto)
NODES_TO_LABELS = Call(CLIENT, "getNodeToLabels", pb.GetNodesToLabelsRequestProto, pb.GetNodesToLabelsResponseProto)
LABELS_TO_NODES = Call(CLIENT, "getLabelsToNodes", pb.GetLabelsToNodesRequestProto, pb.GetLabelsToNodesResponseProto)
ATTRIBUTES = Call(
    CLIENT,
    "getClusterNodeAttributes",
    pb.GetClusterNodeAttributesRequestProto,
    pb.GetClusterNodeAttributesResponseProto,
)
ATTRIBUTES_TO_NODES = Call(
    CLIENT, "getAttributesToNodes", pb.GetAttributesToNodesRequestProto, pb.GetAttributesToNodesResponseProto
)
NODES_TO_ATTRIBUTES = Call(
    CLIENT, "getNodesToAttributes", pb.GetNodesToAttributesRequestProto, pb.GetNodesToAttributesResponseProto
)
MANAGER_TOKEN = Call(
    CLIENT, "getDelegationToken", pb.GetDelegationTokenRequestProto, pb.GetDelegationTokenResponseProto
)
RENEW_TOKEN = Call(
    CLIENT, "renewDelegationToken", pb.RenewDelegationTokenRequestProto, pb.RenewDelegationTokenResponseProto
)
CANCEL_TOKEN = Call(
    CLIENT, "cancelDelegationToken", pb.CancelDelegationTokenRequestProto, pb.CancelDelegationTokenResponseProto
)

HDFS_TOKEN = Call(NAMENODE, "getDelegationToken", pb.GetDelegationTokenRequestProto, pb.GetDelegationTokenResponseProto)
FILE_INFO = Call(NAMENODE, "getFileInfo", pb.GetFileInfoRequestProto, pb.GetFileInfoResponseProto)
MAPREDUCE_JOB = Call(MAPREDUCE_HISTORY, "getJobReport", pb.GetJobReportRequestProto, pb.GetJobReportResponseProto)

REGISTER = Call(
    MASTER,
    "registerApplicationMaster",
    pb.RegisterApplicationMasterRequestProto,
    pb.RegisterApplicationMasterResponseProto,
)
ALLOCATE = Call(MASTER, "allocate", pb.AllocateRequestProto, pb.AllocateResponseProto)
FINISH = Call(
    MASTER, "finishApplicationMaster", pb.FinishApplicationMasterRequestProto, pb.FinishApplicationMasterResponseProto
)

START = Call(NODE, "startContainers", pb.StartContainersRequestProto, pb.StartContainersResponseProto)
STOP = Call(NODE, "stopContainers", pb.StopContainersRequestProto, pb.StopContainersResponseProto)
STATUSES = Call(NODE, "getContainerStatuses", pb.GetContainerStatusesRequestProto, pb.GetContainerStatusesResponseProto)
RESIZE = Call(NODE, "updateContainer", pb.ContainerUpdateRequestProto, pb.ContainerUpdateResponseProto)
GROW = Call(
    NODE,
    "increaseContainersResource",
    pb.IncreaseContainersResourceRequestProto,
    pb.IncreaseContainersResourceResponseProto,
)
SIGNAL_AT_NODE = Call(NODE, "signalToContainer", pb.SignalContainerRequestProto, pb.SignalContainerResponseProto)
LOCALIZE = Call(NODE, "localize", pb.ResourceLocalizationRequestProto, pb.ResourceLocalizationResponseProto)
LOCALIZATIONS = Call(
    NODE, "getLocalizationStatuses", pb.GetLocalizationStatusesRequestProto, pb.GetLocalizationStatusesResponseProto
)
REINITIALIZE = Call(
    NODE, "reInitializeContainer", pb.ReInitializeContainerRequestProto, pb.ReInitializeContainerResponseProto
)
RESTART = Call(NODE, "restartContainer", pb.ContainerIdProto, pb.RestartContainerResponseProto)
ROLL_BACK = Call(NODE, "rollbackLastReInitialization", pb.ContainerIdProto, pb.RollbackResponseProto)
COMMIT = Call(NODE, "commitLastReInitialization", pb.ContainerIdProto, pb.CommitResponseProto)

JOIN = Call(TRACKER, "registerNodeManager", pb.RegisterNodeManagerRequestProto, pb.RegisterNodeManagerResponseProto)
HEARTBEAT = Call(TRACKER, "nodeHeartbeat", pb.NodeHeartbeatRequestProto, pb.NodeHeartbeatResponseProto)
LEAVE = Call(
    TRACKER, "unRegisterNodeManager", pb.UnRegisterNodeManagerRequestProto, pb.UnRegisterNodeManagerResponseProto
)

REFRESH_QUEUES = Call(ADMIN, "refreshQueues", pb.RefreshQueuesRequestProto, pb.RefreshQueuesResponseProto)
REFRESH_NODES = Call(ADMIN, "refreshNodes", pb.RefreshNodesRequestProto, pb.RefreshNodesResponseProto)
DRAINING_NODES = Call(
    ADMIN,
    "checkForDecommissioningNodes",
    pb.CheckForDecommissioningNodesRequestProto,
    pb.CheckForDecommissioningNodesResponseProto,
)
ADD_LABELS = Call(
    ADMIN, "addToClusterNodeLabels", pb.AddToClusterNodeLabelsRequestProto, pb.AddToClusterNodeLabelsResponseProto
)
REMOVE_LABELS = Call(
    ADMIN,
    "removeFromClusterNodeLabels",
    pb.RemoveFromClusterNodeLabelsRequestProto,
    pb.RemoveFromClusterNodeLabelsResponseProto,
)
REPLACE_LABELS = Call(
    ADMIN, "replaceLabelsOnNodes", pb.ReplaceLabelsOnNodeRequestProto, pb.ReplaceLabelsOnNodeResponseProto
)
GROUPS = Call(ADMIN, "getGroupsForUser", pb.GetGroupsForUserRequestProto, pb.GetGroupsForUserResponseProto)

# Mohair's own. Hadoop answers that it has no such method, and callers then poll.
CAPABILITIES = Call(CLIENT, "mohairCapabilities", pb.CapabilitiesRequest, pb.CapabilitiesResponse)
AWAIT_STATE = Call(CLIENT, "mohairAwaitState", pb.AwaitRequest, pb.AwaitResponse)
AWAIT_UPDATES = Call(MASTER, "mohairAwaitNews", pb.AwaitRequest, pb.AwaitResponse)
AWAIT_COMMANDS = Call(TRACKER, "mohairAwaitOrders", pb.AwaitRequest, pb.AwaitResponse)
DRAIN = Call(ADMIN, "mohairDrain", pb.DrainRequest, pb.DrainResponse)
READ_LOGS = Call(LOGS, "mohairReadLogs", pb.ReadLogsRequest, pb.ReadLogsResponse)
LOG_FILES = Call(LOGS, "mohairLogFiles", pb.LogFilesRequest, pb.LogFilesResponse)
LIST_RESULTS = Call(LOGS, "mohairListResults", pb.JobMessage, pb.JobMessage)  # model/results.py has the bodies.
READ_RESULTS = Call(LOGS, "mohairReadResults", pb.JobMessage, pb.JobMessage)
DELETE_RESULTS = Call(LOGS, "mohairDeleteResults", pb.JobMessage, pb.JobMessage)
USAGE = Call(CLIENT, "mohairUsage", pb.JobMessage, pb.JobMessage)  # model/usage.py has the bodies.
CLIENT_SETTINGS = Call(TRACKER, "mohairClientSettings", pb.ClientSettingsRequest, pb.ClientSettingsResponse)
ISSUE_TOKEN = Call(CLIENT, "mohairIssueToken", pb.IssueTokenRequest, pb.IssueTokenResponse)
LIST_TOKENS = Call(CLIENT, "mohairListTokens", pb.TokensRequest, pb.TokensResponse)
REVOKE_TOKENS = Call(CLIENT, "mohairRevokeTokens", pb.TokensRequest, pb.TokensResponse)
STAGING_TICKETS = Call(CLIENT, "mohairStagingTickets", pb.StagingRequest, pb.StagingResponse)

# A reply to READ_LOGS holds this much if there is that much to read, and never more.
LOG_READ_BYTES = 1 << 20
# None of Mohair's own calls waits longer, so each is answered well within a client's time limit.
MAX_WAIT_S = 30.0
