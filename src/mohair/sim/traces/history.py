"""Mohair's own history, which has every container."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mohair.model.errors import InputError, StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.records import ApplicationReport, ContainerReport
from mohair.sim.traces.builder import NEVER_RAN, TraceBuilder
from mohair.sim.traces.containers import MODEL, Ran, master_and_tasks
from mohair.sim.workload import JobKind, TraceJob
from mohair.store.database import Database

_NODES = "History does not hold the nodes: for the cluster's own, give --nodes what `mohair nodes --json` prints."


def read(path: Path, builder: TraceBuilder) -> None:
    builder.notes.add(MODEL)
    builder.notes.add(_NODES)
    # From a copy, so that a running cluster is not disturbed and an older format is not upgraded in place.
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name)
        try:
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as original:
                original.execute("SELECT 1 FROM applications, containers LIMIT 0")
                with closing(sqlite3.connect(copy)) as target:
                    original.backup(target)
            with closing(Database(copy)) as database, database.transaction():
                for report in reversed(database.ended_applications(ApplicationFilter())):
                    if report.attempt and (job := _job(report, database.containers(report.attempt))):
                        builder.add_once(job, is_exact=True)
                    else:
                        builder.count(NEVER_RAN)
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be read as Mohair's history: {error}") from None
        except StoreError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from None


def _job(report: ApplicationReport, containers: list[ContainerReport]) -> TraceJob | None:
    if not containers:
        return None
    ran = [
        Ran(each.size, each.priority, each.created_ms, each.finished_ms or report.finished_ms) for each in containers
    ]
    master, tasks = master_and_tasks(ran, report.unmanaged)
    return TraceJob(
        id=str(report.id),
        name=report.name,
        kind=JobKind.DAG,
        user=report.user,
        queue=report.queue,
        priority=report.priority,
        submit_ms=report.submitted_ms,
        end_ms=report.finished_ms,
        master_size=master,
        tasks=tasks,
    )
