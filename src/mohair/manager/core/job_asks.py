"""Keeps a hosted job's asks equal to what its controller wants. Each role has one ask, known by its position."""

from collections.abc import Mapping

from msgspec.structs import replace

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.jobs import JobSpec, RoleSpec
from mohair.model.requests import Ask, AskKey, rows_of
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.state import SchedulerApp

_GANG = "job"


def role_of(spec: JobSpec, key: AskKey) -> str:
    return list(spec.roles)[key.allocation_id]


def declare(scheduler: Scheduler, app: SchedulerApp, spec: JobSpec) -> None:
    """Tell the scheduler which roles keep their room while the job waits for more: daemons, and those depended on."""
    needed = {name for role in spec.roles.values() for name in role.depends}
    stay = [at for at, (name, role) in enumerate(spec.roles.items()) if role.daemon or name in needed]
    scheduler.set_daemons(app, () if spec.gang else stay)


def check(scheduler: Scheduler, app: SchedulerApp, spec: JobSpec, together: bool, max_rows: int) -> None:
    """Refuse a job whose instances could never be granted."""
    for name, role in spec.roles.items():
        if role.instances < 0:
            raise InvalidResourceRequestError(f"the role {name} cannot have {role.instances} instances")
    rows = [
        row
        for position, role in enumerate(spec.roles.values())
        if role.instances
        for row in _rows(role, Ask(_key(position, together), role.size, role.instances, label=role.label))
    ]
    scheduler.check_volume(app, rows, (), max_rows)
    scheduler.check(app, rows)


def update(scheduler: Scheduler, app: SchedulerApp, spec: JobSpec, wanted: Mapping[str, int], together: bool) -> None:
    """Change the asks that differ. A new one is checked, and may be refused, since the cluster may have shrunk."""
    changed, new = [], []
    for position, (name, role) in enumerate(spec.roles.items()):
        key, count = _key(position, together), wanted.get(name, 0)
        if (ask := app.asks.get(key)) and ask.count != count:
            changed += _rows(role, Ask(key, ask.size, count, label=ask.app_partition.partition.label))
        elif count and not ask:
            new += _rows(role, Ask(key, role.size, count, label=role.label))
    if changed:
        scheduler.update(app, changed)
    if new:
        scheduler.update(app, scheduler.check(app, new))


def _key(position: int, together: bool) -> AskKey:
    return AskKey(allocation_id=position, gang=_GANG if together else "")


def _rows(role: RoleSpec, ask: Ask) -> list[Ask]:
    if role.gpu_model or role.has_image:
        ask = replace(ask, gpu_model=role.gpu_model, has_image=role.has_image)
    if not role.places:
        return [ask]
    return rows_of(ask, [(place.node.host, place.rack) for place in role.places], role.strict)
