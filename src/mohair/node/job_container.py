"""A container of a hosted job, which runs one batch of its instances after another."""

import asyncio
import math
import os
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from mohair.model.batches import Batch, BatchReport, InstanceEnd
from mohair.model.errors import StoreError
from mohair.model.images import runtime_variables
from mohair.model.jobs import UNLIMITED, JobLaunch
from mohair.model.records import ExitStatus
from mohair.model.tracking import BatchStart
from mohair.net.tasks import first_of
from mohair.node.container import NodeContainer, NodeContext
from mohair.node.runs import SupervisedRun
from mohair.node.state_store import ContainerRecord
from mohair.node.supervisor.messages import Instances, NewPath, Start, SupervisedContainer
from mohair.node.watching import Watched
from mohair.node.workspace import pack_variables
from mohair.runner.directory import forget_scratch
from mohair.runner.setup import ContainerSetup

_LOGS_ARE_LARGE = "The container's logs are large, so its job goes on in another"


class JobContainer(NodeContainer):
    """A container whose record only the supervisor keeps, so that starting it waits for no disk and no thread.

    It is `new`, or else `recovered`. Until the supervisor has it, it has certainly not begun.
    """

    _run: SupervisedRun | None

    def __init__(self, record: ContainerRecord, context: NodeContext, batch_number: int) -> None:
        super().__init__(record, context)
        self._first: tuple[Batch, JobLaunch] | None = None
        self._expiry_s = 0.0
        self._latest = batch_number  # Of the batches that it has been sent.
        self._given = 0  # Of those that it has answered for, or passed to the supervisor.
        self._last_report: BatchReport | None = None
        self._watch: Watched | None = None
        self._has_files = False  # In its scratch directory, or in the results area.

    @classmethod
    def new(cls, record: ContainerRecord, context: NodeContext, start: BatchStart, launch: JobLaunch) -> "JobContainer":
        self = cls(record, context, start.batch.number)
        self._first = start.batch, launch
        self._expiry_s = math.inf if start.expiry_ms == UNLIMITED else start.expiry_ms / 1000
        return self

    @classmethod
    def recovered(cls, found: SupervisedContainer, run: SupervisedRun, context: NodeContext) -> "JobContainer":
        self = cls(json.decode(found.record, type=ContainerRecord), context, found.batch)
        self._given, self._has_files = found.batch, True
        self.adopt(run, found)
        return self

    @property
    def report(self) -> BatchReport | None:
        """The latest report of its present batch. The last is held back until it has `ended`."""
        if self.ended.is_set():
            return self._last_report if self._given == self._latest else BatchReport(self.id, self._latest)
        report = self._run.report if self._run else None
        return report if report and report.number == self._latest else None

    @property
    def supervised(self) -> SupervisedRun | None:
        """Its run, while the supervisor has it."""
        return self._run

    def take(self, batch: Batch) -> bool:
        """Take a later batch, and return False if it is a repeat. A container that is ending never begins it."""
        if batch.number <= self._latest:
            return False
        self._latest = batch.number
        if self._watch and self._watch.log_bytes > self._context.settings.max_log_bytes // 2:
            self.stop(ExitStatus.ABORTED, _LOGS_ARE_LARGE)  # Or one instance would be ended for the others' output.
        if self._run and not self._stopping.is_set() and not self._exited:
            self._given = batch.number
            self._run.give(batch)
        return True

    async def run(self) -> None:
        fetches = False
        if self._first:
            (batch, launch), self._first = self._first, None
            fetches = bool(launch.programs[batch.role].files)
            await self._begin(batch, launch)
        if self._run:
            self._watch = self._watched(self._run)
            end = await self._wait(self._watch)
            self._set_exit_reason(end.exit_status, end.why)
            self._last_report = end.report
        # Files that do not fit on a disk that has room are the job's own fault.
        if await self._lacked_room() and not self._run and (self._context.health.only_lacks_space or not fetches):
            self._last_report = BatchReport(self.id, self._given or self._latest)
        if self._has_files:
            await asyncio.to_thread(self._tidy_up)
        await self._release()
        self._run = self._watch = None
        self.record.ended = True
        self.ended.set()

    async def _begin(self, batch: Batch, launch: JobLaunch) -> None:
        """Hand the container to the supervisor. If its files or its account cannot be had, its instance has failed."""
        with self._errors_as_exit_reason():
            await self._prepare(launch, batch.role)
            if not self._stopping.is_set():
                self._run, self._given = self._context.runs.start(self._start(batch, launch)), batch.number
        if not self._run and not self._stopping.is_set() and self.record.exit_reason:
            exit_status, why = self.record.exit_reason
            failure = InstanceEnd(batch.first, exit_status, why=why)
            self._last_report, self._given = BatchReport(self.id, batch.number, (failure,)), batch.number

    async def _prepare(self, launch: JobLaunch, role: str) -> None:
        record, context, program = self.record, self._context, launch.programs[role]
        record.limit_memory = program.limit_memory
        if self._stopping.is_set():
            return
        image = context.images.requested(runtime_variables(program))
        separation = context.workspace.separation
        record.account, record.is_sandboxed = await separation.admit(self.user)
        if record.is_sandboxed and program.directory and not image:
            separation.require_listed(os.fsdecode(program.directory), "The working directory")
        await self._acquire(program.files, launch.tokens)
        if image:
            await self._acquire_image(image, os.fsdecode(program.directory))
        self._has_files = bool(program.files or not program.directory)
        if not program.directory and not self._stopping.is_set():
            try:
                await asyncio.to_thread(context.results.make_directory, self.id, self.user, record.account)
            except StoreError as error:  # That is this node's trouble, and another may do.
                self.stop(ExitStatus.ABORTED, str(error))
        if not context.joined.is_set():
            await first_of(context.joined.wait(), self._stopping.wait())
        if not context.runs.supervisor.is_leased(self._expiry_s):
            await first_of(context.runs.supervisor.until_leased(self._expiry_s), self._stopping.wait())

    def _start(self, batch: Batch, launch: JobLaunch) -> Start:
        record, context, program = self.record, self._context, launch.programs[batch.role]
        workspace, is_kept = context.workspace, not program.directory
        log_dir, scratch = workspace.log_dir(self.id), workspace.scratch_dir(self.id)
        caller = None if record.image else launch.caller  # Its PATH and the like would hide the image's.
        variables = workspace.job_variables(record, log_dir, has_caller=caller is not None)
        paths = [*workspace.log_paths(self.id), NewPath(os.fsencode(scratch), temporary=True)]
        if launch.tokens:
            tokens = variables["HADOOP_TOKEN_FILE_LOCATION"] = f"{scratch}/container_tokens"
            paths.append(NewPath(os.fsencode(tokens), launch.tokens, temporary=True))
        setup = ContainerSetup(
            program=program,
            caller=workspace.caller_of(record, caller),
            outputs=launch.outputs,
            variables=pack_variables(variables),
            files={name: os.fsencode(file.detail) for name, file in record.files.items()},
            log_dir=os.fsencode(log_dir),
            scratch_dir=os.fsencode(scratch),
            results_dir=bytes(context.results.directory(self.id)) if is_kept else b"",
            # Spares are moved by renaming, which cannot cross a sandbox's mounts.
            spares_dir=bytes(context.results.spares(self.user)) if is_kept and not record.has_own_root else b"",
            bin_dir=b"" if record.image else workspace.bin_dir,
            is_only_role=len(launch.programs) == 1,
            disk_reserve_mib=context.settings.disk_reserve_mib,
        )
        start = self._start_of(Instances(setup, batch), json.encode(record), tuple(paths))
        return replace(start, expiry_s=self._expiry_s)

    def _directories(self) -> tuple[Path, ...]:
        workspace, results = self._context.workspace, self._context.results
        return workspace.logs.directory(self.id), Path(workspace.scratch_dir(self.id)), results.directory(self.id)

    def _tidy_up(self) -> None:
        """Do whatever a runner that was killed has left undone. Blocks."""
        self._context.results.finish(self.id)
        forget_scratch(self._context.workspace.scratch_dir(self.id))
