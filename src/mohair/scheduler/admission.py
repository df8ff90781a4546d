"""Decides which applications and asks are taken, and when an application may begin to ask."""

import re
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from mohair.model.errors import (
    AccessDeniedError,
    InvalidLabelError,
    InvalidResourceRequestError,
    QueueRefusedError,
    YarnError,
)
from mohair.model.ids import ApplicationId
from mohair.model.queues import PlacementRequest, QueueSpec
from mohair.model.requests import ANYWHERE, Ask, Submission
from mohair.model.resources import Resource
from mohair.scheduler import feasibility
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.state import PendingAsk, Queue, SchedulerApp, precedence


class Admission:
    """Passes each application through two gates: it becomes `running`, and then `admitted`.

    The first is the limits on running applications, and the second Capacity's limit on masters.
    """

    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._tree = accounting.tree
        self._serials = count()
        self.running_by_user: Counter[str] = Counter()
        # Those kept back by a limit on running applications. One leaf's and user's all wait for the same.
        self._held_back: defaultdict[tuple[Queue, str], dict[SchedulerApp, None]] = defaultdict(dict)

    def arrival(self, app_id: ApplicationId, user: str, queue: Queue, submission: Submission) -> SchedulerApp:
        """Make the record of an application that comes after all those so far."""
        return SchedulerApp(app_id, next(self._serials), user, queue, submission)

    def route(self, request: PlacementRequest, submission: Submission) -> tuple[str, QueueSpec]:
        """Ask the policy for a queue. A bad size, or a queue's ACL, fails the call even where the policy refuses."""
        try:
            return self._accounting.policy.route(request)
        except QueueRefusedError as refusal:
            if submission.master:
                self._tree.sizing.normalize(submission.master_size)
            if refusal.queue in self._tree.queues:
                self._check_access(self._tree.queues[refusal.queue], request)
            raise

    def new_app(
        self, app_id: ApplicationId, queue: Queue, request: PlacementRequest, submission: Submission
    ) -> SchedulerApp:
        """Check a submission against its queue, and make the application that `enter` takes. A refusal is raised."""
        policy, sizing = self._accounting.policy, self._tree.sizing
        app = self.arrival(app_id, request.user, queue, submission)
        if not (policy.settings.queues or policy.settings.queue):
            app.queue_name = submission.queue  # Hadoop's FIFO takes any name.
        app.label = app.master_label = self._label(app, submission.label)
        app.priority = policy.priority(queue, policy.priority_asked(queue, submission))
        if submission.master:
            app.master_size = sizing.normalize(submission.master_size, queue.spec)
        if submission.master_label:
            app.master_label = self._label(app, submission.master_label)
        app.first_gang = tagged_gang(submission.tags)
        if submission.worker_size:
            size = sizing.normalize(submission.worker_size, queue.spec, policy.rounds_past_queue_maximum)
            app.worker_headroom = size, max(submission.gang_size, 1)
        policy.check_entry(queue, request, self._check_access(queue, request))
        try:
            feasibility.check_submission(self._accounting, app)
        except InvalidResourceRequestError:
            self._accounting.remove_app(app)
            raise
        return app

    def enter(self, app: SchedulerApp, begun: bool = False) -> None:
        """Count an application in its queue. One that has `begun` elsewhere is past the limits already."""
        queue = app.queue
        for each in queue.ancestry:
            each.applications += 1
            each.submissions += 1
        queue.apps[app] = None
        queue.by_user[app.user] += 1
        if begun:
            self._count_running(app, 1)
            self._count_admitted(app, 1)
        elif not app.dormant:
            self._line_up(app)

    def set_dormant(self, app: SchedulerApp, dormant: bool) -> None:
        """Have an application give up its place among the running, or line up for one behind those that wait."""
        app.dormant = dormant
        if dormant:
            self._give_up_place(app)
            self.refill(app.queue)
        else:
            self._line_up(app)

    def leave(self, app: SchedulerApp) -> None:
        """Take an application out of its queue. It must hold nothing and ask for nothing."""
        queue = app.queue
        for each in queue.ancestry:
            each.applications -= 1
        del queue.apps[app]
        queue.by_user[app.user] -= 1
        if not queue.by_user[app.user]:
            del queue.by_user[app.user]
        self._give_up_place(app)
        self._accounting.remove_app(app)

    def refill(self, queue: Queue) -> None:
        """Let others take the place of an application that has left this queue."""
        self._start_running(list(self._held_back))
        self.admit_masters(queue)

    def reconsider(self) -> None:
        """Let in whoever new limits have room for."""
        self._start_running(list(self._held_back))
        for queue in self._tree.queues.values():
            self.admit_masters(queue)

    def reorder(self, queue: Queue) -> None:
        """Sort a queue's unadmitted applications again, after the priority of one has changed."""
        queue.unadmitted.sort(key=precedence)
        self.admit_masters(queue)

    def check_asks(self, app: SchedulerApp, asks: Sequence[Ask]) -> list[Ask]:
        """The asks with their sizes rounded and their labels filled in. One invalid ask refuses them all."""
        checked, rounds_past_maximum = [], self._accounting.policy.rounds_past_queue_maximum
        for ask in asks:
            if ask.label and ask.location != ANYWHERE:
                raise InvalidLabelError(
                    f"Invalid resource request: only the row for * may have a label, not {ask.location}"
                )
            size = self._tree.sizing.normalize(ask.size, app.queue.spec, rounds_past_maximum)
            if size.named and ask.count > 0:
                self._accounting.policy.check_named(app.queue, size)
            label = self._label(app, ask.label) if ask.label else app.label
            if (known := app.asks.get(ask.key)) and (ask.rule or known.rule):
                _check_revision(known, ask, size)
            if ask.rule and app.first_gang:
                raise InvalidResourceRequestError(f"The workers of a {TAGGED_GANG} cannot be scheduling requests")
            checked.append(ask if size == ask.size and label == ask.label else replace(ask, size=size, label=label))
        if app.first_gang or any(ask.key.gang or ask.gpu_model or ask.has_image for ask in checked):
            known_labels = list(app.partitions)
            try:
                feasibility.check_traits(self._accounting, app, checked)
                feasibility.check_gangs(self._accounting, app, checked)
            except InvalidResourceRequestError:
                self._accounting.remove_app(app, keep=known_labels)
                raise
        return checked

    def running_limit(self, queue: Queue, user: str) -> tuple[Queue | None, int] | None:
        """The queue, or None for the user, whose limit on running applications is reached, and that limit."""
        for each in queue.ancestry:
            if each.spec.max_running_apps is not None and each.running >= each.spec.max_running_apps:
                return each, each.spec.max_running_apps
        limits = self._accounting.policy.user_max_running
        limit = limits.get(user, limits.get(None))
        return (None, limit) if limit is not None and self.running_by_user[user] >= limit else None

    def admit_masters(self, queue: Queue) -> None:
        """Admit the queue's applications that its limits on masters allow. A small master passes a large one."""
        minimum, fits, policy = self._tree.sizing.minimum, self._tree.sizing.fits, self._accounting.policy
        refused: set[object] = set()
        for app in list(queue.unadmitted):
            if (kind := (app.user, app.master_size, app.master_label)) in refused:
                continue
            if not (limit := policy.admission_limit(app)):
                self._set_unadmitted(app, False)
                self._count_admitted(app, 1)
                refused.clear()
            elif limit.per_user or policy.settings.labels_enabled or fits(limit.used + minimum, limit.limit):
                refused.add(kind)
            else:
                return  # Not even the smallest would fit.

    def _check_access(self, queue: Queue, request: PlacementRequest) -> bool:
        """Whether the queue's ACLs admit the applicant. If those are enabled, a refusal is raised."""
        settings = self._accounting.policy.settings
        ancestry = [each.spec for each in queue.ancestry]
        allowed = not settings.queues or may_submit(ancestry, request.user, request.groups)
        if not allowed and settings.acls_enabled:
            raise AccessDeniedError(
                f"User {request.user} does not have permission to submit {request.id} to queue {queue.spec.path}"
            )
        return allowed

    def _line_up(self, app: SchedulerApp) -> None:
        self._held_back[app.queue, app.user][app] = None
        self._start_running([(app.queue, app.user)])

    def _give_up_place(self, app: SchedulerApp) -> None:
        self._held_back[app.queue, app.user].pop(app, None)
        if app.running and not app.admitted:
            self._set_unadmitted(app, False)
        if app.admitted:
            self._count_admitted(app, -1)
        if app.running:
            self._count_running(app, -1)

    def _start_running(self, keys: list[tuple[Queue, str]]) -> None:
        """Start held-back applications of these leaves and users, longest waiting first, while the limits allow."""
        while keys := [key for key in keys if self._any_held_back(key) and not self.running_limit(*key)]:
            app = min((next(iter(self._held_back[key])) for key in keys), key=lambda each: each.serial)
            del self._held_back[app.queue, app.user][app]
            self._count_running(app, 1)
            if app.master_size:
                self._set_unadmitted(app, True)
                self.admit_masters(app.queue)
            else:  # An unmanaged master takes no room, so no limit on masters applies.
                self._count_admitted(app, 1)

    def _any_held_back(self, key: tuple[Queue, str]) -> bool:
        """Whether any are held back under the key, which is dropped if not."""
        if not self._held_back.get(key):
            self._held_back.pop(key, None)
        return key in self._held_back

    def _count_running(self, app: SchedulerApp, step: int) -> None:
        app.running = step > 0
        for queue in app.queue.ancestry:
            queue.running += step
        self.running_by_user[app.user] += step
        if not self.running_by_user[app.user]:
            del self.running_by_user[app.user]
        self._accounting.policy.running_changed(app.queue)
        self._accounting.cache.forget_derived()

    def _set_unadmitted(self, app: SchedulerApp, unadmitted: bool) -> None:
        app_part = self._accounting.app_partition(app, app.master_label)
        app_part.user.unadmitted += 1 if unadmitted else -1
        self._accounting.cache.invalidate_app(app_part)  # Its user may have become active, or ceased to be.
        if unadmitted:
            insort(app.queue.unadmitted, app, key=precedence)
        else:
            app.queue.unadmitted.remove(app)

    def _count_admitted(self, app: SchedulerApp, step: int) -> None:
        app.admitted = step > 0
        self._accounting.cache.note_change(app.id)
        app_part = self._accounting.app_partition(app, app.master_label)
        if app.master_size:
            app_part.leaf.admitted_masters += app.master_size * step
            app_part.user.admitted_masters += app.master_size * step
        if app.admitted and app.asks:
            self._accounting.rebuild_pending(app)

    def _label(self, app: SchedulerApp, asked: str) -> str:
        """The label that an ask gets: its own, or the queue's default. Raises if the queue may not use it."""
        policy, queue = self._accounting.policy, app.queue
        # As on Hadoop, a scheduler that has no labels ignores a framework's, if they are enabled.
        if asked and not policy.has_labels and (app.is_job or not policy.settings.labels_enabled):
            raise InvalidLabelError(
                f"The label {asked!r} cannot be used, since the {policy.name} has no node labels. Leave it out, "
                "or have an operator use a Capacity file, or no queue file"
            )
        if asked and not policy.settings.labels_enabled:
            raise InvalidLabelError(
                f"The label {asked!r} cannot be used, since this cluster's node labels are off. Leave it out, "
                "or have an operator set yarn.node-labels.enabled to true"
            )
        label = asked or policy.default_label(queue)
        if not (label and policy.settings.labels_enabled and policy.has_labels):
            return ""
        if not policy.may_use_label(queue, label):
            raise InvalidLabelError(
                f"Invalid resource request, queue={queue.spec.name} doesn't have permission to access {label!r}"
            )
        if label not in self._tree.partitions or label in self._tree.dropped_labels:
            raise InvalidLabelError(
                f"Invalid label resource request, cluster do not contain the label {label!r}; "  # Hadoop's words.
                "`mohair nodes` shows each node's"
            )
        return label


