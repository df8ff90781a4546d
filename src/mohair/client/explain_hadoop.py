"""Why an application waits on Hadoop, which gives figures and few reasons."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mohair.client.hadoop_limits import Limits, QueueLimits, fetch_activities, fetch_limits
from mohair.model.errors import MohairError, UnreachableError
from mohair.model.pending import PendingReason
from mohair.model.queue_names import resolve
from mohair.model.queues import as_amounts
from mohair.model.records import ApplicationReport, ApplicationState, NodeReport, NodeState, QueueReport
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.model.units import count_of, format_mib
from mohair.net.session import Session
from mohair.net.threads import in_thread

_MAX_NAMED = 3
_FILLED = ("guarantee", "maximum")
_AT_MASTER_LIMIT = ("AM resource limit exceeded", "MaxAMShare", "exceeds maximum AM resource allowed")
_AT_FAIR_RUNNING_LIMIT = r'The (user|queue) "(.+)" has reached the maximum limit of runnable applications'
_AT_USER_LIMIT = "user max-capacity limit"
_PAST_A_LIMIT = "container to be unreserved"  # What Capacity says instead under a label.

Nodes = Sequence[NodeReport]
Applications = Sequence[ApplicationReport]

log = logging.getLogger(__name__)


async def why(
    session: Session, report: ApplicationReport, root: QueueReport, nodes: Nodes, unfinished: Applications
) -> str:
    """Fetch an application's asks and limits from the manager's web port, and explain its wait even if that fails."""
    cluster = Cluster(with_amounts(root, nodes), nodes, unfinished)
    try:
        asks = _asks(await in_thread(session.manager_json, f"apps/{report.id}"))
    except MohairError as error:
        if report.state is ApplicationState.RUNNING and not _has_backlog(cluster.ancestry(report)):
            return ""
        return "\n".join([f"What it has asked for is not known: {error}.", *_Wait(report, [], cluster).lines()])
    if not asks and report.state is ApplicationState.RUNNING:
        return ""
    cluster, activities = await _with_limits(session, cluster), []
    if cluster.limits and _Wait(report, asks, cluster).cause() is PendingReason.UNKNOWN:
        with suppress(MohairError):  # Hadoop 2 has no such route.
            activities = await fetch_activities(session, report.id)
    return explain(report, asks, cluster, activities)


async def waiting(
    session: Session, unfinished: Applications, root: QueueReport, nodes: Nodes
) -> list[ApplicationReport]:
    """Return those that want a container, each with its cause. Each that may takes a call to the web port."""
    cluster, found, has_web = Cluster(with_amounts(root, nodes), nodes, unfinished), [], True
    suspects = [each for each in unfinished if not each.has_workers or _has_backlog(cluster.ancestry(each))]
    for report in suspects:
        try:
            asks = _asks(await in_thread(session.manager_json, f"apps/{report.id}")) if has_web else []
        except MohairError as error:
            log.warning("what applications have asked for is not known: %s", error)
            asks, has_web = [], False
        if has_web and report is suspects[0]:
            cluster = await _with_limits(session, cluster)
        if reason := _Wait(report, asks, cluster).cause():
            is_guess = reason is PendingReason.STARTING and not has_web
            found.append(replace(report, cause=PendingReason.UNKNOWN if is_guess else reason))
    return found


class Cluster(Struct, frozen=True):
    """What is known of a cluster. `root` has its amounts, and only Capacity has `limits`."""

    root: QueueReport
    nodes: Nodes
    unfinished: Applications = ()
    limits: Limits = {}
    _ancestries: dict[str, list[QueueReport]] = {}

    def ancestry(self, report: ApplicationReport) -> list[QueueReport]:
        """The queues from the root down to an application's."""
        if report.queue not in self._ancestries:
            self._ancestries[report.queue] = _ancestry(self.root, report.queue)
        return self._ancestries[report.queue]

    def is_under(self, report: ApplicationReport, path: str) -> bool:
        return any(queue.path == path for queue in self.ancestry(report))

    def leaf_limits(self, report: ApplicationReport) -> QueueLimits | None:
        return next((self.limits.get(leaf.path) for leaf in self.ancestry(report)[-1:]), None)

    def is_held_back(self, report: ApplicationReport) -> bool:
        """Whether a limit on running applications holds one back. Capacity says only how many of a user's may run."""
        if not (leaf := self.leaf_limits(report)):
            return bool(re.search(_AT_FAIR_RUNNING_LIMIT, report.diagnostics))
        if leaf.held_back <= 0 or report.used.memory_mib:
            return False
        return self._ahead(report) >= (leaf.users[report.user].runnable if report.user in leaf.users else 0)

    def is_at_master_limit(self, report: ApplicationReport) -> bool:
        """Whether a limit on masters holds one back. Capacity counts unmanaged ones too, and does not tell them."""
        if report.state is not ApplicationState.RUNNING:
            return any(words in report.diagnostics for words in _AT_MASTER_LIMIT)
        user = (leaf := self.leaf_limits(report)) and leaf.users.get(report.user)
        if not (user and report.unmanaged and user.active < user.runnable) or report.used.memory_mib:
            return False
        return self._ahead(report) >= user.active

    def may_hold(self, report: ApplicationReport, label: str) -> bool:
        """Whether an application may hold room on the nodes with a label, since its user does in its queue."""
        user = (leaf := self.leaf_limits(report)) and leaf.users.get(report.user)
        return bool(report.used.memory_mib) and (not user or user.used.get(label, NOTHING) != NOTHING)

    def _ahead(self, report: ApplicationReport) -> int:
        """How many of its user's applications in its queue are let in before one that holds nothing."""
        mine = (each for each in self.unfinished if (each.user, each.queue) == (report.user, report.queue))
        return sum(bool(each.used.memory_mib) or each.id < report.id for each in mine if each.id != report.id)


