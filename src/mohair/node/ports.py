"""The names of a node's ports, under which their numbers are saved."""

from mohair.config.yarn_site import NODE_ADDRESS, NODE_WEB_ADDRESS, ClusterSettings
from mohair.model.settings import SPARK_PORT_KEY

SPARK_PORT = "spark shuffle"  # The nodes of one process share it.


def rpc_port(index: int) -> str:
    return f"node {index}"


def web_port(index: int) -> str:
    return f"node {index} web"


def shuffle_port(index: int) -> str:
    return f"node {index} shuffle"


def node_ports(settings: ClusterSettings, node_count: int) -> dict[str, str]:
    """Map the name of each port that the nodes need to the key of the setting that may fix it, or to ""."""
    keys = {rpc_port(index): NODE_ADDRESS for index in range(node_count)}
    keys |= {shuffle_port(index): "" for index in range(node_count) if settings.node.shuffles}
    keys |= {SPARK_PORT: SPARK_PORT_KEY} if settings.node.serves_spark else {}
    # A web port that is asked for goes to the first node.
    return keys | {web_port(index): "" if index else NODE_WEB_ADDRESS for index in range(node_count)}
