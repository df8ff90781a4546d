"""Tells MapReduce's client how a job ended, where there is no history server (part of Hadoop's HSClientProtocol).

With no server at all, that client says SUCCEEDED of every job whose master unregistered, failed ones too.
"""

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.model.errors import ApplicationNotFoundError
from mohair.model.records import FinalStatus
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, pb
from mohair.wire.convert import basics

_STATES = {FinalStatus.SUCCEEDED: "J_SUCCEEDED", FinalStatus.KILLED: "J_KILLED"}


class MapReduceHistory(Struct, frozen=True):
    """Answers from an application's report, with only what any user may know of it. It has no counters or tasks."""

    queries: Queries

    def add_routes(self, server: RpcServer) -> None:
        server.route(calls.MAPREDUCE_JOB, self._job)
        for method in ("getCounters", "getTaskAttemptCompletionEvents", "getTaskReports", "getDiagnostics"):
            server.route(calls.Call(calls.MAPREDUCE_HISTORY, method, pb.Unread, pb.Unread), lambda *_: pb.Unread())

    async def _job(self, request: pb.GetJobReportRequestProto, caller: Caller) -> pb.GetJobReportResponseProto:
        try:
            report, _ = await self.queries.application(basics.read_application_id(request.job_id.app_id))
        except ApplicationNotFoundError:
            return pb.GetJobReportResponseProto()
        progress = float(report.final_status is FinalStatus.SUCCEEDED)
        job = pb.JobReportProto(
            job_id=request.job_id,
            job_state=_STATES.get(report.final_status, "J_FAILED") if report.state.ended else "J_RUNNING",
            map_progress=progress,
            reduce_progress=progress,
            start_time=report.submitted_ms,
            finish_time=report.finished_ms,
            user=report.user,
            jobName=report.name,
        )
        return pb.GetJobReportResponseProto(job_report=job)
