"""The limits of Hadoop's Capacity scheduler that only its REST API shows: on users, and on running applications."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mohair.config.queues.values import INT_MAX
from mohair.config.reply_fields import Fields
from mohair.model.ids import ApplicationId
from mohair.model.queue_names import ROOT
from mohair.model.queues import as_resource
from mohair.model.resources import Resource
from mohair.net.session import Session
from mohair.net.threads import in_thread

_POLL_S = 0.25
_POLLS = 8  # The scheduler looks at an application when a node reports, which by default is every second.


class UserUse(Struct, frozen=True):
    """A user in a leaf queue: what they hold by label, their limit, and two counts of their applications.

    The `runnable` are within `max-parallel-apps`, and of those the `active` are within the limits on masters too.
    """

    used: dict[str, Resource]
    limit: Resource
    runnable: int
    active: int


class QueueLimits(Struct, frozen=True, kw_only=True):
    """A queue's limits. `runnable` counts the applications under it that `max-parallel-apps` does not hold back."""

    max_running: int | None
    runnable: int
    held_back: int
    user_percent: float
    user_factor: float
    guarantee: Resource
    users: dict[str, UserUse]


Limits = dict[str, QueueLimits]


async def fetch_limits(session: Session) -> Limits:
    """Each Capacity queue's limits, by path. Another scheduler has none."""
    return read_limits(await in_thread(session.manager_json, "scheduler"))


def read_limits(reply: object) -> Limits:
    info = _fields(reply, "scheduler").within("scheduler").within("schedulerInfo")
    return dict(_queues(info, ROOT)) if info.text("type", "") == "capacityScheduler" else {}


async def fetch_activities(session: Session, application: ApplicationId) -> list[str]:
    """Have the scheduler record, for a few seconds, why it passes an application over, and return its words."""
    path = f"scheduler/app-activities/{application}"
    for _ in range(_POLLS):
        if words := read_activities(await in_thread(session.manager_json, path)):
            return words
        await asyncio.sleep(_POLL_S)
    return []


def read_activities(reply: object) -> list[str]:
    def diagnostics(fields: Fields) -> Iterator[str]:
        yield from fields.texts("diagnostic")
        for child in fields.each("children"):
            yield from diagnostics(child)

    rounds = _fields(reply, "scheduler/app-activities").within("appActivities").each("allocations")
    return list(dict.fromkeys(" ".join(words.split()) for each in rounds[:1] for words in diagnostics(each) if words))


def _fields(reply: object, name: str) -> Fields:
    return Fields.of(json.dumps(reply), Path("/ws/v1/cluster", name))


def _queues(fields: Fields, path: str) -> Iterator[tuple[str, QueueLimits]]:
    """Yield the limits of the queues under this one, and then its own."""
    runnable = own = fields.integer("numActiveApplications", 0) + fields.integer("numPendingApplications", 0)
    children = fields.within("queues").each("queue")
    for child in children:
        below = list(_queues(child, f"{path}.{child.text('queueName')}"))
        runnable += below[-1][1].runnable
        yield from below
    max_running = fields.integer("maxParallelApps", INT_MAX)
    limits = QueueLimits(
        max_running=None if max_running == INT_MAX else max_running,
        runnable=runnable,
        held_back=0 if children else fields.integer("numApplications", 0) - own,
        user_percent=fields.number("userLimit", 100),
        user_factor=fields.number("userLimitFactor", 1),
        guarantee=as_resource(fields.amounts("minEffectiveCapacity")),
        users={user.text("username"): _user(user) for user in fields.within("users").each("user")},
    )
    yield path, limits


def _user(user: Fields) -> UserUse:
    by_label = user.within("resources").each("resourceUsagesByPartition")
    used = {"": user.amounts("resourcesUsed")} | {
        each.text("partitionName", ""): each.amounts("used") for each in by_label
    }
    return UserUse(
        {label: as_resource(amounts) for label, amounts in used.items()},
        as_resource(user.amounts("userResourceLimit")),
        user.integer("numActiveApplications", 0) + user.integer("numPendingApplications", 0),
        user.integer("numActiveApplications", 0),
    )
