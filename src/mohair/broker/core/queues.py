"""Each queue's master, from its first reservation until it is idle or lost."""

from mohair.broker.core import indexes, statuses, supply
from mohair.broker.core.effects import StartMaster, StopMaster
from mohair.broker.core.inputs import EmptyCache, Heard, MasterLost, MasterStarted
from mohair.broker.core.meters import QueueMeters
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.settings import full_name
from mohair.broker.core.sizing import Sizing
from mohair.broker.core.state import Queue, State


def opened(state: State, given: str) -> Queue:
    name = full_name(given)
    if not (queue := state.queues.get(name)):
        settings = state.settings.by_queue.get(name, state.settings.every_queue)
        meters = state.meters.queues.get(name) or QueueMeters()
        queue = state.queues[name] = Queue(name, next(state.numbers), settings, meters, state.now_ms)
        state.by_master[queue.master] = queue
        # As it was given, since Capacity finds a leaf anywhere in the tree by its short name.
        state.effects.append(StartMaster(queue.master, given))
    return queue


def master_started(state: State, news: MasterStarted) -> None:
    if queue := state.by_master.get(news.master):
        queue.sizing = Sizing(news.limits, state.settings.chunk_mib, state.settings.chunk_vcores)
        queue.used_ms = state.now_ms
        state.meters.queues[queue.name] = queue.meters


def master_lost(state: State, news: MasterLost) -> None:
    if queue := state.by_master.get(news.master):
        close(state, queue, Status.LOST, Cause.CLUSTER, f"the master of {queue.name} was lost: {news.reason}")


def heard(state: State, batch: Heard) -> None:
    if queue := state.by_master.get(batch.master):
        for news in batch.news:
            supply.hear(state, queue, news)


def close(state: State, queue: Queue, status: Status, cause: Cause, reason: str) -> None:
    del state.queues[queue.name], state.by_master[queue.master]
    before = len(state.effects)
    statuses.end_all(state, list(queue.reservations), status, cause, reason, cache=False)
    _empty(state, queue)
    # The cluster takes back all that a master holds when it stops, so nothing need be returned one by one.
    state.effects[before:] = [StopMaster(queue.master, reason if status is Status.LOST else "")]


def empty_cache(state: State, call: EmptyCache) -> int:
    names = list(state.queues) if call.queues is None else map(full_name, call.queues)
    return sum(_empty(state, queue) for queue in map(state.queues.get, names) if queue)


def sweep(state: State) -> None:
    now_ms = state.now_ms
    for queue in list(state.queues.values()):
        for holding in list(indexes.all_idle(queue)):
            if state.evicts(queue.name, holding.node, holding.size, now_ms - holding.idle_since_ms):
                indexes.evict(state, holding)
        idle = queue.sizing and not queue.reservations and now_ms - queue.used_ms > state.settings.queue_expiry_ms
        if idle and not state.settings.is_core(queue.name):
            close(state, queue, Status.RELEASED, Cause.BROKER, "")


def _empty(state: State, queue: Queue) -> int:
    idle = list(indexes.all_idle(queue))
    for holding in idle:
        indexes.evict(state, holding)
    return len(idle)