def explain(report: ApplicationReport, asks: Sequence[Ask], cluster: Cluster, activities: Sequence[str] = ()) -> str:
    """Say in a few lines what an application waits for, or nothing. `activities` are the scheduler's own words."""
    if not asks and report.state is ApplicationState.RUNNING:
        return ""
    return "\n".join(_Wait(report, asks, cluster, activities).lines())


def with_amounts(root: QueueReport, nodes: Nodes) -> QueueReport:
    """Add each queue's guarantee and maximum as memory on the unlabelled nodes. Hadoop gives only fractions."""
    total = sum(node.capacity.memory_mib for node in nodes if node.state is NodeState.RUNNING and not node.label)

    def fill(queue: QueueReport, guarantee: float, maximum: float) -> QueueReport:
        children = []
        weights = sum(child.weight for child in queue.children if child.weight > 0)
        for child in queue.children:
            if queue.scheduler == "FairScheduler":  # Its fractions are of the whole, and its maxima are amounts.
                children.append(fill(child, total * child.capacity, min(maximum, child.maximum.memory_mib or maximum)))
            else:
                fraction = child.weight / weights if child.weight > 0 else child.capacity
                children.append(fill(child, guarantee * fraction, maximum * child.maximum_capacity))
        amounts = Resource(round(guarantee)), Resource(round(maximum))
        unknown = *(name for name in queue.unknown if name not in _FILLED), *(f"{name}.vcores" for name in _FILLED)
        return replace(queue, guarantee=amounts[0], maximum=amounts[1], children=tuple(children), unknown=unknown)

    return fill(root, total, total)


def _asks(reply: dict[str, Any]) -> list[Ask]:
    rows = reply.get("app", {}).get("resourceRequests") or []
    asks = []
    for row in rows if isinstance(rows, list) else [rows]:
        try:
            if row["resourceName"] == ANYWHERE and row["numContainers"] > 0:
                size, label = row["capability"], row.get("nodeLabelExpression") or ""
                wanted = Resource(size["memory"], size["vCores"])
                asks.append(Ask(AskKey(), wanted, row["numContainers"], ANYWHERE, row["relaxLocality"], label))
        except (KeyError, TypeError):
            raise UnreachableError("the manager's web port does not list asks in a form that Mohair knows") from None
    return asks


def _ancestry(root: QueueReport, name: str) -> list[QueueReport]:
    """The queues from the root down to the leaf of this name, which an older Hadoop gives without its parents."""

    def branches(queue: QueueReport) -> list[list[QueueReport]]:
        return [[queue, *below] for child in queue.children for below in branches(child)] or [[queue]]

    by_leaf = {branch[-1].path: branch for branch in branches(root)}
    return next((by_leaf[path] for path in resolve(name, by_leaf)), [])


async def _with_limits(session: Session, cluster: Cluster) -> Cluster:
    try:
        return replace(cluster, limits=await fetch_limits(session))
    except MohairError as error:
        log.warning("the limits on users and on running applications are not known: %s", error)
        return cluster


def _has_backlog(ancestry: Sequence[QueueReport]) -> bool:
    return bool(ancestry and ancestry[-1].pending.memory_mib)


