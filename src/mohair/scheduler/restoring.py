"""Putting back into the books what an earlier manager had admitted and granted. No limit is asked again."""

from collections.abc import Iterable, Sequence

from mohair.model.constraints import Rule
from mohair.model.errors import InputError
from mohair.model.ids import NodeId
from mohair.model.saved import SavedApplication
from mohair.model.tracking import GANG_TAG, Resident
from mohair.scheduler.admission import Admission, tagged_gang
from mohair.scheduler.books import Claimant, Demand, Placement
from mohair.scheduler.ledger import MASTER_KEY, Ledger


def grow_queues(ledger: Ledger, applications: Sequence[SavedApplication]) -> None:
    """Makes again the queues that rules had made. Raises if the queue file has no place for an application."""
    tree = ledger.tree
    for path in {saved.standing.queue_path: None for saved in applications}:
        if path not in tree.queues:
            ledger.policy.regrow(path)
    tree.adopt(ledger.policy.root)
    for saved in applications:
        if not (queue := tree.queues.get(saved.standing.queue_path)) or not queue.spec.leaf:
            raise InputError(
                f"{saved.report.id} is unfinished in {saved.standing.queue_path}, which is no longer a leaf queue. "
                "Put the queue back until it ends, or start with yarn.resourcemanager.recovery.enabled=false, "
                "which fails every unfinished application"
            )


def readmit(ledger: Ledger, admission: Admission, applications: Sequence[SavedApplication]) -> list[Claimant]:
    """They are in the order of their submission."""
    claimants = [_claimant(ledger, admission, saved) for saved in applications]
    # Those that had been let in come first, or one that waited might take their place under a limit.
    for begun in (True, False):
        for claimant, saved in zip(claimants, applications, strict=True):
            if saved.standing.admitted is begun:
                admission.enter(claimant, begun)
    return claimants


def adopt(
    ledger: Ledger,
    claimant: Claimant,
    node: NodeId,
    resident: Resident,
    for_master: bool,
    gang: dict[Placement, None] | None,
) -> Placement:
    host = ledger.tree.hosts[node]
    seat = ledger.seat(claimant, host.label)
    demand = Demand(MASTER_KEY if for_master else resident.key, resident.size, seat, for_master)
    if tags := tuple(tag for tag in resident.tags if not tag.startswith(GANG_TAG)):
        demand.rule = Rule(tags)
    placement = ledger.occupy(demand, host, gang)
    if not for_master and claimant.first_gang:
        claimant.first_gang = 0
        ledger.review(claimant)
    return placement


def requeue_gangs(ledger: Ledger, claimants: Iterable[Claimant]) -> None:
    """Their gangs wait afresh, in this order."""
    for claimant in claimants:
        if any(seat.gangs for seat in claimant.seats.values()):
            demands, claimant.demands = claimant.demands, {}
            ledger.review(claimant)
            claimant.demands = demands
            ledger.review(claimant)


def _claimant(ledger: Ledger, admission: Admission, saved: SavedApplication) -> Claimant:
    report, standing = saved.report, saved.standing
    queue = ledger.tree.queues[standing.queue_path]
    claimant = Claimant(report.id, admission.next_serial(), report.user, queue, saved.submission)
    claimant.queue_name, claimant.priority = report.queue, report.priority
    claimant.label, claimant.master_label = report.label, report.master_label
    claimant.master_size, claimant.promise = standing.master_size, standing.promise
    if not standing.working_ms:
        claimant.first_gang = tagged_gang(claimant.tags)
    elif claimant.timeout_ms:
        claimant.ends_ms = standing.working_ms + claimant.timeout_ms
    return claimant
