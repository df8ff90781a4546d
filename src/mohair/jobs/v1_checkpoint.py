"""Converts what a master of Mohair 0.1 saved in staging, its job's state and key-value store, to a checkpoint.

That happens on a local cluster, whose masters run whichever Mohair is installed when they start.
"""

from msgspec import DecodeError, Struct, json

from mohair.client.cluster import AsyncClusterClient
from mohair.controller.ranks import Ranks
from mohair.controller.record import JobRecord, Worker
from mohair.jobs.checkpoint import SavedJob
from mohair.model.batches import Batch
from mohair.model.errors import StoreError
from mohair.model.ids import ApplicationId
from mohair.model.job_reports import Instance, Outcome

# The names of the files and of their fields are those that 0.1 stored.
_STATE_FILE, _STORE_FILE = "books.json", "store.json"


class _JobState(Struct, frozen=True, rename={"ranks": "rosters"}):
    ranks: dict[str, Ranks]
    running: tuple[Instance, ...]
    started_ms: int
    outcome: Outcome | None


class _File(Struct, frozen=True, rename={"state": "books"}):
    state: _JobState | None = None
    store: dict[str, bytes] = {}


async def convert_saved_state(cluster: AsyncClusterClient, application: ApplicationId) -> None:
    """Give a job of 0.1 a checkpoint, unless it has one. With no saved state, its master had started nothing."""

    async def read(name: str) -> _File:
        try:
            return json.decode(await cluster.staged_bytes(application, name) or b"{}", type=_File)
        except DecodeError as error:
            raise StoreError(f"the file {name} that Mohair 0.1 stored is damaged: {error}") from None

    if await cluster.staged_bytes(application, "checkpoint") is None:
        state, files = (await read(_STATE_FILE)).state, SavedJob(cluster, application)
        await files.save_store((await read(_STORE_FILE)).store)
        await files.save(files.checkpoint(_record(state) if state else None))


def _record(state: _JobState) -> JobRecord:
    workers = [Worker(_batch(each, state.ranks[each.role]), held=1) for each in state.running]
    return JobRecord(state.ranks, workers, started_ms=state.started_ms, outcome=state.outcome)


def _batch(instance: Instance, ranks: Ranks) -> Batch:
    return Batch(
        container=instance.container,
        node=instance.node,
        role=instance.role,
        number=1,
        first=instance.rank,
        role_size=ranks.size,
        tries=ranks.failures_by_rank.get(instance.rank, 0),
        last=True,
    )
