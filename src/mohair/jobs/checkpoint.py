"""What a managed master keeps among the job's staged files, so that its successor can carry on."""

from collections.abc import Callable

from msgspec import DecodeError, Struct, json

from mohair.client.cluster import AsyncClusterClient
from mohair.jobs.controller import Checkpoint
from mohair.model.errors import MohairError, StoreError
from mohair.model.ids import ApplicationId
from mohair.system.common import now_ms

FORMAT_VERSION = 1

_PAUSE_MS = 15_000
_CHECKPOINT, _STORE = "books.json", "store.json"


class _Versioned(Struct, frozen=True):
    format: int


class _File(_Versioned, frozen=True):
    """The contents of a saved file. The store has a file of its own, since it is large and changes at other times."""

    books: Checkpoint | None = None  # The stored key.
    store: dict[str, bytes] = {}


class CheckpointStore:
    """Saves and loads a master's checkpoint and key-value store. `note` is told when saving fails."""

    def __init__(self, cluster: AsyncClusterClient, application: ApplicationId, note: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._application = application
        self._note = note
        self._saved_checkpoint = b""
        self._saved_store_version = 0
        self._failing = False
        self._again_ms = 0

    async def load(self, required: bool) -> tuple[Checkpoint | None, dict[str, bytes]]:
        """Read what the last master saved. With `required`, a missing checkpoint is an error."""
        try:
            saved, store = await self._read(_CHECKPOINT), await self._read(_STORE)
        except (MohairError, DecodeError) as error:
            raise StoreError(f"cannot read what the last one saved: {error}") from None
        if required and not saved.books:
            raise StoreError("cannot find what the last one saved")
        return saved.books, store.store

    async def save(self, checkpoint: Checkpoint, store: dict[str, bytes], store_version: int) -> None:
        """Write whichever of the two files has changed.

        On a failure the job goes on, and this tries again after a pause.
        """
        data = json.encode(_File(FORMAT_VERSION, checkpoint))
        try:
            if data != self._saved_checkpoint or (self._failing and now_ms() >= self._again_ms):
                self._saved_checkpoint = data
                await self._cluster.stage_bytes(self._application, _CHECKPOINT, data)
                if self._failing:  # The store may have missed a change too.
                    self._failing, self._saved_store_version = False, -1
            if store_version != self._saved_store_version:
                self._saved_store_version = store_version
                data = json.encode(_File(FORMAT_VERSION, store=store))
                await self._cluster.stage_bytes(self._application, _STORE, data)
        except MohairError as error:
            if not self._failing:
                self._note(f"if the job's master were restarted now, it would run instances again: {error}")
            self._failing, self._again_ms = True, now_ms() + _PAUSE_MS

    async def _read(self, name: str) -> _File:
        if not (data := await self._cluster.staged_bytes(self._application, name)):
            return _File(FORMAT_VERSION)
        if (version := json.decode(data, type=_Versioned).format) != FORMAT_VERSION:
            raise StoreError(f"{name} has the format {version}, and this Mohair reads {FORMAT_VERSION}")
        return json.decode(data, type=_File)
