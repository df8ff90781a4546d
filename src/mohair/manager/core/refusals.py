"""Keeps what nodes have said of the workers that they would not start, to explain why an application gets nowhere.

Some masters, such as Spark's, give a refused container back and ask for another for ever, and tell nobody.
"""

from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, NodeRefusals, State
from mohair.model.ids import NodeId
from mohair.model.tracking import MAX_REFUSAL_LENGTH, Refusal
from mohair.model.units import count_of

_REPEATED = 3  # So many refusals are no accident.
_RECENT_MS = 60_000
_MAX_REASONS_NAMED = 3


def note(state: State, node_id: NodeId, refusal: Refusal) -> Application | None:
    """Note a node's refusal. Return the application if it has no hope, and is to be failed."""
    live = state.live_attempt(refusal.attempt)
    if not live or live[0].job or live[0].state.ended or live[1].last_answer is None:  # Or it was of the master.
        return None
    app = live[0]
    before = app.refusals.pop(node_id, None)
    reason = refusal.reason[:MAX_REFUSAL_LENGTH].strip().partition("\n")[0].rstrip(".") or "no reason was given"
    count = max(refusal.count, 1) + (before.count if before else 0)
    app.refusals[node_id] = NodeRefusals(count, reason, state.now_ms, refusal.is_final)
    if refusal.is_final and sum(each.count for each in app.refusals.values() if each.is_final) >= _REPEATED:
        return app
    return None


def worker_started(app: Application, node_id: NodeId) -> None:
    """Note that a node has taken a worker. The count is kept, since its files may yet prove not to be had."""
    if refused := app.refusals.get(node_id):
        refused.is_outdated = True


def explain(app: Application, now_ms: int) -> str:
    """Say which nodes refuse an application's launches, and why. One that has workers may have done without them."""
    running = (each for each in app.containers.values() if each.state is ManagedContainerState.RUNNING)
    has_workers = any(not each.assignment.for_master for each in running)
    return _in_words(app, now_ms - _RECENT_MS if has_workers else 0, 1)


def with_refusals(app: Application, diagnostics: str, now_ms: int) -> str:
    """Add to the diagnostics of an application that has failed or been killed what nodes kept refusing until then."""
    said = _in_words(app, now_ms - _RECENT_MS, _REPEATED)
    return f"{diagnostics.rstrip().rstrip('.')}. {said}".lstrip(". ") if said else diagnostics


def _in_words(app: Application, since_ms: int, least: int) -> str:
    by_reason: dict[str, list[NodeId]] = {}
    count = 0
    for node_id, each in reversed(app.refusals.items()):
        if not each.is_outdated and each.last_ms >= since_ms:
            by_reason.setdefault(each.reason, []).append(node_id)
            count += each.count
    if count < least:
        return ""
    sentences = [f"Nodes have refused to launch {count} of its containers."]
    for reason, (first, *others) in list(by_reason.items())[:_MAX_REASONS_NAMED]:
        who = f"{first} and {count_of(len(others), 'other node')}" if others else str(first)
        sentences.append(f"{who} last said: {reason}.")
    return " ".join(sentences)
