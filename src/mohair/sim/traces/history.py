"""Mohair's own history, which has every container."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mohair.model.errors import InputError, StoreError
from mohair.model.filters import ApplicationFilter
from mohair.model.records import ApplicationReport, ContainerReport
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.workload import JobKind, Shape, Tasks, TraceJob
from mohair.store.database import Database

_MODEL = (
    "Each container of an application's last attempt is replayed with its size and its run time. It is asked for "
    "at the start, unless it began after one of the others had ended: then it is asked for as late as it began. "
    "History does not hold the nodes: for the cluster's own, give --nodes a saved /ws/v1/cluster/nodes."
)


def read(path: Path, builder: TraceBuilder) -> None:
    builder.notes.add(_MODEL)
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
                        builder.add(job)
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be read as Mohair's history: {error}") from None
        except StoreError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from None


def _job(report: ApplicationReport, containers: list[ContainerReport]) -> TraceJob | None:
    if not containers:
        return None
    master = None if report.unmanaged or len(containers) == 1 else containers.pop(0)
    began_ms = min(each.created_ms for each in containers)
    first_end_ms = min(each.finished_ms or report.finished_ms for each in containers)
    by_shape: dict[Shape, Tasks] = {}
    for each in containers:
        delay_ms = each.created_ms - began_ms if each.created_ms >= first_end_ms else 0
        shape = Shape(each.size, each.priority, delay_ms=delay_ms)
        by_shape.setdefault(shape, Tasks(shape)).add(max((each.finished_ms or report.finished_ms) - each.created_ms, 1))
    return TraceJob(
        id=str(report.id),
        name=report.name,
        kind=JobKind.DAG,
        user=report.user,
        queue=report.queue,
        priority=report.priority,
        submit_ms=report.submitted_ms,
        end_ms=report.finished_ms,
        master_size=master.size if master else None,
        tasks=list(by_shape.values()),
    )
