"""/ws/v1/cluster/scheduler-conf: the Capacity scheduler's settings, and whether a change to them would load."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from mohair.config.properties import as_setting
from mohair.config.queues import CAPACITY_PREFIX
from mohair.model.errors import InputError
from mohair.model.queue_names import ROOT, parent_path, short_name
from mohair.model.queues import CapacitySettings
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import bodies
from mohair.web.rest.bodies import Entries, listed
from mohair.web.rest.documents import reply

_PATH = "/ws/v1/cluster/scheduler-conf"

_Value = str | int | float | bool | None


class _QueueChange(Struct, rename="kebab"):
    queue_name: str
    params: Entries[_Value] = Entries()


class _Change(Struct, rename="kebab"):
    add_queue: list[_QueueChange] | _QueueChange = []
    update_queue: list[_QueueChange] | _QueueChange = []
    remove_queue: list[str] | str = []
    global_updates: Entries[_Value] = Entries()


async def _read(context: RequestContext, request: Request) -> Response:
    return _only_for_capacity(context) or _configuration(request, context.refresher.capacity_settings)


async def _read_any(context: RequestContext, request: Request) -> Response:
    """Mohair's own route: any scheduler's settings, without its ACLs and placement rules."""
    file = context.refresher.scheduler_settings
    return JSONResponse({"settings": file.settings, "allocations": file.allocations})


async def _validate(context: RequestContext, request: Request) -> Response:
    change = await bodies.read(request, _Change, "sched-conf")
    if refusal := _only_for_capacity(context):
        return refusal
    try:
        settings = _changed(context.refresher.capacity_settings, change)
        await context.refresher.check(settings)
    except InputError as error:
        return PlainTextResponse(f"CapacityScheduler configuration validation failed:{error}", 400)
    return _configuration(request, settings)


async def _write(context: RequestContext, request: Request) -> Response:
    return PlainTextResponse("Queues are changed with `mohair queues apply FILE`, and not through this route.", 400)


def _only_for_capacity(context: RequestContext) -> Response | None:
    if isinstance(context.queries.scheduler_settings.queues, CapacitySettings):
        return None
    return PlainTextResponse("This route is for the Capacity scheduler, and this cluster runs another.", 400)


def _configuration(request: Request, settings: dict[str, str]) -> Response:
    rows = [{"name": name, "value": value} for name, value in settings.items()]
    return reply(request, "configuration", {"property": rows}, wrapped=False)


def _changed(old: dict[str, str], change: _Change) -> dict[str, str]:
    settings = dict(old)

    def siblings(path: str) -> tuple[str, list[str], str]:
        """The key that lists the queue's parent's children, the names in it, and the queue's own name."""
        key = f"{CAPACITY_PREFIX}{parent_path(path)}.queues"
        return key, [each for each in map(str.strip, settings.get(key, "").split(",")) if each], short_name(path)

    def put(prefix: str, entries: Entries[_Value]) -> None:
        for key, value in entries.as_dict().items():
            if value is None or value == "":
                settings.pop(prefix + key, None)
            else:
                settings[prefix + key] = as_setting(value)

    for path in listed(change.remove_queue):
        key, names, name = siblings(path)
        if name not in names:
            raise InputError(f"Queue {path} not found")
        settings[key] = ",".join(each for each in names if each != name)
        settings = {key: value for key, value in settings.items() if not key.startswith(f"{CAPACITY_PREFIX}{path}.")}
    for queue in listed(change.add_queue):
        key, names, name = siblings(queue.queue_name)
        if name in names or not queue.queue_name.startswith(f"{ROOT}."):
            raise InputError(f"Can't add {queue.queue_name}: it exists, or its path does not start with root.")
        settings[key] = ",".join([*names, name])
    for queue in (*listed(change.add_queue), *listed(change.update_queue)):
        put(f"{CAPACITY_PREFIX}{queue.queue_name}.", queue.params)
    put("", change.global_updates)
    return settings


ROUTES: Routes = [
    ("GET", _PATH, _read),
    ("PUT", _PATH, _write),
    ("POST", f"{_PATH}/validate", _validate),
    ("GET", "/ws/v1/cluster/scheduler-settings", _read_any),
]
