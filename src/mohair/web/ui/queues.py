"""The tree of queues, with what each holds, is guaranteed and may have."""

from functools import partial
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from mohair.scheduler.views import PartitionView, SchedulerView
from mohair.web.context import RequestContext, Routes
from mohair.web.ui.charts import hundredths
from mohair.web.ui.rendering import page

_MAX_QUEUES = 500


async def _queues(context: RequestContext, request: Request) -> Response:
    await context.queries.catch_up()
    scheduler = context.scheduler
    shown = {spec.path for spec in islice(scheduler.root.walk(), _MAX_QUEUES)}
    return page(
        request,
        "queues.html",
        labels=scheduler.capacities,
        queues=list(context.queries.queue(is_shown=lambda spec: spec.path in shown).walk()),
        total=len(context.queries.queue_paths),
        marks=partial(_marks, scheduler),
        kind=scheduler.name.removesuffix("Scheduler") if context.queries.scheduler_settings.queues else "",
    )


def _marks(scheduler: SchedulerView, queue: PartitionView) -> list[float]:
    """A queue's use, guarantee and maximum, in hundredths of its partition."""
    amounts = queue.load.used, queue.entitlement, queue.reachable
    return [hundredths(scheduler.fraction(amount, queue.capacity), 1) for amount in amounts]


ROUTES: Routes = [("GET", "/cluster/scheduler", _queues)]