def check_volume(app: SchedulerApp, asks: Sequence[Ask], blacklisted: Sequence[str], max_rows: int) -> None:
    """Refuse a call that would leave an application too many rows. They are counted only when they might be so many."""
    if (bound := app.rows_bound + 2 * len(asks) + len(blacklisted)) > max_rows:
        rows = {(d.key, at) for d in app.all_asks() for at in (ANYWHERE, *d.preferred, *d.closed)}
        rows -= {(ask.key, ask.location) for ask in asks if ask.count <= 0 and ask.location != ANYWHERE}
        rows |= {(a.key, at) for a in asks if a.count > 0 or not a.relax_locality for at in (ANYWHERE, a.location)}
        if (bound := len(rows) + len(app.blacklist.union(blacklisted))) > max_rows:
            raise InvalidResourceRequestError(
                f"{app.id} would have {bound} asks and blacklisted places pending, and the limit is {max_rows} "
                "(mohair.application.max-asks). Give containers that are alike one ask with a count"
            )
    app.rows_bound = bound


def _check_revision(known: PendingAsk, ask: Ask, size: Resource) -> None:
    """Refuse a change to anything but the count of a pending scheduling request."""
    if (known.rule, known.size) != (ask.rule, size):
        raise YarnError(
            f"Invalid updated SchedulingRequest: one with priority {ask.key.priority} and allocation id "
            f"{ask.key.allocation_id} is pending, and only its count may change. Cancel it, or use another id"
        )


def may_submit(ancestry: Iterable[QueueSpec], user: str, groups: tuple[str, ...]) -> bool:
    """Whether an ACL of a queue, or of one above it, lets the user submit."""
    return any(acl.allows(user, groups) for spec in ancestry for acl in (spec.submit_acl, spec.admin_acl))


def tagged_gang(tags: Sequence[str]) -> int:
    """The N of a `mohair.gang=N` tag, or zero if there is none."""
    for tag in tags:
        name, _, number = tag.partition("=")
        if name.strip().lower() == TAGGED_GANG:
            if not re.fullmatch(r"0*[1-9]\d{0,6}", number.strip(), re.ASCII):
                raise InvalidResourceRequestError(
                    f"The tag {tag!r} must give the size of the gang, as {TAGGED_GANG}=4 does"
                )
            return int(number)
    return 0
