"""Decides which applications and asks are taken, and when an application may begin to ask."""

import re
from collections import Counter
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
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler import feasibility
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.indexes.gate import Gate
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import PendingAsk, Queue, SchedulerApp, precedence

_BEFORE_ALL = -AMPLE, 0  # As a key at a gate.


class Admission:
    """Passes each application through two gates: it becomes `running`, and then `admitted`.

    The first is the limits on running applications, and the second Capacity's limit on masters.
    """

    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._tree = accounting.tree
        self._serials = count()
        self.running_by_user: Counter[str] = Counter()
        self._line_ups = count()
        self._holding_back: dict[Queue, None] = {}  # The leaves that have any `held_back`.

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
            self.refill(app.queue, app.user)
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

    def refill(self, queue: Queue, user: str) -> None:
        """Let others take the place of a user's application that has left this queue."""
        limited = [each for each in queue.ancestry if each.running + 1 >= (each.spec.max_running_apps or AMPLE)]
        self._start_running(limited[-1] if limited else None, user)
        self.admit_masters(queue)

    def reconsider(self) -> None:
        """Let in whoever new limits have room for."""
        self._start_running(self._tree.root, "")
        for queue in self._tree.queues.values():
            self.admit_masters(queue)

    def reorder(self, app: SchedulerApp) -> None:
        """Put an application that is not yet admitted in its new place, after its priority has changed."""
        if app.running and not app.admitted:
            self._set_unadmitted(app, False)
            self._set_unadmitted(app, True)
        self.admit_masters(app.queue)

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
        if full := _at_running_limit(queue):
            return full, full.spec.max_running_apps or 0
        limits = self._accounting.policy.user_max_running
        limit = limits.get(user, limits.get(None))
        return (None, limit) if limit is not None and self.running_by_user[user] >= limit else None

    def admit_masters(self, queue: Queue) -> None:
        """Admit the queue's applications that its limits on masters allow. A small master passes a large one."""
        minimum, fits, policy = self._tree.sizing.minimum, self._tree.sizing.fits, self._accounting.policy
        passed: dict[Gate, set[str]] = {}  # The users whose masters of each kind have been refused.
        closed: set[Gate] = set()  # The kinds that are refused to all.
        after = _BEFORE_ALL
        while queue.unadmitted:
            gates = [gate for gate in queue.unadmitted.values() if gate not in closed]
            if not (nexts := [app for gate in gates if (app := gate.first_after(after, passed.get(gate, ())))]):
                return
            app = min(nexts, key=precedence)
            gate, after = queue.unadmitted[app.master_size, app.master_label], precedence(app)
            if not (limit := policy.admission_limit(app)):
                self._set_unadmitted(app, False)
                self._count_admitted(app, 1)
                passed.clear()
            elif limit.per_user:
                passed.setdefault(gate, set()).add(app.user)
            elif policy.settings.labels_enabled or fits(limit.used + minimum, limit.limit):
                closed.add(gate)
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
        if app.queue.held_back.first_of(app.user) or self.running_limit(app.queue, app.user):
            app.gate_key = 0, next(self._line_ups)
            app.queue.held_back.add(app.gate_key, app.user, app)
            self._holding_back[app.queue] = None
        else:
            self._start(app)

    def _step_out(self, app: SchedulerApp) -> None:
        app.queue.held_back.remove(app.gate_key, app.user)
        app.gate_key = None
        if not app.queue.held_back:
            del self._holding_back[app.queue]

    def _give_up_place(self, app: SchedulerApp) -> None:
        if app.gate_key and not app.running:
            self._step_out(app)
        if app.running and not app.admitted:
            self._set_unadmitted(app, False)
        if app.admitted:
            self._count_admitted(app, -1)
        if app.running:
            self._count_running(app, -1)

    def _start_running(self, freed: Queue | None, user: str) -> None:
        """Start held-back applications while the limits allow, longest waiting first.

        Only those beneath the `freed` queue, and the user's, can have been let in.
        """
        while nexts := [app for leaf in self._holding_back if (app := self._next_to_run(leaf, freed, user))]:
            self._step_out(app := min(nexts, key=lambda each: each.serial))
            self._start(app)

    def _next_to_run(self, leaf: Queue, freed: Queue | None, user: str) -> SchedulerApp | None:
        if _at_running_limit(leaf):
            return None
        app: SchedulerApp | None
        if freed not in leaf.ancestry:
            app = leaf.held_back.first_of(user)
            return None if not app or self.running_limit(leaf, user) else app
        after, passed = _BEFORE_ALL, set[str]()
        while (
            (app := leaf.held_back.first_after(after, passed)) and app.gate_key and self.running_limit(leaf, app.user)
        ):
            after = app.gate_key
            passed.add(app.user)
        return app

    def _start(self, app: SchedulerApp) -> None:
        self._count_running(app, 1)
        if app.master_size:
            self._set_unadmitted(app, True)
            self.admit_masters(app.queue)
        else:  # An unmanaged master takes no room, so no limit on masters applies.
            self._count_admitted(app, 1)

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
        kind, gates = (app.master_size, app.master_label), app.queue.unadmitted
        if unadmitted:
            app.gate_key = precedence(app)
            gates.setdefault(kind, Gate()).add(app.gate_key, app.user, app)
        else:
            gates[kind].remove(app.gate_key, app.user)
            app.gate_key = None
            if not gates[kind]:
                del gates[kind]

    def _count_admitted(self, app: SchedulerApp, step: int) -> None:
        app.admitted = step > 0
        self._accounting.cache.note_change(app.id)
        app_part = self._accounting.app_partition(app, app.master_label)
        if app.master_size:
            app_part.leaf.admitted_masters += app.master_size * step
            app_part.user.admitted_masters += app.master_size * step
            app_part.leaf.users_with_masters[app_part.user] = None
            if app_part.user.admitted_masters == NOTHING:
                del app_part.leaf.users_with_masters[app_part.user]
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


def _at_running_limit(leaf: Queue) -> Queue | None:
    """The nearest queue, from a leaf up, that may run no more applications."""
    for each in leaf.ancestry:
        if each.spec.max_running_apps is not None and each.running >= each.spec.max_running_apps:
            return each
    return None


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
