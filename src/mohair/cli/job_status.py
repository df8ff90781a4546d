"""The part of `mohair status` that is about a job: its commands, its roles and its instances."""

import shlex
from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from msgspec import Struct, field, structs

from mohair.cli import figures
from mohair.cli.target import job_client
from mohair.cli.terminal import note, print_table, print_text
from mohair.client.cluster import AsyncClusterClient
from mohair.jobs import results
from mohair.jobs.definitions import commands_of
from mohair.jobs.instance_table import RoleTable, ranges_of, written
from mohair.jobs.instances import definition_if_any, read_tables, with_items
from mohair.jobs.results import Kept
from mohair.jobs.status import InstanceState, InstanceStatus
from mohair.model.errors import MohairError
from mohair.model.job_reports import JobSummary
from mohair.model.jobs import APPLICATION_TYPE
from mohair.model.records import ApplicationReport, ExitStatus
from mohair.model.units import MIB, count_of

_ITEMS_READ_BYTES = 64 * MIB
_RANGES_SHOWN = 8
_COMMAND_SHOWN = 400
_ITEM_SHOWN = 80


class JobView(Struct, frozen=True):
    """What is known of an application as a job. `instances` are the first few in order of state, role and rank."""

    summary: JobSummary = field(default_factory=JobSummary)
    results: Kept | None = None
    commands: dict[str, list[str]] = {}
    tables: dict[str, RoleTable] = {}
    instances: list[InstanceStatus] = []

    @property
    def exit_code(self) -> int | None:
        return self.summary.outcome.exit_code if self.summary.outcome else None

    @property
    def unlisted(self) -> int:
        """How many more instances there are."""
        return sum(table.count(state) for table in self.tables.values() for state in InstanceState) - len(
            self.instances
        )

    def fields(self) -> dict[str, object]:
        """Return the fields for JSON."""
        roles = {}
        for name, role in self.summary.roles.items():
            table = self.tables.get(name) or RoleTable(name)
            states = {state: table.count(state) for state in InstanceState}
            roles[name] = structs.asdict(role) | {"ranks_in_doubt": sorted(table.in_doubt), "states": states}
        return {
            "exit_code": self.exit_code,
            "result_bytes": self.results.size_bytes if self.results else 0,
            "commands": self.commands,
            "roles": roles,
            "instances": self.instances,
            "unlisted_instances": self.unlisted,
        }

    def command_lines(self, is_whole: bool) -> dict[str, str]:
        """Return each role's command as a shell would take it, by its heading."""
        lines = {}
        for name, words in self.commands.items():
            heading, line = f"Command of {name}" if len(self.commands) > 1 else "Command", shlex.join(words)
            lines[heading] = line if is_whole else _cut(line, _COMMAND_SHOWN)
        return lines

    def print_tables(self) -> None:
        if self.summary.roles:
            self._print_roles()
        if unlisted := self.unlisted:
            self._print_states()
        if self.instances:
            self._print_instances()
        if unlisted:
            note(f"the other {count_of(unlisted, 'instance')} can be listed with --all")

    def _print_roles(self) -> None:
        rows: list[tuple[object, ...]] = []
        for name, role in self.summary.roles.items():
            ranks = written(ranges_of(self.tables[name].in_doubt), _RANGES_SHOWN) if self.tables else ""
            doubt = f"{role.in_doubt}, at rank {ranks}" if ranks else role.in_doubt
            rows.append((name, role.instances, role.waiting, len(role.running), role.succeeded, role.failures, doubt))
        _print(("ROLE", "INSTANCES", "WAITING", "RUNNING", "SUCCEEDED", "FAILURES", "IN DOUBT"), rows)
        roles = self.summary.roles.items()
        used = [(name, role.size, figures.totals_of(role.measured)) for name, role in roles if role.measured]
        if used and len(roles) > 1:
            _print(("ROLE", "SIZE", "USED"), used)

    def _print_states(self) -> None:
        rows: list[tuple[object, ...]] = [
            (name, state, count, written(table.ranges([state]), _RANGES_SHOWN))
            for state in InstanceState
            for name, table in self.tables.items()
            if (count := table.count(state))
        ]
        _print(("ROLE", "STATE", "INSTANCES", "RANKS"), rows)

    def _print_instances(self) -> None:
        rows: list[tuple[object, ...]] = [
            (
                *(each.role, each.rank, each.state),
                each.tries + 1 if each.container else "-",
                _exit(each.exit_status),
                figures.duration(each.elapsed_ms) if each.started_ms else "-",
                _cut(each.item or "", _ITEM_SHOWN),
            )
            for each in self.instances
        ]
        has_items = any(each.item for each in self.instances)
        _print(("ROLE", "RANK", "STATE", "TRY", "EXIT", "TIME", "ITEM" * has_items), rows)


async def read_job(cluster: AsyncClusterClient, report: ApplicationReport, most: int) -> JobView:
    """Find out about an application as a job, and about the `most` instances that are to be listed."""
    if report.type != APPLICATION_TYPE:
        return JobView()
    with closing(job_client(cluster, report.id)) as job:
        state = await job.status()
        definition = await definition_if_any(job, state)
        try:
            tables = await read_tables(job, state, definition, most)
        except MohairError as error:
            note(f"the job's instances cannot be listed: {error}")
            tables = {}
        in_order = (each for of in InstanceState for table in tables.values() for each in table.instances([of]))
        instances = await with_items(job, definition, list(islice(in_order, most)), _ITEMS_READ_BYTES)
    kept = await results.kept(cluster, report.id, state.summary) if state.summary else None
    return JobView(
        state.summary or JobSummary(), kept, commands_of(definition) if definition else {}, tables, instances
    )


def _print(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
    print_text("")
    print_table([headings, *rows])


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _exit(status: int | None) -> str:
    """Show a program's own code as it is, and a status of the cluster's with its name."""
    names = {int(each): each.name.lower().replace("_", " ") for each in ExitStatus if each < 0}
    return "-" if status is None else f"{status} ({names[status]})" if status in names else str(status)
