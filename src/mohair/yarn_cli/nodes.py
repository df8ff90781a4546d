"""`yarn node`."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from mohair.model.ids import Address
from mohair.net.session import Session
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from mohair.yarn_cli import java
from mohair.yarn_cli.flags import MANY, Action, Command, Flag, Flags, items
from mohair.yarn_cli.java import FAILED, enum_name, optional, say

_STATES = tuple(name.removeprefix("NS_") for name in tuple(pb.NodeStateProto.keys()))
_WIDTHS = 16, 15, 17, 28


async def _reports(session: Session, states: Iterable[str]) -> Sequence[pb.NodeReportProto]:
    request = pb.GetClusterNodesRequestProto(nodeStates=[f"NS_{state}" for state in states])
    return (await session.manager.call(calls.NODES, request)).nodeReports


async def _list(session: Session, flags: Flags) -> int | None:
    states = _STATES if "all" in flags else items(flags, "states") if "states" in flags else ["RUNNING"]
    if wrong := next((state for state in states if state.upper() not in _STATES), None):
        say(f"The node state {wrong} is invalid.")
        say(f"The valid node state can be one of the following: {','.join(_STATES)}.")
        return FAILED
    reports = await _reports(session, map(str.upper, states or _STATES))
    say(f"Total Nodes:{len(reports)}")
    java.say_table(_WIDTHS, [("Node-Id", "Node-State", "Node-Http-Address", "Number-of-Running-Containers")])
    for each in reports:
        node, state = basics.read_node_id(each.nodeId), enum_name(each, "node_state", "NS_")
        java.say_table(_WIDTHS, [(node, state, each.httpAddress, each.numContainers)])
        if "showDetails" in flags:
            fields = {
                "Configured Resources": java.resource(each.capability),
                "Allocated Resources": java.resource(each.used) if each.HasField("used") else "",
                **_utilization(each),
                "Node-Labels": ",".join(sorted(each.node_labels)),
            }
            say(java.report("Detailed Node Information :", fields))
    return None


async def _status(session: Session, flags: Flags) -> None:
    node = Address.parse(given := flags["status"][0])
    if not (reports := [each for each in await _reports(session, _STATES) if basics.read_node_id(each.nodeId) == node]):
        say(f"Could not find the node report for node id : {given}")
        return
    report = reports[0]
    checked = datetime.fromtimestamp(report.last_health_report_time // 1000, UTC).astimezone()
    attributes = (
        f"{each.attributeKey.attributePrefix}/{each.attributeKey.attributeName}(STRING)={each.attributeValue}"
        for each in report.node_attributes
    )
    fields = {
        "Node-Id": node,
        "Rack": report.rackName,
        "Node-State": enum_name(report, "node_state", "NS_"),
        "Node-Http-Address": report.httpAddress,
        "Last-Health-Update": f"{checked:%a %d/%b/%y %I:%M:%S}:{report.last_health_report_time % 1000:02d}{checked:%Z}",
        "Health-Report": optional(report, "health_report", ""),
        "Containers": report.numContainers,
        "Memory-Used": f"{report.used.memory}MB",
        "Memory-Capacity": f"{report.capability.memory}MB",
        "CPU-Used": f"{report.used.virtual_cores} vcores",
        "CPU-Capacity": f"{report.capability.virtual_cores} vcores",
        "Node-Labels": ",".join(sorted(report.node_labels)),
        "Node Attributes": f"\n\t{'':18}".join(attributes),
        **_utilization(report),
    }
    say(java.report("Node Report : ", fields) + "\n")


def _utilization(report: pb.NodeReportProto) -> dict[str, str]:
    def text(use: pb.ResourceUtilizationProto, is_known: bool) -> str:
        return f"PMem:{use.pmem} MB, VMem:{use.vmem} MB, VCores:{java.float_text(use.cpu)}" if is_known else ""

    return {
        "Resource Utilization by Node": text(report.node_utilization, report.HasField("node_utilization")),
        "Resource Utilization by Containers": text(
            report.containers_utilization, report.HasField("containers_utilization")
        ),
    }


NODE = Command(
    "node",
    {
        "list": Flag("List the running nodes."),
        "all": Flag("With -list: those in any state."),
        "states": Flag(f"With -list: those in some of {','.join(_STATES)}.", "States", MANY),
        "showDetails": Flag("With -list: print each one's resources too."),
        "status": Flag("Print a node's report.", "NodeId"),
    },
    {"status": Action(_status, only_with=()), "list": Action(_list)},
    takes_strays=True,
)
