"""Checks that asks are well formed, and could ever be granted. Nothing here changes the state."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from mohair.broker.core.chunks import ChunkPlanner, Plan, total
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Ask, Locality
from mohair.broker.core.settings import MAX_INT
from mohair.broker.core.state import Part, Queue, State
from mohair.model.errors import InputError
from mohair.model.resources import NOTHING, Resource
from mohair.model.units import parse_mib

MAX_ASKS = 10_000

_ID = re.compile(r"[A-Za-z0-9][\w:.-]{0,127}", re.ASCII)
_LOCALITIES = {locality.value: locality for locality in Locality}
_NODE_TOTAL = Code.OVER_NODE_VCORES, Code.OVER_NODE_MEMORY
_MAXIMUM = Code.OVER_MAXIMUM_VCORES, Code.OVER_MAXIMUM_MEMORY
_NODE_CONTAINER = Code.CONTAINER_OVER_NODE_VCORES, Code.CONTAINER_OVER_NODE_MEMORY

_mib = lru_cache(maxsize=256)(parse_mib)


def illegal(message: str) -> BrokerError:
    return BrokerError(Code.ILLEGAL_ARGUMENT, message)


def shown(value: object) -> str:
    """A caller's value for a message: its `repr`, cut short."""
    try:
        text = repr(value)
    except ValueError:  # An integer with too many digits.
        return "too long to show"
    return text if len(text) <= 80 else text[:77] + "..."


def require_id(value: object, what: str) -> None:
    if not isinstance(value, str) or not _ID.fullmatch(value):
        raise illegal(f"{what} is {shown(value)}; use up to 128 letters, digits and _:.-, a letter or digit first")


def require_name(value: object, what: str) -> None:
    if not isinstance(value, str) or not 0 < len(value) <= 255 or not value.isprintable() or value != value.strip():
        raise illegal(f"{what} is {shown(value)}; use 1 to 255 printable characters, with no blank at either end")


def read_asks(state: State, asks: Sequence[Ask]) -> list[Ask]:
    """Check the asks, and return each with its id, its memory in MiB, and its node's own name."""
    if not isinstance(asks, (list, tuple)) or not 0 < len(asks) <= MAX_ASKS:
        raise illegal(f"asks must be a list of 1 to {MAX_ASKS:,} asks")
    read = [_read_ask(state, ask, position) for position, ask in enumerate(asks)]
    if len(read) > 1 and len({ask.id for ask in read}) < len(read):
        raise illegal("two of the asks have the same id")
    return read


def size_of(ask: Ask) -> Resource:
    assert isinstance(ask.memory, int)
    return Resource(ask.memory, ask.vcores)


def require_nodes(state: State, asks: Sequence[Ask], related: Sequence[Part]) -> None:
    """Refuse asks whose nodes are unknown, or too small for them and the `related` parts together."""
    sized = []
    for ask in asks:
        if ask.node not in state.nodes:
            known = ", ".join([*state.nodes][:3]) + (", ..." if len(state.nodes) > 3 else "")
            raise BrokerError(Code.UNKNOWN_NODE, f"no node is named {shown(ask.node)}; there are: {known or 'none'}")
        sized.append((ask, size_of(ask)))
    sized += [(part.ask, part.size) for part in related]
    _require_room(state, sized, "the asks")


def plan(state: State, queue: Queue, asks: Sequence[Ask], related: Sequence[Part]) -> list[Plan]:
    """Choose the containers for each ask. If chunks would overfill a node by what they add, larger ones are tried."""
    planner = queue.planner
    assert planner
    if not queue.settings.normalizes:
        return _checked(state, planner, asks, related, [planner.whole(size_of(ask)) for ask in asks])
    try:
        plans = [(planner.chunks if ask.locality is Locality.MUST else planner.fewest)(size_of(ask)) for ask in asks]
        return _checked(state, planner, asks, related, plans)
    except BrokerError as error:
        if error.code in _MAXIMUM:
            raise
    return _checked(state, planner, asks, related, [planner.fewest(size_of(ask)) for ask in asks])


