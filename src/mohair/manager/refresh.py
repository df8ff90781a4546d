"""Changes the queues of a running cluster."""

import asyncio
import hashlib
import logging
from functools import partial
from pathlib import Path
from typing import Self

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair.config import queue_changes
from mohair.config.cluster_config import ClusterConfig, make_config
from mohair.config.queue_files import QueueFile
from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.scheduler_only import scheduler_only
from mohair.manager.core import events
from mohair.manager.shell import Shell
from mohair.model.errors import InputError
from mohair.model.resources import GPU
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
        keys = filter(queue_changes.is_queue_key, config.settings)
        return cls({key: config.settings[key] for key in keys}, config.allocations)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.encode(self, order="sorted")).hexdigest()[:16]

    def put_in(self, config: ClusterConfig) -> ClusterConfig:
        return config.with_queues(QueueFile(settings=self.settings, allocations=self.allocations))


class _Applied(Struct, frozen=True):
    """Queues that were changed while a manager ran. `replaced` has the digests of those before them.

    `sizes` are the `KEPT_KEYS` that came with them, and `own_sizes` those that the manager's files had.
    """

    queues: _Queues
    replaced: tuple[str, ...]
    sizes: dict[str, str] = {}
    own_sizes: dict[str, str] = {}


def with_applied_queues(database: Database, given: ClusterConfig) -> ClusterConfig:
    """The config with the queues last applied to the cluster, if its own are older, as a standby's may be."""
    applied = database.get_value(_KEY, _Applied)
    if not applied:
        return given
    if (own := _Queues.of(given).digest) not in (applied.queues.digest, *applied.replaced):
        log.warning("the queues in this manager's settings have changed, and replace those that were last applied")
        _forget(database)
        return given
    sizes = {
        key: value for key, value in applied.sizes.items() if given.settings.get(key) == applied.own_sizes.get(key)
    }
    if own == applied.queues.digest and sizes.items() <= given.settings.items():
        return given
    log.warning("using the queues that were last applied; `mohair queues reset` goes back to this manager's own")
    kept = replace(given, settings=given.settings | sizes, own_queues=queue_changes.own_queues(given))
    return kept if own == applied.queues.digest else applied.queues.put_in(kept)


def _remember(database: Database, old: ClusterConfig, new: ClusterConfig) -> None:
    before = database.get_value(_KEY, _Applied)
    replaced = (*(before.replaced if before else ()), _Queues.of(old).digest)
    replaced = replaced[:1] + replaced[1:][-_VERSIONS_REMEMBERED:]
    own_sizes = _sizes_of(old)
    if before:  # Where its value is in force, that hides the files' own.
        own_sizes = before.own_sizes | {key: size for key, size in own_sizes.items() if size != before.sizes.get(key)}
    database.put_value(_KEY, _Applied(_Queues.of(new), replaced, _sizes_of(new), own_sizes))


def _forget(database: Database) -> None:
    database.put_value(_KEY, None)


def _sizes_of(config: ClusterConfig) -> dict[str, str]:
    return {key: config.settings[key] for key in queue_changes.KEPT_KEYS if key in config.settings}


class Refresher:
    """Applies new queues, one refresh at a time, and saves them for the next start."""

    def __init__(self, state_dir: StateDir, config: ClusterConfig, shell: Shell) -> None:
        self._state_dir = state_dir
        self._config = config
        self._shell = shell
        self._one_at_a_time = asyncio.Lock()

    async def refresh(self, sent: bytes, reset: bool) -> tuple[list[str], list[str]]:
        """Apply the config that was sent, go back to the manager's own queues, or else read its files again.

        Returns the changes and the warnings. A refusal changes nothing.
        """
        async with self._one_at_a_time:
            state = self._shell.state
            before, has_gpus = state.scheduler.settings, any(node.capacity.get(GPU) for node in state.nodes.values())
            if reset:
                config = queue_changes.reset(self._config)
            else:
                config = await asyncio.to_thread(self._with_new_queues, sent, has_gpus)
            settings = await asyncio.to_thread(config.interpret, "the queue file")
            if not config.nodes:  # A local cluster has only the settings that are in its state directory.
                self._shell.state.scheduler.check_settings(settings.manager.scheduler)
                await self._shell.store.run(_forget if reset else partial(_remember, old=self._config, new=config))
            self._shell.step(events.Reconfigure(settings.manager.scheduler))
            self._config = config
            labels = {node.label for node in state.nodes.values() if node.label and node.present}
            warnings = list(queue_changes.label_warnings(settings.manager.scheduler, labels))
            for warning in (*settings.queue_warnings, *warnings):
                log.warning("%s", warning)
            await asyncio.to_thread(self._save, config)
            return list(queue_changes.changes(before, settings.manager.scheduler)), warnings

    @property
    def capacity_settings(self) -> dict[str, str]:
        return {key: value for key, value in self._config.settings.items() if key.startswith(CAPACITY_PREFIX)}

    @property
    def scheduler_settings(self) -> QueueFile:
        return scheduler_only(self._config.settings, self._config.allocations)

    async def check(self, capacity_settings: dict[str, str]) -> None:
        """Raise `InputError` if these settings could not take the place of the running ones."""
        config = await asyncio.to_thread(self._config.with_queues, QueueFile(settings=capacity_settings))
        settings = await asyncio.to_thread(config.interpret, "the queue file")
        self._shell.state.scheduler.check_settings(settings.manager.scheduler)

    def _with_new_queues(self, sent: bytes, has_gpus: bool) -> ClusterConfig:
        old = self._config
        if sent:
            try:
                given = json.decode(sent, type=queue_changes.SentConfig)
            except DecodeError as error:
                raise InputError(f"the settings that were sent cannot be read: {error}") from None
            keys = filter(queue_changes.is_queue_key, given.settings) if given.file_keys is None else given.file_keys
            settings = {key: given.settings[key] for key in keys if key in given.settings}
            return queue_changes.applied(old, QueueFile(settings=settings, allocations=given.allocations), has_gpus)
        if not old.directory:
            raise InputError(
                "this cluster was started without --conf, so it has no files to read; use `mohair queues apply FILE`"
            )
        new, _ = make_config(Path(old.directory), old.overrides, old.nodes, "--set")
        return _Queues.of(new).put_in(queue_changes.reset(old))

    def _save(self, config: ClusterConfig) -> None:
        self._state_dir.save_cluster_config(config)
        if running := self._state_dir.running():
            self._state_dir.set_running(replace(running, cluster_config=config))
            self._state_dir.write_client_files(config.settings, running.addresses)
