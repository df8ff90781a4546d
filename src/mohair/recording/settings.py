"""Fetches the scheduler's settings as they are in force, and nothing else of a cluster's configuration."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, ValidationError, convert, json

from mohair.config.queue_files import QueueFile, read_configuration, read_queue_file
from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.scheduler_only import scheduler_only
from mohair.model.errors import MohairError
from mohair.net.threads import in_thread
from mohair.recording.source import Source

_SCHEDULER = "ws/v1/cluster/scheduler"


class _Property(Struct):
    key: str
    value: str
    resource: str = ""


class _Conf(Struct):
    properties: list[_Property]


class _Given(Struct):
    settings: dict[str, str]
    allocations: str | None


class SettingsReader:
    """Reads what Mohair says of its settings, or else what Hadoop's replies show.

    Hadoop's `/scheduler` has the queues as they were last refreshed, and `/conf` has the manager's own files, which are
    read once. What neither shows, such as Capacity's calculator, is taken from the client's files.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._site: dict[str, str] | None = None

    async def read(self, is_mohair: bool) -> QueueFile:
        if is_mohair:
            with suppress(MohairError, ValidationError):  # Release 0.1 lacks this route.
                given = convert(await self._source.web(f"{_SCHEDULER}-settings"), _Given)
                return scheduler_only(given.settings, given.allocations)
        reply = await self._source.web(_SCHEDULER)
        if self._site is None:
            self._site = await self._read_site()
        shown = await in_thread(read_queue_file, Path("/", _SCHEDULER), json.encode(reply))
        return scheduler_only(self._site | shown.settings, shown.allocations)

    async def _read_site(self) -> dict[str, str]:
        site: dict[str, str] = {}
        with suppress(MohairError):
            properties, _ = await in_thread(read_configuration, self._source.session.endpoints.directory, {}, "")
            site |= properties.expanded()
        with suppress(MohairError, ValidationError):  # It may be for administrators only.
            given = convert(await self._source.web("conf"), _Conf).properties
            site = _capacity_keys(site) | {it.key: it.value for it in given if not it.resource.endswith("-default.xml")}
        return {key: value for key, value in site.items() if not key.startswith(f"{CAPACITY_PREFIX}root.")}


def _capacity_keys(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key.startswith(CAPACITY_PREFIX)}
