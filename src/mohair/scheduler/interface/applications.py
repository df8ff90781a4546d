"""The calls that tell the scheduler of applications."""

from collections.abc import Sequence

from mohair.model.errors import InvalidResourceRequestError, YarnError
from mohair.model.ids import ApplicationId
from mohair.model.queue_names import full_path
from mohair.model.queues import Acl, PlacementRequest
from mohair.model.requests import Submission
from mohair.model.saved import SavedApplication
from mohair.scheduler import moving, recovery
from mohair.scheduler.admission import may_submit
from mohair.scheduler.interface.containers import Containers
from mohair.scheduler.state import Assignment, SchedulerApp
from mohair.scheduler.tree import ancestry_of, pruned


class Applications(Containers):
    """Applications enter their queues, move, and leave."""

    def admit(self, app_id: ApplicationId, user: str, groups: tuple[str, ...], submission: Submission) -> SchedulerApp:
        """Take an application into its queue, which a rule may create.

        A refusal changes nothing. It is a `QueueRefusedError` if the application is to fail, and another `YarnError` if
        the call is.
        """
        request = PlacementRequest(
            id=str(app_id), user=user, groups=groups, queue=submission.queue, name=submission.name, tags=submission.tags
        )
        self.refresh_limits()
        (path, root), former_root = self._admission.route(request, submission), self.policy.root
        if is_new := path not in self.tree.queues:  # Its limits can be tested only once it is among its siblings.
            self._use_queues(root)
        try:
            app = self._admission.new_app(app_id, self.tree.queues[path], request, submission)
        except YarnError:
            if is_new:
                self._use_queues(former_root)
            raise
        if is_new:
            self._apply_limits()
        self._admission.enter(app)
        return app

    def retract(self, app: SchedulerApp) -> None:
        """Undo `admit`: remove an application that never began, and the queues that were created only for it."""
        self.remove(app)
        for queue in app.queue.ancestry:
            queue.submissions -= 1
        if unused := [queue for queue in app.queue.ancestry if queue.spec.dynamic and not queue.submissions]:
            self._use_queues(pruned(self.policy.root, unused[-1].spec.path))
            self._apply_limits()

    def route(self, request: PlacementRequest) -> tuple[str, bool]:
        """The leaf that an application would go to, and whether its ACLs admit the user. It changes nothing."""
        path, root = self.policy.route(request)
        return path, may_submit(ancestry_of(root, path), request.user, request.groups)

    def admin_acls(self, path: str) -> list[Acl]:
        """The ACLs of those who administer a queue: its own and its ancestors', as far as those exist."""
        return [spec.admin_acl for spec in ancestry_of(self.policy.root, full_path(path))]

    def readmit(self, applications: Sequence[SavedApplication]) -> list[SchedulerApp]:
        """Take back the applications of a previous manager. Raises `InputError` if the queue of one is gone."""
        recovery.recreate_queues(self._accounting, applications)
        self.refresh_limits()
        return recovery.readmit(self._accounting, self._admission, applications)

    def remove(self, app: SchedulerApp) -> None:
        """Remove an application, whose assignments must have been released."""
        self.refresh_limits()
        self.withdraw(app)
        self.avoidance.forget(app)
        self._admission.leave(app)
        self._admission.refill(app.queue, app.user)

    def set_dormant(self, app: SchedulerApp, dormant: bool) -> None:
        """Say whether an application holds nothing and will ask for nothing, for now."""
        if dormant != app.dormant:
            self.refresh_limits()
            self._admission.set_dormant(app, dormant)

    def move(
        self, app: SchedulerApp, held: Sequence[Assignment], queue: str, user: str, groups: tuple[str, ...]
    ) -> None:
        """Move an application, with all that it has been granted, to another queue. A refusal changes nothing."""
        self.refresh_limits()
        if (target := moving.destination(self.policy, app, queue, user, groups)) is not app.queue:
            self._backfill.end_all()
            moving.move(self._accounting, self._admission, app, held, target)

    def check_priority(self, app: SchedulerApp, priority: int) -> None:
        """Refuse a priority that would be ignored or cut. Hadoop's own calls do not."""
        if refusal := self.policy.priority_refusal(app.queue, priority):
            raise InvalidResourceRequestError(refusal)

    def set_priority(self, app: SchedulerApp, priority: int) -> None:
        if not self.policy.has_priorities:
            raise YarnError(f"{self.policy.name} does not order applications by priority")
        app.priority = self.policy.priority(app.queue, priority)
        for app_part in app.partitions.values():
            if app_part.pending_mib:
                app_part.leaf.waiting.put(app_part)
        self._accounting.rebuild_pending(app)  # Its gangs are filed under its priority.
        self._backfill.end_all()
        self._admission.reorder(app)
        self._cache.invalidate()
