"""An operator's changes to the roster: node labels, and draining. `nodes.conform` then applies it to each node."""

import re

from msgspec import json
from msgspec.structs import replace

from mohair.manager.core import events, nodes
from mohair.manager.core.state import Node, State
from mohair.model.errors import YarnError
from mohair.model.ids import NodeId
from mohair.model.node_overrides import Drain, NodeOverrides, canonical, entry_for, names_of
from mohair.model.queues import CapacityQueue
from mohair.model.records import NodeState

_MOST_BYTES = 100_000  # It is stored whole.
_LABEL = re.compile(r"[0-9A-Za-z][\w-]{0,254}", re.ASCII)


def restore(state: State, event: events.RestoreNodeOverrides) -> None:
    _adopt(state, event.node_overrides)


def known_labels(state: State) -> dict[str, bool]:
    """Those that operators added, and those that nodes and settings name, with whether each is exclusive."""
    shared = state.scheduler.policy.settings.shared_labels
    own = {*shared, *(node.own_label for node in state.nodes.values() if node.own_label and node.present)}
    return {label: label not in shared for label in sorted(own)} | state.node_overrides.labels


def add_labels(state: State, event: events.AddLabels) -> None:
    _require_labels(state)
    known = known_labels(state)
    for label, exclusive in event.labels.items():
        if not _LABEL.fullmatch(label):
            raise YarnError(
                f"{label[:300]!r} cannot be a label; use up to 255 letters, digits, - and _, and start with neither"
            )
        if known.get(label, exclusive) != exclusive:
            raise YarnError(f"Exclusivity cannot be modified for an existing label: {label}")
    _adopt(state, replace(state.node_overrides, labels=state.node_overrides.labels | event.labels))


def remove_labels(state: State, event: events.RemoveLabels) -> None:
    _require_labels(state)
    node_overrides, known = state.node_overrides, known_labels(state)
    for label in event.labels:
        if label not in known:
            raise YarnError(f"Node label={label} to be removed doesn't exist in the cluster")
        for queue in state.scheduler.tree.queues.values():
            if isinstance(queue.spec, CapacityQueue) and label in queue.spec.labels:
                raise YarnError(f"Cannot remove label={label}, because queue={queue.spec.path} is using this label")
        if label not in node_overrides.labels or any(n.own_label == label and n.present for n in state.nodes.values()):
            raise YarnError(f"Cannot remove label={label}, because it comes from the settings")
    labels = {label: exclusive for label, exclusive in node_overrides.labels.items() if label not in event.labels}
    assigned = {name: label for name, label in node_overrides.assigned.items() if label not in event.labels}
    _adopt(state, replace(node_overrides, labels=labels, assigned=assigned))


def assign_labels(state: State, event: events.AssignLabels) -> None:
    _require_labels(state)
    known, assigned = known_labels(state), dict(state.node_overrides.assigned)
    wanted = {canonical(name): label for name, label in event.labels.items()}
    if unknown := sorted({label for label in wanted.values() if label and label not in known}):
        raise YarnError(f"Not all labels being replaced are known to the cluster: {', '.join(unknown)}")
    if event.only_known_nodes and (absent := sorted(wanted.keys() - _all_names(state))):
        raise YarnError(f"Failed to replace labels as there are unknown nodes: {', '.join(absent)}")
    # A host's label replaces those of the single nodes on it.
    assigned = {name: label for name, label in assigned.items() if name.rpartition(":")[0] not in wanted}
    _adopt(state, replace(state.node_overrides, assigned=assigned | wanted))


def drain(state: State, event: events.DrainNodes) -> tuple[NodeId, ...]:
    names = _require_known(event.names, _all_names(state), "the cluster has no node")
    order = Drain(state.now_ms, event.timeout_ms, event.reason)
    _adopt(state, replace(state.node_overrides, drains=state.node_overrides.drains | dict.fromkeys(names, order)))
    return _named(state, names)


