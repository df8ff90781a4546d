"""The broker's errors. The numbers of its codes are those of Cloudera's Llama."""

from enum import IntEnum
from typing import Self

from mohair.broker.core.records import ReservationReport, Status
from mohair.model.errors import MohairError


class Code(IntEnum):
    """Why a call was refused. Each has its `meaning` in words."""

    meaning: str

    def __new__(cls, number: int, meaning: str = "") -> Self:
        code = int.__new__(cls, number)
        code._value_, code.meaning = number, meaning
        return code

    INTERNAL = 1, "A fault in the broker"
    ILLEGAL_ARGUMENT = 10, "A field is missing or wrong"
    CLIENT_ID_TAKEN = 100, "The client id is registered with another address"
    CONFLICTING_REGISTRATION = 101, "The id and the address belong to two different clients"
    UNKNOWN_HANDLE = 102, "The handle is unknown, has lapsed, or is another caller's"
    EVENTS_MISSED = 103, "The reader fell further behind than the broker keeps events"
    NOT_OWNER = 150, "The reservation is another client's, or the call is for admins"
    QUEUE_FULL = 160, "The queue has as many reservations as it may"
    UNKNOWN_PARENT = 170, "The reservation to expand is unknown"
    PARENT_IS_EXPANSION = 171, "An expansion cannot be expanded"
    PARENT_NOT_ALLOCATED = 172, "The reservation to expand is not ALLOCATED"
    OVER_NODE_VCORES = 173, "The asks on one node add up to more vcores than it has"
    OVER_NODE_MEMORY = 174, "The asks on one node add up to more memory than it has"
    UNKNOWN_NODE = 175, "No running node has that name"
    NO_RESERVATION_ID = 177, "The reservation has no id"
    NO_EXPANSION_ID = 178, "The expansion has no id"
    CANNOT_CONNECT = 300, "The broker cannot reach the cluster, or has stopped"
    CANNOT_REGISTER = 301, "The queue's master could not register"
    CANNOT_SUBMIT = 302, "The queue's application could not be submitted"
    MASTER_TIMED_OUT = 303, "The queue's master did not start in time"
    MASTER_FAILED = 304, "The queue's master failed"
    NO_NODE_LIST = 305, "The cluster's nodes could not be listed"
    NODE_GONE = 306, "The node left before the reservation was placed"
    OVER_MAXIMUM_VCORES = 307, "A container would have more vcores than the cluster allows"
    OVER_MAXIMUM_MEMORY = 308, "A container would have more memory than the cluster allows"
    CONTAINER_OVER_NODE_VCORES = 309, "Once rounded, a container would have more vcores than its node"
    CONTAINER_OVER_NODE_MEMORY = 310, "Once rounded, a container would have more memory than its node"
    NO_MASTER_TOKEN = 312, "The cluster gave the queue's master no token"
    USER_NOT_ALLOWED = 400, "The user may not use the queue, or the caller may not act for the user"
    NO_PLACEMENT = 401, "No queue takes the user"


class BrokerError(MohairError):
    """A call was refused, and changed nothing."""

    code: Code
    message: str

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} (code {self.code:d})"


class ReservationEndedError(MohairError):
    """A reservation that was waited for will never be whole. `status` is that of what ended: it, or a part of it."""

    status: Status
    report: ReservationReport

    def __init__(self, status: Status, report: ReservationReport) -> None:
        super().__init__(status, report)
        self.status = status
        self.report = report

    def __str__(self) -> str:
        what = "the" if self.report.status.ended else "a part of the"
        return f"{what} reservation {self.report.id} is {self.status}: {self.report.reason or 'its client released it'}"