class _Obstacle(Struct, frozen=True):
    """What is in an application's way, and a test of whether another's end would help."""

    reason: PendingReason
    words: str
    helps: Callable[[ApplicationReport], bool] = lambda _: False


class _Wait:
    """One application's wait."""

    def __init__(
        self, report: ApplicationReport, asks: Sequence[Ask], cluster: Cluster, activities: Sequence[str] = ()
    ) -> None:
        self._report, self._asks, self._cluster, self._activities = report, asks, cluster, activities
        self._ancestry = cluster.ancestry(report)
        self._path = self._ancestry[-1].path if self._ancestry else report.queue
        self._is_starting = report.state is not ApplicationState.RUNNING

    def cause(self) -> PendingReason | None:
        """The kind of thing that it waits for, or None if it is not waiting."""
        if not (self._asks or self._is_starting):
            return None
        obstacle = self._admission() or (self._obstacle(self._asks[0]) if self._asks else None)
        return obstacle.reason if obstacle else PendingReason.STARTING

    def lines(self) -> Iterator[str]:
        obstacles = []
        if admission := self._admission():
            obstacles.append(admission)
            yield admission.words
        elif self._is_starting and not self._asks:
            yield "It is waiting for its master to start and register."
        else:
            for ask in self._asks[:_MAX_NAMED]:
                what = "its master's container" if self._is_starting else count_of(ask.count, "container")
                obstacles.append(self._obstacle(ask))
                yield f"It is waiting for {what} of {ask.size}. {obstacles[-1].words}"
        is_labelled = self._asks and all(ask.label for ask in self._asks)  # The queue's figures are for no label.
        for queue in () if is_labelled else self._ancestry[-1:]:
            used, guarantee, maximum, pending = (
                format_mib(each.memory_mib) for each in (queue.used, queue.guarantee, queue.maximum, queue.pending)
            )
            wanted = f" Its applications want {pending} more." if queue.pending != NOTHING else ""
            yield f"{queue.path} is using {used}, of a share of {guarantee} and a maximum of {maximum}.{wanted}"
        others = (each for each in self._cluster.unfinished if each.id != self._report.id)
        holders = [each for each in others if any(obstacle.helps(each) for obstacle in obstacles)]
        holders.sort(key=lambda each: -each.used.memory_mib)
        if named := [f"{each.id} of {each.user} ({format_mib(each.used.memory_mib)})" for each in holders[:_MAX_NAMED]]:
            yield f"Of those whose end would help, the most is held by {', '.join(named)}."
        if said := self._report.diagnostics.strip():
            yield f"Hadoop says: {said}"

    def _admission(self) -> _Obstacle | None:
        """The limit that keeps the application from asking at all."""
        report, cluster = self._report, self._cluster
        if cluster.is_held_back(report):
            return self._running_limit()
        if not cluster.is_at_master_limit(report):
            return None
        user = report.user if "User's AM" in report.diagnostics else None
        whose = f"masters of {user} hold all that one user's" if user else "masters hold all that masters"
        return _Obstacle(
            PendingReason.MASTER_LIMIT,
            f"Its master is waiting because other {whose} may in {report.queue}. "
            "It starts when one of their applications ends.",
            lambda other: self._shares_queue(other) and user in (None, other.user),
        )

    def _running_limit(self) -> _Obstacle:
        cluster, user = self._cluster, self._report.user
        if said := re.search(_AT_FAIR_RUNNING_LIMIT, self._report.diagnostics):
            path, setting = said[2] if said[1] == "queue" else None, "maxRunningApps"
        else:
            limits = ((each.path, cluster.limits.get(each.path)) for each in reversed(self._ancestry))
            full = ((path, own) for path, own in limits if own and own.max_running is not None)
            path, own = next(
                ((path, own) for path, own in full if own.runnable >= (own.max_running or 0)), (None, None)
            )
            count = sum(each.users[user].runnable for each in cluster.limits.values() if user in each.users)
            setting = f"its max-parallel-apps of {own.max_running}" if own else f"their max-parallel-apps ({count})"
        return _Obstacle(
            PendingReason.RUNNING_LIMIT,
            f"It is waiting because {path or f'the user {user}'} runs as many applications as {setting} allows.",
            lambda other: (
                (cluster.is_under(other, path) if path else other.user == user) and not cluster.is_held_back(other)
            ),
        )

    def _obstacle(self, ask: Ask) -> _Obstacle:
        """The first thing in the way of an ask."""
        usable = [node for node in self._cluster.nodes if node.state is NodeState.RUNNING and node.label == ask.label]
        if not usable:
            which = f"labelled {ask.label} " if ask.label else ""
            return _Obstacle(PendingReason.NO_NODE, f"No node {which}is running.")
        if ask.size.memory_mib > (largest := max(node.capacity.memory_mib for node in usable)):
            return _Obstacle(PendingReason.NO_NODE, f"No node is that large: the largest has {format_mib(largest)}.")
        no_room = self._no_room(ask, usable)
        if at_limit := self._user_limit(ask, sum((node.capacity for node in usable), NOTHING)):
            return replace(at_limit, words=f"{at_limit.words} {no_room.words}") if no_room else at_limit
        if no_room:
            return no_room
        if self._activities:
            return _Obstacle(
                PendingReason.UNKNOWN, f"Hadoop passes it over: {'; '.join(self._activities[:_MAX_NAMED])}."
            )
        if not ask.relax_locality:
            only = "It will run only on the nodes that it has named."
            return _Obstacle(PendingReason.UNKNOWN, f"{only} Some node has the memory, which may not be one of those.")
        unseen = "" if self._cluster.limits else "a limit for each user, "
        return _Obstacle(
            PendingReason.UNKNOWN,
            f"A node has the memory, so it is granted within seconds unless {unseen}"
            "another resource or an application ahead of it is in the way.",
        )

    def _no_room(self, ask: Ask, usable: Nodes) -> _Obstacle | None:
        """A queue's maximum or the nodes' lack of room, judged by memory, which every scheduler counts."""
        cluster, need = self._cluster, ask.size.memory_mib
        for queue in () if ask.label else reversed(self._ancestry[1:]):
            if queue.used.memory_mib + need > queue.maximum.memory_mib < cluster.root.maximum.memory_mib:
                words = f"That would take {queue.path} past its maximum of {format_mib(queue.maximum.memory_mib)}."
                if need > queue.maximum.memory_mib:
                    return _Obstacle(PendingReason.QUEUE_MAXIMUM, words)

                def helps(other: ApplicationReport, path: str = queue.path) -> bool:
                    return cluster.is_under(other, path) and cluster.may_hold(other, ask.label)

                return _Obstacle(PendingReason.QUEUE_MAXIMUM, words, helps)
        if need > (free := max((node.capacity - node.used).memory_mib for node in usable)):
            words = f"No node has that much free: the most is {format_mib(max(free, 0))}."
            return _Obstacle(PendingReason.CLUSTER_FULL, words, lambda other: cluster.may_hold(other, ask.label))
        return None

    def _user_limit(self, ask: Ask, total: Resource) -> _Obstacle | None:
        """Capacity's limit on one user, who gets no more once past it. It gives one figure, whatever the label."""
        name, leaf = self._report.user, self._cluster.leaf_limits(self._report)
        if not (leaf and (user := leaf.users.get(name))):
            return None
        used, counts_all = user.used.get(ask.label, NOTHING), user.limit.vcores > 1  # Else only memory is counted.

        def size(amount: Resource) -> float:
            wholes = as_amounts(total if counts_all else Resource(total.memory_mib))
            return max((n / wholes[kind] for kind, n in as_amounts(amount).items() if wholes.get(kind)), default=0)

        is_of_this_label = not ask.label or any(_PAST_A_LIMIT in words for words in self._activities)
        is_past = is_of_this_label and user.limit != NOTHING and size(used) > size(user.limit)
        if not (is_past or any(_AT_USER_LIMIT in words for words in self._activities)):
            return None
        held, limit = (str(each) if counts_all else format_mib(each.memory_mib) for each in (used, user.limit))
        settings = [
            f"user-limit-factor is {leaf.user_factor:g}",
            f"minimum-user-limit-percent is {leaf.user_percent:g}",
        ]
        # Below what the factor allows, the limit is a part of the queue, which grows as other users leave.
        is_shared = len(leaf.users) > 1 and leaf.user_percent < 100
        is_shared &= leaf.user_factor == -1 or size(user.limit) < size(leaf.guarantee) * leaf.user_factor * 0.999
        return _Obstacle(
            PendingReason.USER_LIMIT,
            f"{name} holds {held} in {self._path}, past the user limit{f' of {limit}' if is_past else ''}: "
            f"its {settings[is_shared]}.",
            lambda other: self._shares_queue(other) and (is_shared or other.user == name),
        )

    def _shares_queue(self, other: ApplicationReport) -> bool:
        """Whether another application holds anything in this one's queue."""
        return bool(other.used.memory_mib) and self._cluster.is_under(other, self._path)