def undrain(state: State, event: events.UndrainNodes) -> tuple[NodeId, ...]:
    drains = state.node_overrides.drains
    hosts = {name: name.rpartition(":")[0] for name in drains}
    names = _require_known(event.names, {*hosts, *hosts.values()}, "no drain was ordered for")
    if listed := [name for name in drains if drains[name].listed and {name, hosts[name]} & names]:
        raise YarnError(f"the files of hosts keep {listed[0]} out; change them, and run `yarn rmadmin -refreshNodes`")
    kept = {name: order for name, order in drains.items() if not {name, hosts[name]} & names}
    _adopt(state, replace(state.node_overrides, drains=kept))
    return _named(state, names)


def take_host_lists(state: State, event: events.HostsListed) -> None:
    """A node that is draining already keeps its starting time. When the manager starts, it keeps its timeout too."""
    lists, before = event.lists, state.node_overrides.drains
    barred = dict(lists.excluded)
    for node in state.nodes.values() if lists.included else ():
        if node.present and lists.included.isdisjoint(names_of(node.id)):
            barred.setdefault(names_of(node.id)[1], None)
    for name, order in before.items():
        if order.listed and lists.included and name not in lists.included:
            barred.setdefault(name, None)
    drains = {name: order for name, order in before.items() if not order.listed}
    for name, own_s in barred.items():
        earlier = before.get(name)
        timeout_ms = event.timeout_ms if own_s is None or not event.gracefully else own_s * 1000
        timeout_ms = None if timeout_ms is None or timeout_ms < 0 else timeout_ms
        order = Drain(earlier.began_ms if earlier else state.now_ms, timeout_ms, "kept out by the files of hosts", True)
        drains[name] = earlier if earlier and event.starting else order
    _adopt(state, replace(state.node_overrides, drains=drains))
    state.included_hosts = lists.included


def cut_drains_short(state: State, event: events.CutDrainsShort) -> None:
    draining = {name for node in draining_nodes(state) for name in names_of(node.id)}
    cut = {
        name: replace(order, timeout_ms=0) for name, order in state.node_overrides.drains.items() if name in draining
    }
    _adopt(state, replace(state.node_overrides, drains=state.node_overrides.drains | cut))


def shift_drains(state: State, by_ms: int) -> None:
    """Have every drain begin so much later, after the clock has jumped."""
    drains = {name: replace(each, began_ms=each.began_ms + by_ms) for name, each in state.node_overrides.drains.items()}
    state.node_overrides = replace(state.node_overrides, drains=drains)
    for node in state.nodes.values():
        if node.drain:
            node.drain = entry_for(drains, node.id)


def draining_nodes(state: State) -> list[Node]:
    return [node for node in state.nodes.values() if node.state is NodeState.DECOMMISSIONING]


def worth_saving(state: State, node_overrides: NodeOverrides) -> NodeOverrides:
    """The files of hosts may name thousands that are long gone, and they are read again at every start."""
    names = {
        name
        for node in state.nodes.values()
        if node.present or node.state is NodeState.NEW
        for name in names_of(node.id)
    }
    return replace(
        node_overrides,
        drains={name: each for name, each in node_overrides.drains.items() if not each.listed or name in names},
    )


def _adopt(state: State, node_overrides: NodeOverrides) -> None:
    if len(json.encode(worth_saving(state, node_overrides))) > _MOST_BYTES:
        raise YarnError(f"The labels and drains of nodes may come to {_MOST_BYTES // 1000} kB, and these would not fit")
    removed = state.node_overrides.labels.keys() - node_overrides.labels.keys()
    state.node_overrides = node_overrides
    for node in list(state.nodes.values()):
        nodes.conform(state, node)
    state.scheduler.set_labels(node_overrides.labels, removed)


def _require_labels(state: State) -> None:
    if not state.scheduler.policy.settings.labels_enabled:
        raise YarnError("Node-label-based scheduling is disabled. Please check yarn.node-labels.enabled")


def _require_known(given: tuple[str, ...], known: set[str], complaint: str) -> set[str]:
    names = set(map(canonical, given))
    if unknown := sorted(names - (known - {""})):
        raise YarnError(f"{complaint} {unknown[0]!r}; `mohair nodes` lists them")
    return names


def _all_names(state: State) -> set[str]:
    return {name for node in state.nodes for name in names_of(node)}


def _named(state: State, names: set[str]) -> tuple[NodeId, ...]:
    return tuple(node for node in state.nodes if not names.isdisjoint(names_of(node)))