def _checked(
    state: State, planner: ChunkPlanner, asks: Sequence[Ask], related: Sequence[Part], plans: list[Plan]
) -> list[Plan]:
    """Return the plans, or refuse them if a container is over the maximum or a node would be overfilled."""
    sized = []
    for ask, containers in zip(asks, plans, strict=True):
        sized.append((ask, planner.counted(total(containers))))
        capacity = state.nodes[ask.node].capacity
        for size, _ in containers:
            if not size.fits_in(planner.limits.maximum):
                raise _excess(size, planner.limits.maximum, _MAXIMUM, "a container would have", "the maximum is")
            if ask.locality is Locality.MUST and not planner.counted(size).fits_in(capacity):
                raise _excess(size, capacity, _NODE_CONTAINER, "a container would have", f"{ask.node} has")
    for part in related:
        sized.append((part.ask, planner.counted(total(part.plan))))
    _require_room(state, sized, "once rounded up, the asks")
    return plans


def _require_room(state: State, sized: Iterable[tuple[Ask, Resource]], what: str) -> None:
    """Refuse what could never fit: all that must be on a node together, and the rest each on some node."""
    sums: dict[str, Resource] = {}
    for ask, size in sized:
        if not (node := state.nodes.get(ask.node)):
            continue
        if ask.locality is Locality.MUST:
            size = sums[ask.node] = sums.get(ask.node, NOTHING) + size
            if not size.fits_in(node.capacity):
                raise _excess(size, node.capacity, _NODE_TOTAL, f"{what} on {ask.node} come to", "it has")
        elif not size.fits_in(node.capacity) and not any(size.fits_in(n.capacity) for n in state.nodes.values()):
            raise _excess(size, node.capacity, _NODE_TOTAL, "no node can hold", f"{ask.node} has")


def _excess(size: Resource, room: Resource, codes: tuple[Code, Code], before: str, after: str) -> BrokerError:
    """The error for a size that is over `room`. `codes` has the code for vcores, then that for memory."""
    code = codes[0] if size.vcores > room.vcores else codes[1]
    return BrokerError(code, f"{before} {size}, and {after} {room}")


def _read_ask(state: State, ask: Ask, position: int) -> Ask:
    if not isinstance(ask, Ask):
        raise illegal(f"asks[{position}] is {shown(ask)}, and must be an Ask")
    try:
        memory = _mib(ask.memory[:64]) if isinstance(ask.memory, str) else ask.memory
    except InputError as error:
        raise illegal(f"asks[{position}].memory: {error}") from None
    for name, amount in (("memory", memory), ("vcores", ask.vcores)):
        if type(amount) is not int or not 0 <= amount <= MAX_INT:
            raise illegal(f"asks[{position}].{name} is {shown(amount)}; use a whole number from 0 to {MAX_INT}")
    if not memory and not ask.vcores:
        raise illegal(f"asks[{position}] has neither memory nor vcores")
    if not isinstance(ask.locality, str) or not (locality := _LOCALITIES.get(ask.locality)):
        raise illegal(f"asks[{position}].locality is {shown(ask.locality)}; use MUST, PREFERRED or DONT_CARE")
    if not isinstance(ask.node, str) or not ask.node:
        raise illegal(f"asks[{position}].node is {shown(ask.node)}, and must be a node's name")
    if ask.id != "":
        require_id(ask.id, f"asks[{position}].id")
    return Ask(node_name(state, ask.node), memory, ask.vcores, locality, ask.id or str(position))


def node_name(state: State, given: str) -> str:
    """The name by which the broker knows a node.

    A service knows a machine by its own port there, so any port will do for a host's only node.
    """
    if given in state.nodes:
        return given
    return state.only_node_of_host.get(host_of(given), given)


def host_of(name: str) -> str:
    host, colon, port = name.lower().rpartition(":")
    return host if colon and port.isdigit() else name.lower()
