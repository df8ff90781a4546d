"""What a manager can do beyond Hadoop's protocol, as its reply to `mohairCapabilities` lists it."""

from enum import StrEnum, auto


class Capability(StrEnum):
    """One feature that clients may rely on. Hadoop has none of them."""

    APPLICATION_TOKENS = auto()  # It issues an unmanaged master its application's own token.
    DRAINING = auto()  # The admin port has the call behind `mohair drain`.
    GANGS = auto()  # It grants a gang whole, and refuses one that could never fit.
    JOBS = auto()  # It hosts the controllers of jobs, which then need no master.
    LISTING = auto()  # It lists applications a page at a time, and applies all of the filter.
    PENDING_REASONS = auto()  # A waiting application's diagnostics say why it waits.
    NODE_LOGS = auto()  # Nodes keep containers' logs, and serve them over RPC.
    NODE_PORTS = auto()  # An ask's location may be HOST:PORT.
    PRIORITIES = auto()  # It refuses a job's priority that would be ignored or cut.
    QUEUE_AMOUNTS = auto()  # A queue's report has amounts, for each label.
    QUEUE_RESET = auto()  # `refreshQueues` can go back to the manager's own queues.
    QUEUE_UPLOAD = auto()  # `refreshQueues` accepts the new settings in its request.
    STAGING = auto()  # The managers store shipped files. A local cluster shares its disk instead.
    USAGE = auto()  # It keeps totals of what was held and used.


# Those that a manager of release 0.1 may have, though it lists none.
FIRST_RELEASE = frozenset(
    Capability(name)
    for name in (
        *("application_tokens", "draining", "gangs", "pending_reasons", "node_logs"),
        *("node_ports", "queue_amounts", "queue_upload", "staging"),
    )
)


def capabilities_of(stores_files: bool) -> frozenset[Capability]:
    """The capabilities of a Mohair manager, with or without a staging store."""
    return frozenset(each for each in Capability if stores_files or each is not Capability.STAGING)
