"""Each queue's master, from its first reservation until it is idle or lost."""

from mohair.broker.core import indexes, statuses, supply
from mohair.broker.core.chunks import ChunkPlanner
from mohair.broker.core.effects import StartMaster, StopMaster
from mohair.broker.core.inputs import EmptyCache, MasterLost, MasterStarted, MasterUpdates
from mohair.broker.core.metrics import QueueMetrics
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.state import Queue, State
from mohair.model.queue_names import full_path


def get_or_open(state: State, given: str) -> Queue:
    """The queue with this name. If it has no master, one is started."""
    name = full_path(given)
    if not (queue := state.queues.get(name)):
        settings = state.settings.by_queue.get(name, state.settings.every_queue)
        metrics = state.metrics.queues.get(name) or QueueMetrics()
        queue = state.queues[name] = Queue(name, next(state.numbers), settings, metrics, state.now_ms)
        state.by_master[queue.master] = queue
        # As it was given, since Capacity finds a leaf anywhere in the tree by its short name.
        state.effects.append(StartMaster(queue.master, given))
    return queue


def master_started(state: State, given: MasterStarted) -> None:
    if queue := state.by_master.get(given.master):
        queue.planner = ChunkPlanner(given.limits, state.settings.chunk_mib, state.settings.chunk_vcores)
        queue.used_ms = state.now_ms
        state.metrics.queues[queue.name] = queue.metrics


def master_lost(state: State, given: MasterLost) -> None:
    if queue := state.by_master.get(given.master):
        close(state, queue, Status.LOST, Cause.CLUSTER, f"the master of {queue.name} was lost: {given.reason}")


def master_updates(state: State, batch: MasterUpdates) -> None:
    if queue := state.by_master.get(batch.master):
        for update in batch.updates:
            supply.apply_update(state, queue, update)


def close(state: State, queue: Queue, status: Status, cause: Cause, reason: str) -> None:
    """End all of a queue's reservations, forget its cache, and stop its master."""
    del state.queues[queue.name], state.by_master[queue.master]
    before = len(state.effects)
    statuses.end_all(state, queue.reservations, status, cause, reason, cache=False)
    _empty(state, queue)
    # The cluster takes back all that a master holds when it stops, so nothing need be returned one by one.
    state.effects[before:] = [StopMaster(queue.master, reason if status is Status.LOST else "")]


def empty_cache(state: State, call: EmptyCache) -> int:
    names = list(state.queues) if call.queues is None else map(full_path, call.queues)
    return sum(_empty(state, queue) for queue in map(state.queues.get, names) if queue)


def sweep(state: State) -> None:
    """Evict the containers, and stop the masters, that have been idle too long."""
    now_ms = state.now_ms
    for queue in list(state.queues.values()):
        for held in list(indexes.all_idle(queue)):
            if state.evicts(queue.name, held.node, held.size, now_ms - held.idle_since_ms):
                indexes.evict(state, held)
        idle = queue.planner and not queue.reservations and now_ms - queue.used_ms > state.settings.queue_expiry_ms
        if idle and not state.settings.is_core(queue.name):
            close(state, queue, Status.RELEASED, Cause.BROKER, "")


def _empty(state: State, queue: Queue) -> int:
    """Evict all of a queue's idle containers, and return their number."""
    idle = list(indexes.all_idle(queue))
    for held in idle:
        indexes.evict(state, held)
    return len(idle)
