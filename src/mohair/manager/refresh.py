"""Changes the queues of a running cluster."""

import asyncio
import hashlib
import logging
from pathlib import Path
from typing import Self

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair.config.cluster_config import ClusterConfig, make_config
from mohair.config.queue_files import QueueFile
from mohair.config.queues import CAPACITY_PREFIX, CLASS
from mohair.config.queues.resources import TYPES
from mohair.manager.core import events
from mohair.manager.shell import Shell
from mohair.model.errors import InputError
from mohair.store.database import Database
from mohair.store.state_dir import StateDir

_KEY = "queues"
_VERSIONS_REMEMBERED = 100

log = logging.getLogger(__name__)


class _Queues(Struct, frozen=True):
    """The part of a cluster's config that a refresh replaces."""

    settings: dict[str, str]
    allocations: str | None

    @classmethod
    def of(cls, config: ClusterConfig) -> Self:
        """The queues, with the types of resource that they count."""
        keys = [key for key in config.settings if key == TYPES or key.startswith((CAPACITY_PREFIX, CLASS))]
        return cls({key: config.settings[key] for key in keys}, config.allocations)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.encode(self, order="sorted")).hexdigest()[:16]

    def put_in(self, config: ClusterConfig) -> ClusterConfig:
        return config.with_queues(QueueFile(settings=self.settings, allocations=self.allocations))


class _Applied(Struct, frozen=True):
    """Queues that were changed while a manager ran. `replaced` has the digests of those before them."""

    queues: _Queues
    replaced: tuple[str, ...]


def with_applied_queues(database: Database, given: ClusterConfig) -> ClusterConfig:
    """The config with the queues last applied to the cluster, if its own are older, as a standby's may be."""
    applied = database.get_value(_KEY, _Applied)
    if not applied or (own := _Queues.of(given).digest) == applied.queues.digest:
        return given
    if own not in applied.replaced:
        database.put_value(_KEY, None)
        return given
    log.warning("using the queues that were last applied to this cluster, which are newer than this manager's files")
    return applied.queues.put_in(given)


def _remember(database: Database, old: ClusterConfig, new: ClusterConfig) -> None:
    before = database.get_value(_KEY, _Applied)
    replaced = (*(before.replaced if before else ()), _Queues.of(old).digest)
    database.put_value(_KEY, _Applied(_Queues.of(new), replaced[:1] + replaced[1:][-_VERSIONS_REMEMBERED:]))


class Refresher:
    """Applies new queues, one refresh at a time, and saves them for the next start."""

    def __init__(self, state_dir: StateDir, config: ClusterConfig, shell: Shell) -> None:
        self._state_dir = state_dir
        self._config = config
        self._shell = shell
        self._one_at_a_time = asyncio.Lock()

    async def refresh(self, sent: bytes) -> None:
        """Apply the config that was sent, or read the files again. If that is refused, nothing changes."""
        async with self._one_at_a_time:
            config = await asyncio.to_thread(self._with_new_queues, sent)
            settings = await asyncio.to_thread(config.interpret, "the queue file")
            if not config.nodes:  # A local cluster has only the settings that are in its state directory.
                self._shell.state.scheduler.check_settings(settings.manager.scheduler)
                await self._shell.store.run(lambda database: _remember(database, self._config, config))
            self._shell.step(events.Reconfigure(settings.manager.scheduler))
            self._config = config
            for warning in settings.queue_warnings:
                log.warning("%s", warning)
            await asyncio.to_thread(self._save, config)

    @property
    def capacity_settings(self) -> dict[str, str]:
        return {key: value for key, value in self._config.settings.items() if key.startswith(CAPACITY_PREFIX)}

    async def check(self, capacity_settings: dict[str, str]) -> None:
        """Raise `InputError` if these settings could not take the place of the running ones."""
        config = await asyncio.to_thread(self._config.with_queues, QueueFile(settings=capacity_settings))
        settings = await asyncio.to_thread(config.interpret, "the queue file")
        self._shell.state.scheduler.check_settings(settings.manager.scheduler)

    def _with_new_queues(self, sent: bytes) -> ClusterConfig:
        old = self._config
        if sent:
            try:
                new = json.decode(sent, type=ClusterConfig)
            except DecodeError as error:
                raise InputError(f"the settings that were sent cannot be read: {error}") from None
        elif old.directory:
            new, _ = make_config(Path(old.directory), old.overrides, old.nodes, "--set")
        else:
            raise InputError(
                "this cluster was started without --conf, so it has no files to read; use `mohair queues apply FILE`"
            )
        return _Queues.of(new).put_in(old)

    def _save(self, config: ClusterConfig) -> None:
        self._state_dir.save_cluster_config(config)
        if running := self._state_dir.running():
            self._state_dir.set_running(replace(running, cluster_config=config))
            self._state_dir.write_client_files(config.settings, running.addresses)
