"""What a user may do, by the cluster's, the queues' and the applications' ACLs. RPC and the web both ask here."""

from contextlib import suppress
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.queues.values import acl
from mohair.manager.queries import Queries
from mohair.manager.shell import Shell
from mohair.model.errors import AccessDeniedError, ApplicationNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationDetail, ApplicationReport
from mohair.scheduler.tree import Tree
from mohair.system.common import user_name


class Permission(StrEnum):
    """VIEW and MODIFY are of one application, and their values are the names of its ACLs."""

    NOTHING = "NOTHING"  # But to have been let in.
    VIEW = "VIEW_APP"
    MODIFY = "MODIFY_APP"
    ADMIN = "ADMIN"


class Principal(Struct, frozen=True):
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
        line = known[queue].ancestry if queue else (self.queues.root,)
        return any(each.spec.admin_acl.admits(self.name, self.groups) for each in line)

    def may(self, need: Permission, report: ApplicationReport) -> bool:
        return self.oversees(report.user, report.queue) or acl(report.acls.get(need, "")).admits(self.name, self.groups)

    def shown(self, detail: ApplicationDetail) -> ApplicationDetail:
        """Anyone may know who holds how much. The rest needs the right to view."""
        if self.may(Permission.VIEW, detail.report):
            return detail
        return ApplicationDetail(
            replace(detail.report, diagnostics="", host="N/A", rpc_port=-1, tracking_url="N/A"), ()
        )


class Authorizer:
    def __init__(self, shell: Shell, queries: Queries) -> None:
        self._shell = shell
        self._queries = queries
        self._own_user = user_name()  # As in Hadoop, it is always an admin.

    @property
    def enabled(self) -> bool:
        return self._shell.state.scheduler.policy.settings.acls_enabled

    async def principal(self, user: str) -> Principal:
        groups = await self._shell.groups_of(user) if self.enabled else ()
        scheduler = self._shell.state.scheduler
        is_admin = (
            not self.enabled or user == self._own_user or scheduler.policy.settings.admin_acl.admits(user, groups)
        )
        return Principal(user, groups, is_admin, scheduler.tree)

    async def require(self, principal: Principal, need: Permission, application: ApplicationId | None = None) -> None:
        if principal.is_admin or need is Permission.NOTHING:
            return
        if need is Permission.ADMIN or not application:
            raise AccessDeniedError(f"User {principal.name} doesn't have permission to do this: see yarn.admin.acl")
        if not principal.may(need, (await self._queries.application(application)).report):
            raise AccessDeniedError(f"User {principal.name} cannot perform operation {need} on {application}")

    async def may_view(self, principal: Principal, application: ApplicationId) -> bool:
        return principal.is_admin or principal.may(
            Permission.VIEW, (await self._queries.application(application)).report
        )

    async def require_unclaimed(self, user: str, application: ApplicationId) -> None:
        """A second submission under an id is taken for a repeat of the first, so it must be the same user's."""
        with suppress(ApplicationNotFoundError):
            if self.enabled and (await self._queries.application(application)).report.user != user:
                raise AccessDeniedError(f"{application} is another user's; getNewApplication gives a fresh id")
