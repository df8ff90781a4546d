"""What a user may do, by the cluster's, the queues' and the applications' ACLs. RPC and the web both ask here."""

from contextlib import suppress
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.queues.values import acl
from mohair.model.errors import AccessDeniedError, ApplicationNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, Story
from mohair.scheduler.tree import Tree
from mohair.server.lookup import Lookup
from mohair.server.shell import Shell
from mohair.system.common import user_name


class Need(StrEnum):
    """VIEW and MODIFY are of one application, and their values are the names of its ACLs."""

    NOTHING = "NOTHING"  # But to have been let in.
    VIEW = "VIEW_APP"
    MODIFY = "MODIFY_APP"
    ADMIN = "ADMIN"


class Person(Struct, frozen=True):
    """Where ACLs are off, everyone is an admin."""

    name: str
    groups: tuple[str, ...]
    is_admin: bool
    queues: Tree

    def oversees(self, owner: str, queue: str) -> bool:
        """An application's queue may have been removed since, and then those above it count."""
        if self.is_admin or owner == self.name:
            return True
        known = self.queues.queues
        while queue and queue not in known:
            queue = queue.rpartition(".")[0]
        line = known[queue].line if queue else (self.queues.root,)
        return any(each.spec.admin_acl.admits(self.name, self.groups) for each in line)

    def may(self, need: Need, report: ApplicationReport) -> bool:
        return self.oversees(report.user, report.queue) or acl(report.acls.get(need, "")).admits(self.name, self.groups)

    def shown(self, story: Story) -> Story:
        """Anyone may know who holds how much. The rest needs the right to view."""
        if self.may(Need.VIEW, story.report):
            return story
        return Story(replace(story.report, diagnostics="", host="N/A", rpc_port=-1, tracking_url="N/A"), ())


class Rights:
    def __init__(self, shell: Shell, lookup: Lookup) -> None:
        self._shell = shell
        self._lookup = lookup
        self._own_user = user_name()  # As in Hadoop, it is always an admin.

    @property
    def enabled(self) -> bool:
        return self._shell.state.scheduler.policy.settings.acls_enabled

    async def person(self, user: str) -> Person:
        groups = await self._shell.groups_of(user) if self.enabled else ()
        scheduler = self._shell.state.scheduler
        is_admin = (
            not self.enabled or user == self._own_user or scheduler.policy.settings.admin_acl.admits(user, groups)
        )
        return Person(user, groups, is_admin, scheduler.tree)

    async def require(self, person: Person, need: Need, application: ApplicationId | None = None) -> None:
        if person.is_admin or need is Need.NOTHING:
            return
        if need is Need.ADMIN or not application:
            raise AccessDeniedError(f"User {person.name} doesn't have permission to do this: see yarn.admin.acl")
        if not person.may(need, (await self._lookup.application(application)).report):
            raise AccessDeniedError(f"User {person.name} cannot perform operation {need} on {application}")

    async def may_view(self, person: Person, application: ApplicationId) -> bool:
        return person.is_admin or person.may(Need.VIEW, (await self._lookup.application(application)).report)

    async def require_unclaimed(self, user: str, application: ApplicationId) -> None:
        """A second submission under an id is taken for a repeat of the first, so it must be the same user's."""
        with suppress(ApplicationNotFoundError):
            if self.enabled and (await self._lookup.application(application)).report.user != user:
                raise AccessDeniedError(f"{application} is another user's; getNewApplication gives a fresh id")
