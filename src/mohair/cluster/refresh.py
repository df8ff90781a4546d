"""Changing the queues of a running cluster."""

import asyncio
from pathlib import Path

from msgspec import DecodeError, json
from msgspec.structs import replace

from mohair.cluster.control import make_recipe
from mohair.cluster.home import Home, Recipe
from mohair.config.queue_files import QueueFile
from mohair.config.queues import CAPACITY_PREFIX, CLASS
from mohair.manager import events
from mohair.model.errors import InputError
from mohair.server.shell import Shell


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
            self._shell.step(events.Reconfigure(settings.manager.scheduler))
            self._recipe = recipe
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
        queue_keys = {key: value for key, value in new.settings.items() if key.startswith((CAPACITY_PREFIX, CLASS))}
        return old.with_queues(QueueFile(settings=queue_keys, allocations=new.allocations))

    def _save(self, recipe: Recipe) -> None:
        self._home.save_recipe(recipe)
        if running := self._home.running():
            self._home.set_running(replace(running, recipe=recipe))
            self._home.write_client_files(recipe.settings, running.addresses)
