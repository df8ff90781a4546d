"""What the blocking and the asyncio library have in common: all but the waiting."""

import logging
import os
import threading
from collections import deque
from collections.abc import Mapping, Sequence

from mohair.broker.connector import Connector
from mohair.broker.core import checks, inputs
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Ask, Caller, Event, PartReport, ReservationReport, Status
from mohair.broker.core.state import EvictionPolicy
from mohair.broker.feed import Feed, Latest
from mohair.broker.process import OwnProcess
from mohair.broker.settings import read_settings
from mohair.broker.shell import Shell
from mohair.model.errors import InputError, MohairError, WaitTimeoutError
from mohair.system.common import user_name

log = logging.getLogger("mohair.broker")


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


def new_id() -> str:
    return os.urandom(16).hex(":", 8)


def own_caller() -> Caller:
    """A program is the admin of its own broker. A service goes by what it establishes itself."""
    return Caller(user_name(), admin=True)


def new_shell(
    conf: str | os.PathLike[str] | None,
    given: Mapping[str, object] | None,
    connector: Connector | None,
    evicts: EvictionPolicy | None,
) -> Shell:
    settings, warnings = read_settings(given or {})
    for warning in warnings:
        log.warning("%s", warning)
    return Shell(settings, conf, connector, evicts)


def registration(client_id: str | None, address: str) -> inputs.Register:
    return inputs.Register(own_caller(), new_id() if client_id is None else client_id, address, new_id(), leased=False)


def names(given: Sequence[str], what: str) -> list[str]:
    if isinstance(given, str) or not all(isinstance(each, str) for each in given):
        raise InputError(f"{what} must be a list of strings, not {checks.shown(given)}")
    return list(given)


def admin_release(
    queues: Sequence[str], reservations: Sequence[str], handles: Sequence[str], cache: bool
) -> inputs.AdminRelease:
    lists = names(queues, "queues"), names(reservations, "reservations"), names(handles, "handles")
    return inputs.AdminRelease(*lists, cache)


class Tracked:
    """A reservation as its owner sees it. It is kept up to date without any call."""

    def __init__(self, feed: Feed, latest: Latest) -> None:
        self._feed = feed
        self._latest = latest

    def __repr__(self) -> str:
        return f"<reservation {self.id} {self.status}>"

    @property
    def report(self) -> ReservationReport:
        """The latest."""
        assert self._latest.report
        return self._latest.report

    @property
    def id(self) -> str:
        """Unique among all clients' live reservations."""
        return self.report.id

    @property
    def status(self) -> Status:
        """The latest."""
        return self.report.status

    @property
    def parts(self) -> tuple[PartReport, ...]:
        """One for each ask, in the same order."""
        return self.report.parts

    def _is_decided(self) -> bool:
        report = self.report
        return report.status is Status.ALLOCATED or any(part.status.ended for part in report.parts)

    def _require_whole(self, timeout: float | None) -> None:
        report = self.report
        for status in (report.status, *(part.status for part in report.parts)):
            if status.ended:
                raise ReservationEndedError(status, report)
        if report.status is not Status.ALLOCATED:
            raise WaitTimeoutError(f"the reservation {report.id} is still {report.status} after {timeout:g}s")


class Reader:
    """A place in a feed. Without a number to start after, it starts at the oldest event that is kept by then."""

    def __init__(self, feed: Feed, after: int | None = None) -> None:
        self._feed = feed
        self._after = after
        self._unread: deque[Event] = deque()
        self._lock = threading.Lock()

    def is_ready(self) -> bool:
        return bool(self._unread) or self._feed.last > (self._after or 0) or self._feed.closed is not None

    def is_finished(self) -> bool:
        return self._feed.closed is not None and not self._unread and self._feed.last == (self._after or 0)

    def take(self) -> Event | None:
        """After it has raised for missed events, it goes on from the oldest that is kept."""
        with self._lock:
            if not self._unread:
                try:
                    self._unread.extend(self._feed.after(self._after))
                except BrokerError:
                    self._after = None
                    raise
                self._after = self._unread[-1].number if self._unread else self._after
            return self._unread.popleft() if self._unread else None


class Registered:
    """A client. It puts its calls into the form that the core takes."""

    handle: str
    _feed: Feed
    _reader: Reader

    def _welcome(self, handle: str, feed: Feed) -> None:
        self.handle, self._feed, self._reader, self._caller = handle, feed, Reader(feed), own_caller()
        self._process = OwnProcess()

    def _needs_closing(self) -> bool:
        """A forked child that leaves its parent's `with` block must leave the parent's room alone."""
        return self._feed.closed is None and self._process.is_this()

    def _reader_for(self, callback: object) -> Reader:
        if not callable(callback):
            raise InputError(f"the callback is {checks.shown(callback)}, and must be a function of one event")
        return Reader(self._feed, self._feed.last)

    def _reserving(
        self, asks: Sequence[Ask], queue: str, gang: bool, user: str | None, given: str | None
    ) -> inputs.Reserve:
        if isinstance(asks, Ask):
            raise BrokerError(Code.ILLEGAL_ARGUMENT, "asks must be a list; write reserve([Ask(...)])")
        return inputs.Reserve(self._caller, self.handle, _id_or_new(given), user or "", queue, asks, gang)

    def _expanding(self, parent: Tracked | str, ask: Ask, given: str | None) -> inputs.Expand:
        if isinstance(parent, Tracked) and parent.status.ended and self._feed.closed is None:  # Its id may be reused.
            raise BrokerError(Code.UNKNOWN_PARENT, f"the reservation {parent.id} is {parent.status}")
        return inputs.Expand(self._caller, self.handle, _id_or_new(given), _id_of(parent), ask)

    def _releasing(self, reservation: Tracked | str) -> inputs.Release | None:
        """None if there is nothing left to do."""
        if self._feed.closed is not None or (isinstance(reservation, Tracked) and reservation.status.ended):
            return None
        return inputs.Release(self._caller, self.handle, _id_of(reservation))


def _id_or_new(given: str | None) -> str:
    return new_id() if given is None else given and _id_of(given)


def _id_of(reservation: Tracked | str) -> str:
    if isinstance(reservation, Tracked):
        return reservation.id
    checks.require_id(reservation, "the reservation's id")
    return reservation
