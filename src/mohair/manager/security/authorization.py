"""The one authorizer: what a user may do, by the cluster's, the queues' and the applications' ACLs.

RPC (`rpc_rules`) and the web (`web.access`) only say which permission a request needs. The core checks none, but for
the scheduler's test of who may enter a queue.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from mohair.manager.queries import Queries
from mohair.manager.shell import Shell
from mohair.model.errors import AccessDeniedError, ApplicationNotFoundError
from mohair.model.filters import Explanation
from mohair.model.ids import ApplicationId
from mohair.model.queues import Acl
from mohair.model.records import ApplicationDetail, ApplicationReport
from mohair.system.common import user_name


class Permission(StrEnum):
    """What a request needs. VIEW and MODIFY are of one application, and their values name its ACLs."""

    NOTHING = "NOTHING"  # But to have been let in.
    VIEW = "VIEW_APP"
    MODIFY = "MODIFY_APP"
    ADMIN = "ADMIN"


class Principal(Struct, frozen=True):
    """A user who has been let in. Where ACLs are off, everyone is an admin."""

    name: str
    groups: tuple[str, ...]
    is_admin: bool
    queue_admins: Callable[[str], list[Acl]]

    def owns_or_administers(self, owner: str, queue: str) -> bool:
        """Whether this is an application's owner, or an admin of the cluster, of its queue or of one above that."""
        if self.is_admin or owner == self.name:
            return True
        return any(acl.allows(self.name, self.groups) for acl in self.queue_admins(queue))

    def may(self, permission: Permission, report: ApplicationReport) -> bool:
        """Whether this user may view, or modify, the application."""
        if self.owns_or_administers(report.user, report.queue):
            return True
        return Acl.parse(report.acls.get(permission, "")).allows(self.name, self.groups)

    def shown(self, detail: ApplicationDetail) -> ApplicationDetail:
        """An application as this user may see it. Anyone may know who holds how much; the rest needs VIEW."""
        if self.may(Permission.VIEW, detail.report):
            return detail
        report = replace(detail.report, diagnostics="", host="N/A", rpc_port=-1, tracking_url="N/A")
        return ApplicationDetail(replace(report, utilization=None, measured=None), attempts=())


class Authorizer(Struct, frozen=True):
    """Decides who may do what, by the ACLs now in force."""

    shell: Shell
    queries: Queries
    own_user: str = field(default_factory=user_name)  # As in Hadoop, it is always an admin.

    @property
    def enabled(self) -> bool:
        return self.shell.state.scheduler.settings.acls_enabled

    async def principal(self, user: str) -> Principal:
        groups = await self.shell.groups_of(user) if self.enabled else ()
        scheduler = self.shell.state.scheduler
        is_admin = not self.enabled or user == self.own_user or scheduler.settings.admin_acl.allows(user, groups)
        return Principal(user, groups, is_admin, scheduler.admin_acls)

    async def authorize(self, user: str, permission: Permission, applications: Iterable[ApplicationId]) -> Principal:
        """Raise `AccessDeniedError` unless the user has the permission on each application.

        With no application, any permission is an admin's alone.
        """
        principal = await self.principal(user)
        if principal.is_admin or permission is Permission.NOTHING:
            return principal
        if permission is Permission.ADMIN or not (named := list(applications)):
            raise AccessDeniedError(f"User {user} doesn't have permission to do this: see yarn.admin.acl")
        for app_id in named:
            if not await self._allows(principal, permission, app_id):
                raise AccessDeniedError(f"User {user} cannot perform operation {permission} on {app_id}")
        return principal

    async def require_unclaimed(self, user: str, application: ApplicationId) -> None:
        """Refuse a submission under another user's id, which would be taken for a repeat of theirs."""
        if not self.enabled or application in self.queries.unused_ids:
            return
        with suppress(ApplicationNotFoundError):
            if (await self.queries.application(application, Explanation.PHASE)).report.user != user:
                raise AccessDeniedError(f"{application} is another user's; getNewApplication gives a fresh id")

    async def _allows(self, principal: Principal, permission: Permission, application: ApplicationId) -> bool:
        return principal.may(permission, (await self.queries.application(application, Explanation.PHASE)).report)
