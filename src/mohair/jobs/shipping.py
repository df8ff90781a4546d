"""Copies a job's files to where the nodes can fetch them."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mohair.client.cluster import AsyncClusterClient, staging_of
from mohair.client.files import Progress
from mohair.jobs.sources import Source
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.jobs import CHANGES
from mohair.model.requests import LocalFile
from mohair.net.threads import in_thread
from mohair.staging.changes import add_folder
from mohair.staging.content import Packing, members_of

_Staged = tuple[LocalFile, LocalFile | None]  # A copy, and any changes to it.


class Shipping:
    """Stages the sources of one job's roles, each once."""

    def __init__(self, cluster: AsyncClusterClient, application: ApplicationId, progress: Progress | None) -> None:
        self._cluster, self._application, self._progress = cluster, application, progress
        self._staging = staging_of(cluster)
        self._staged: dict[tuple[Source, bool], _Staged] = {}

    async def add(self, sources: Mapping[str, Source], whole: bool) -> dict[str, LocalFile]:
        """Return a program's files. One with an image wants each folder `whole`, since it may mount the node's copy."""
        files = {}
        for name, source in sources.items():
            if not (staged := self._staged.get((source, whole))):
                staged = self._staged[source, whole] = await self._stage(source, whole)
            files[name], changes = staged
            if changes:
                files[name + CHANGES] = changes
        return files

    async def _stage(self, source: Source, whole: bool) -> _Staged:
        application, progress, packing = self._application, self._progress, source.packing
        if source.earlier:
            if file := await self._staging.add_again(application, source.earlier):
                return file, None
            raise InputError(
                f"{source.path} is no longer there as the job first had it, so submit the job anew. "
                "Its files last for mohair.staging-days, or until the room is wanted"
            )
        if source.data:
            with tempfile.TemporaryDirectory() as scratch:
                await in_thread((path := Path(scratch, source.path)).write_bytes, source.data)
                return await self._cluster.stage(application, path, copy=True, progress=progress), None
        if not packing and await in_thread(os.path.isdir, source.path):
            packing = Packing(await in_thread(members_of, source.path))
        if not packing:
            return await self._cluster.stage(application, source.path, source.kind, copy=True, progress=progress), None
        if whole:
            return await self._staging.add(application, LocalFile(source.path, 0), True, progress, packing), None
        return await add_folder(self._staging, application, source.path, packing, progress)
