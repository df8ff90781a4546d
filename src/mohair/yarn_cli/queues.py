"""`yarn queue`."""

from collections.abc import Iterator, Sequence

from mohair.model.errors import InputError
from mohair.net.session import Session
from mohair.wire import calls, pb
from mohair.yarn_cli import java
from mohair.yarn_cli.flags import Action, Command, Flag, Flags
from mohair.yarn_cli.java import FAILED, enum_name, optional, say


async def _queue(session: Session, name: str, with_children: bool) -> pb.QueueInfoProto | None:
    request = pb.GetQueueInfoRequestProto(queueName=name, includeChildQueues=with_children, recursive=with_children)
    response = await session.manager.call(calls.QUEUE, request)
    return response.queueInfo if response.HasField("queueInfo") else None


async def _status(session: Session, flags: Flags) -> int | None:
    if not (queue := await _queue(session, name := flags["status"][0], False)):
        say(f"Cannot get queue from RM by queueName = {name}, please check.")
        return FAILED
    say("Queue Information : ")
    if queue.HasField("schedulerType"):
        say(f"Scheduler Name : {queue.schedulerType}")
    if queue.schedulerType == "FairScheduler":
        say(java.report(f"Queue Name : {queue.queueName}", _fair_fields(queue)))
        return None
    fields = {
        **_figures(queue),
        "Default Node Label expression": queue.defaultNodeLabelExpression.strip() or "<DEFAULT_PARTITION>",
        "Accessible Node Labels": ",".join(java.in_hash_order(queue.accessibleNodeLabels)),
    }
    if queue.HasField("preemptionDisabled"):
        fields["Preemption"] = "disabled" if queue.preemptionDisabled else "enabled"
    if queue.HasField("intraQueuePreemptionDisabled"):
        fields["Intra-queue Preemption"] = "disabled" if queue.intraQueuePreemptionDisabled else "enabled"
    say(java.report(f"Queue Name : {queue.queueName}\nQueue Path : {optional(queue, 'queuePath')}", fields))
    return None


def _figures(queue: pb.QueueInfoProto) -> dict[str, str]:
    def hundredths(value: float) -> str:
        return f"{java.as_float(value):.2f}".removeprefix("0")

    return {
        "State": enum_name(queue, "state", "Q_"),
        "Capacity": f"{hundredths(float(optional(queue, 'capacity', '-1')) * 100)}%",
        "Current Capacity": f"{hundredths(queue.currentCapacity * 100)}%",
        "Maximum Capacity": f"{hundredths(float(optional(queue, 'maximumCapacity', '-1')) * 100)}%",
        "Weight": hundredths(float(optional(queue, "weight", "-1"))),
        "Maximum Parallel Apps": optional(queue, "maxParallelApps", "-1"),
    }


def _fair_fields(queue: pb.QueueInfoProto) -> dict[str, str]:
    fields = {"Weight": f"{float(optional(queue, 'weight', '-1')):.2f}", "State": enum_name(queue, "state", "Q_")}
    for name in ("minResource", "maxResource", "reservedResource", "steadyFairShare"):
        memory, vcores = getattr(queue, f"{name}Memory"), getattr(queue, f"{name}VCore")
        fields[name[0].upper() + name[1:]] = f"<memory : {memory}, vCores:{vcores}>"
    if queue.HasField("preemptionDisabled"):  # Hadoop 3.5.0 has these two words this way round.
        fields["Queue Preemption"] = "enabled" if queue.preemptionDisabled else "disabled"
    return fields


async def _list(session: Session, flags: Flags) -> None:
    name = "root" if flags["list"][0].lower() == "all" else flags["list"][0]
    if not (parent := await _queue(session, name, True)):
        raise InputError(f"there is no queue named {name!r}")
    queues = list(_beneath(parent))
    rows = [[each.queueName, optional(each, "queuePath"), *_figures(each).values()] for each in queues]
    _say_boxed(f"{len(queues)} queues were found", ["Queue Name", "Queue Path", *_figures(parent)], rows)


def _beneath(parent: pb.QueueInfoProto) -> Iterator[pb.QueueInfoProto]:
    yield from parent.childQueues
    for child in parent.childQueues:
        yield from _beneath(child)


def _say_boxed(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(headings, *rows, strict=True)]
    rule, inner = f"+{'+'.join('-' * width for width in widths)}+", sum(widths) + len(widths) - 1

    def line(cells: Sequence[str]) -> str:
        return f"|{'|'.join(f'{cell:^{width}}' for cell, width in zip(cells, widths, strict=True))}|"

    top = f"+{'-' * inner}+", f"|{title:^{inner}}|", rule, line(headings), rule
    say("\n".join([*top, *map(line, rows), *([rule] if rows else [])]))


QUEUE = Command(
    "queue",
    {
        "status": Flag("Print a queue's report.", "Queue Name"),
        "list": Flag("List the queues beneath this one, or with `all`, every queue.", "Parent Queue Name"),
    },
    {"status": Action(_status), "list": Action(_list, only_with=())},
    is_strict=True,
    takes_strays=True,
)
