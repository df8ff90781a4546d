"""The containers that a job has asked for, holds unstarted, or is giving back."""

from collections import Counter
from collections.abc import Callable

from mohair.jobs.effects import AskFor, Effect, Release, Withdraw
from mohair.model.ids import ContainerId
from mohair.model.records import Container


class Grants:
    """A job's outstanding asks and unstarted containers.

    `asked` is by role, and each of `held` has its role. `emit` is given what the manager must be told.
    """

    def __init__(self, emit: Callable[[Effect], None]) -> None:
        self.asked: Counter[str] = Counter()
        self.held: dict[ContainerId, tuple[str, Container]] = {}
        self.last_ms = 0
        self._released: set[ContainerId] = set()
        self._emit = emit

    def add(self, role: str | None, container: Container, now_ms: int) -> None:
        if role is None or not self.asked[role]:
            self.release(container.id)
            return
        self.asked[role] -= 1
        self.held[container.id] = role, container
        self.last_ms = now_ms

    def ended(self, container: ContainerId) -> None:
        """Handle the end of a container that never ran an instance."""
        if container in self._released:
            self._released.remove(container)
        elif not self.held.pop(container, None):
            self._withdraw_all()  # It was granted and lost before we saw it, so our counts are wrong.

    def want(self, role: str, count: int) -> None:
        """Ask or withdraw, so that exactly `count` containers are asked for a role."""
        if count < self.asked[role]:
            self._emit(Withdraw(role))
            self.asked[role] = 0
        if count > self.asked[role]:
            self._emit(AskFor({role: count - self.asked[role]}))
            self.asked[role] = count

    def want_together(self, counts: dict[str, int]) -> None:
        if not self.asked.total():
            self.asked.update(counts)
            self._emit(AskFor(counts, together=True))

    def take_all(self) -> list[tuple[str, Container]]:
        taken = list(self.held.values())
        self.held.clear()
        return taken

    def give_all_back(self) -> None:
        self._withdraw_all()
        for _, container in self.take_all():
            self.release(container.id)

    def release(self, container: ContainerId) -> None:
        self._released.add(container)
        self._emit(Release(container))

    def _withdraw_all(self) -> None:
        for role in list(self.asked):
            self.want(role, 0)
