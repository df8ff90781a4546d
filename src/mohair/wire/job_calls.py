"""The calls about a job, which the manager serves for those that it hosts, and a job's master for its own.

Each is an RPC method whose request and answer are a `JobMessage`, with one of `model.job_reports` in it as JSON.
A tunnel's input or standard output follows that as it is, after a zero byte, since base64 would be most of its cost.
"""

from typing import Generic, TypeVar

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair.model import job_reports as bodies
from mohair.model.errors import ProtocolError
from mohair.model.filters import ListPage, ListRequest
from mohair.model.ids import ApplicationId
from mohair.model.tunnels import TunnelCall, TunnelReply, Write
from mohair.wire import pb
from mohair.wire.calls import CLIENT, Call

Request = TypeVar("Request")
Reply = TypeVar("Reply")
T = TypeVar("T")


class JobCall(Struct, Generic[Request, Reply], frozen=True):
    """One of these calls, and the types of its bodies."""

    method: Call[pb.JobMessage, pb.JobMessage]
    request: type[Request]
    reply: type[Reply]


def _call(name: str, request: type[Request], reply: type[Reply]) -> JobCall[Request, Reply]:
    return JobCall(Call(CLIENT, name, pb.JobMessage, pb.JobMessage), request, reply)


NEW = _call("mohairNewJob", bodies.Empty, bodies.NewJob)
LIST = _call("mohairListApplications", ListRequest, ListPage)
SUBMIT = _call("mohairSubmitJob", bodies.JobSubmission, bodies.Accepted)
STATUS = _call("mohairJobStatus", bodies.StatusRequest, bodies.JobReport)
FOLLOW = _call("mohairFollowJob", bodies.FollowRequest, bodies.FollowReply)
DEFINITION = _call("mohairJobDefinition", bodies.Empty, bodies.KeptDefinition)
CHANGE = _call("mohairChangeJob", bodies.JobChange, bodies.Done)
READ_STORE = _call("mohairReadStore", bodies.StoreRead, bodies.StoreReply)
WRITE_STORE = _call("mohairWriteStore", bodies.StoreWrite, bodies.StoreReply)
TUNNEL = _call("mohairTunnel", TunnelCall, TunnelReply)  # A manager passes it on to a node.


def message(body: object, application: ApplicationId | None = None) -> pb.JobMessage:
    made = pb.JobMessage(body=_encoded(body))
    if application:
        made.application.cluster_timestamp, made.application.id = application.cluster_timestamp, application.number
    return made


def read_body(data: bytes, kind: type[T]) -> T:
    """Decode the JSON of a `JobMessage`, or of one of the fields for jobs in a node's calls."""
    try:
        return _decoded(data, kind)
    except DecodeError as error:
        raise ProtocolError(f"a {kind.__name__} cannot be read: {error}") from None


def _encoded(body: object) -> bytes:
    if isinstance(body, TunnelCall) and isinstance(write := body.action, Write):
        return b"\0".join((json.encode(replace(body, action=Write(write.offset, b""))), write.data))
    if isinstance(body, TunnelReply):
        return b"\0".join((json.encode(replace(body, output=(b"", body.output[1]))), body.output[0]))
    return json.encode(body)


def _decoded(data: bytes, kind: type[T]) -> T:
    text, _, raw = data.partition(b"\0")
    body = json.decode(text, type=kind)
    if isinstance(body, TunnelCall) and isinstance(body.action, Write):
        return replace(body, action=Write(body.action.offset, raw))
    return replace(body, output=(raw, body.output[1])) if isinstance(body, TunnelReply) else body
