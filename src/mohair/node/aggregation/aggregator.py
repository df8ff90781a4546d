"""Aggregates each application's logs once it has ended on a node, and tries again until that succeeds."""

import asyncio
import logging
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from mohair.config.storage import LogTarget
from mohair.logs.files import LogFiles
from mohair.model.errors import InputError, MohairError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.units import MIB
from mohair.net.backoff import backoff
from mohair.net.tasks import Background, wait_for_event
from mohair.net.threads import in_thread
from mohair.node.aggregation import pending
from mohair.node.aggregation.pending import Fact, Facts, Pending
from mohair.node.state_store import ContainerRecord
from mohair.system.accounts import account_of
from mohair.system.files import remove_tree
from mohair.wire import pb
from mohair.wire.convert import basics

T = TypeVar("T")

_AT_ONCE = 2
_RETRY_S = 2.0, 3600.0
_LAST_TRY_S = 20.0
_GATHER_S = 0.1  # For the facts of a local cluster's copies, whose originals stay if a crash loses one.
_MAX_COPY_BYTES = 256 * MIB
_LEFT_FREE_BYTES = 1024 * MIB

log = logging.getLogger(__name__)


class LogAggregator:
    """One node's log aggregation. It does nothing while it has no `target`, which a manager may give it later.

    What is pending is in `directory`, which the nodes of a process share. `conf` has the client files. If it
    `gives_files`, a mounted file goes to its user's account. `on_report` is called when the manager should be told.
    """

    def __init__(
        self,
        node: NodeId,
        index: int,
        directory: Path,
        logs: LogFiles,
        conf: Path,
        gives_files: bool,
        on_report: Callable[[], None],
    ) -> None:
        self.target: LogTarget | None = None
        self._node, self._index, self._directory = node, index, directory
        self._logs, self._conf, self._gives_files, self._on_report = logs, conf, gives_files, on_report
        self._awaited: dict[ApplicationId, set[Pending]] = {}  # More than one if the node's address has changed.
        self._ended: set[Pending] = set()
        self._tokens: dict[ApplicationId, bytes] = {}
        self._reports: dict[ApplicationId, pb.LogAggregationReportProto] = {}
        self._thread = ThreadPoolExecutor(1, "log-aggregation")  # So the files are read and written in order.
        self._unwritten: dict[Pending, list[Fact]] = {}
        self._uploads = Background()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._closing = asyncio.Event()

    @property
    def awaited(self) -> list[ApplicationId]:
        """The applications of whose ends the manager must tell this node."""
        return list(self._awaited)

    @property
    def pending(self) -> set[ApplicationId]:
        """The applications whose logs must stay on the node."""
        return {*self._awaited, *(each.application for each in self._ended)}

    async def recover(self, node_count: int) -> None:
        """Carry on with what an earlier agent left. If it had more nodes, their parts are shared out."""

        def load() -> list[tuple[Pending, bool]]:
            found = filter(None, map(pending.read, self._directory.glob("*")))
            return [(each.pending, each.ended) for each in found if each.pending.index % node_count == self._index]

        for each, has_ended in await asyncio.to_thread(load):
            self._report(each.application, "LOG_RUNNING")
            if has_ended:
                self._start(each, has_ended=True)
            else:
                self._awaited.setdefault(each.application, set()).add(each)

    def add(self, record: ContainerRecord, is_jobs: bool) -> None:
        """Note that a container has logs here. It waits for no disk."""
        if not self.target or (is_jobs and self.target.is_copy):
            return
        application = record.id.application
        if application not in self._awaited:
            self._report(application, "LOG_RUNNING")
        self._awaited.setdefault(application, set()).add(each := self._pending_of(record))
        self._append(each, Fact(container=record.id))

    def keep_tokens(self, record: ContainerRecord, tokens: bytes) -> None:
        """Keep the tokens of a container that has been added, if they are needed to write its logs."""
        application, is_needed = record.id.application, self.target and self.target.root.scheme == "hdfs"
        if tokens and is_needed and application in self._awaited and self._tokens.get(application) != tokens:
            self._tokens[application] = tokens
            self._append(self._pending_of(record), Fact(tokens=tokens))

    def end_application(self, application: ApplicationId) -> None:
        """Begin to aggregate an application's logs. None of its containers may be running."""
        self._tokens.pop(application, None)
        for each in self._awaited.pop(application, ()):
            self._append(each, Fact(ended=True))
            self._start(each, has_ended=True)

    def take_reports(self) -> list[pb.LogAggregationReportProto]:
        """Return what has changed since the last heartbeat."""
        reports, self._reports = self._reports, {}
        return list(reports.values())

    async def finish(self) -> None:
        """Try once more, as the node leaves, and for applications that go on elsewhere too. No container may run."""
        self._closing.set()
        for each in (each for of_one in self._awaited.values() for each in of_one):
            self._start(each, has_ended=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_TRY_S):
                await self._uploads.drain()

    async def close(self) -> None:
        await self._uploads.cancel()
        self._write_facts()
        await asyncio.to_thread(self._thread.shutdown)

    def prune_copies(self) -> None:
        """Remove a local cluster's copies of the logs that are no longer kept. Blocks."""
        if self.target and self.target.is_copy:
            for directory in Path(self.target.root.path).glob("*/*/*/application_*"):
                if not self._logs.has(directory.name):
                    remove_tree(directory)

    def _pending_of(self, record: ContainerRecord) -> Pending:
        return Pending(record.id.application, record.user, self._node, self._index)

    def _append(self, each: Pending, fact: Fact) -> None:
        is_first = not self._unwritten
        self._unwritten.setdefault(each, []).append(fact)
        if not (self.target and self.target.is_copy):
            self._write_facts()
        elif is_first:
            asyncio.get_running_loop().call_later(_GATHER_S, self._write_facts)

    def _write_facts(self) -> None:
        def write(each: Pending, facts: list[Fact]) -> None:
            try:
                pending.append(self._directory, each, *facts)
            except OSError as error:
                log.error("some logs of %s may not be aggregated: %s", each.application, error)

        while self._unwritten:
            self._thread.submit(write, *self._unwritten.popitem())

    async def _in_order(self, work: Callable[[], T]) -> T:
        self._write_facts()
        return await asyncio.wrap_future(self._thread.submit(work))

    def _start(self, each: Pending, has_ended: bool) -> None:
        if each not in self._ended:
            self._ended.add(each)
            self._uploads.start(self._aggregate(each, has_ended))

    async def _aggregate(self, each: Pending, has_ended: bool) -> None:
        path = self._directory / each.name
        for pause_s in backoff(*_RETRY_S):
            is_last = self._closing.is_set()
            try:
                async with self._slots:
                    if self.target and (facts := await self._in_order(lambda: pending.read(path))):
                        await in_thread(self._upload, self.target, facts)
                        self._report(each.application, "LOG_SUCCEEDED")
                break
            except (MohairError, OSError) as error:
                log.warning("the logs of %s are not aggregated, and stay on the node: %s", each.application, error)
                self._report(each.application, "LOG_FAILED", str(error))
            if self.target and self.target.is_copy:
                break
            if is_last:
                return
            await wait_for_event(self._closing, pause_s)
        if has_ended:
            await self._in_order(lambda: path.unlink(missing_ok=True))
        self._ended.remove(each)

    def _upload(self, target: LogTarget, facts: Facts) -> None:
        from mohair.node.aggregation import upload

        if target.is_copy:
            spare_bytes = shutil.disk_usage(Path(target.root.path).parent).free - _LEFT_FREE_BYTES
            if sum(map(self._logs.size_bytes, facts.containers)) > min(_MAX_COPY_BYTES, spare_bytes):
                raise InputError("they are too large to be copied unasked; yarn.log-aggregation-enable would do it")
        wanted = upload.Upload(target, facts.pending, sorted(facts.containers), list(map(str, self._logs.roots)))
        if target.root.scheme == "hdfs":
            upload.to_hdfs(wanted, facts.tokens, self._conf)
            return
        owner = None
        if self._gives_files and not target.is_copy:
            with suppress(InputError):  # A sandbox's user may have no account.
                owner = account_of(facts.pending.user)
        upload.to_mounted(wanted, owner)

    def _report(self, application: ApplicationId, status: str, diagnostics: str = "") -> None:
        if self.target and not self.target.is_copy:
            self._reports[application] = pb.LogAggregationReportProto(
                application_id=basics.application_id(application),
                log_aggregation_status=status,
                diagnostics=diagnostics.encode(errors="replace").decode(),
            )
            if status != "LOG_RUNNING":
                self._on_report()
