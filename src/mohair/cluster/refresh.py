"""Changing the queues of a running cluster."""

import asyncio
import hashlib
import logging
from pathlib import Path
from typing import Self

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair.cluster.control import make_recipe
from mohair.cluster.home import Home, Recipe
from mohair.config.queue_files import QueueFile
from mohair.config.queues import CAPACITY_PREFIX, CLASS
from mohair.config.queues.resources import TYPES
from mohair.manager import events
from mohair.model.errors import InputError
from mohair.server.shell import Shell
from mohair.store.database import Database

_FACT = "queues"
_VERSIONS_REMEMBERED = 100

log = logging.getLogger(__name__)


class _Queues(Struct, frozen=True):
    settings: dict[str, str]
    allocations: str | None

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        """The queues, with the types of resource that they count."""
        keys = [key for key in recipe.settings if key == TYPES or key.startswith((CAPACITY_PREFIX, CLASS))]
        return cls({key: recipe.settings[key] for key in keys}, recipe.allocations)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.encode(self, order="sorted")).hexdigest()[:16]

    def put_in(self, recipe: Recipe) -> Recipe:
        return recipe.with_queues(QueueFile(settings=self.settings, allocations=self.allocations))


class _Applied(Struct, frozen=True):
    """Queues that were changed while a manager ran. `replaced` has the digests of those before them."""

    queues: _Queues
    replaced: tuple[str, ...]


def with_applied_queues(database: Database, given: Recipe) -> Recipe:
    """A manager whose files have the queues from before a change, as a standby's may, takes the change too."""
    if not (applied := database.fact(_FACT, _Applied)) or (own := _Queues.of(given).digest) == applied.queues.digest:
        return given
    if own not in applied.replaced:
        database.put_fact(_FACT, None)
        return given
    log.warning("using the queues that were last applied to this cluster, which are newer than this manager's files")
    return applied.queues.put_in(given)


def _remember(database: Database, old: Recipe, new: Recipe) -> None:
    before = database.fact(_FACT, _Applied)
    replaced = (*(before.replaced if before else ()), _Queues.of(old).digest)
    database.put_fact(_FACT, _Applied(_Queues.of(new), replaced[:1] + replaced[1:][-_VERSIONS_REMEMBERED:]))


class Refresher:
    def __init__(self, home: Home, recipe: Recipe, shell: Shell) -> None:
        self._home = home
        self._recipe = recipe
        self._shell = shell
        self._one_at_a_time = asyncio.Lock()

    async def refresh(self, sent: bytes) -> None:
        """If the new queues are refused, the old ones run on and nothing is saved."""
        async with self._one_at_a_time:
            recipe = await asyncio.to_thread(self._with_new_queues, sent)
            settings = await asyncio.to_thread(recipe.interpret, "the queue file")
            if not recipe.nodes:  # A local cluster has only the settings that are saved in its home.
                self._shell.state.scheduler.vet(settings.manager.scheduler)
                await self._shell.store.run(lambda database: _remember(database, self._recipe, recipe))
            self._shell.step(events.Reconfigure(settings.manager.scheduler))
            self._recipe = recipe
            for warning in settings.queue_warnings:
                log.warning("%s", warning)
            await asyncio.to_thread(self._save, recipe)

    @property
    def capacity_settings(self) -> dict[str, str]:
        return {key: value for key, value in self._recipe.settings.items() if key.startswith(CAPACITY_PREFIX)}

    async def vet(self, capacity_settings: dict[str, str]) -> None:
        """Raises `InputError` if these could not take the place of the running ones."""
        recipe = await asyncio.to_thread(self._recipe.with_queues, QueueFile(settings=capacity_settings))
        settings = await asyncio.to_thread(recipe.interpret, "the queue file")
        self._shell.state.scheduler.vet(settings.manager.scheduler)

    def _with_new_queues(self, sent: bytes) -> Recipe:
        old = self._recipe
        if sent:
            try:
                new = json.decode(sent, type=Recipe)
            except DecodeError as error:
                raise InputError(f"the settings that were sent cannot be read: {error}") from None
        elif old.directory:
            new, _ = make_recipe(Path(old.directory), old.overrides, old.nodes, "--set")
        else:
            raise InputError(
                "this cluster was started without --conf, so it has no files to read; use `mohair queues apply FILE`"
            )
        return _Queues.of(new).put_in(old)

    def _save(self, recipe: Recipe) -> None:
        self._home.save_recipe(recipe)
        if running := self._home.running():
            self._home.set_running(replace(running, recipe=recipe))
            self._home.write_client_files(recipe.settings, running.addresses)
