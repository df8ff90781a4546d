"""A job master's decisions: which instance goes in which container, what is retried, and how it ends."""

from collections import Counter, deque

from msgspec import Struct

from mohair.model.ids import ContainerId
from mohair.model.records import ContainerStatus, ExitStatus, FinalStatus
from mohair.model.units import format_ms

TIMED_OUT = 124  # As timeout(1) has it.
_KILLED = 137
_LAST_LINES = 20


class Outcome(Struct, frozen=True):
    """`exit_code` is the job's, from 0 to 255. `last_output` is that of the instance that failed."""

    status: FinalStatus
    exit_code: int
    summary: str = ""
    last_output: str = ""


class Tally:
    """`outcome` is set, once, when the job is over.

    When a member of a gang fails, the rest are `doomed`: they are to be stopped, and then all run again.
    """

    def __init__(self, instances: int, retries: int, gang: bool) -> None:
        self.outcome: Outcome | None = None
        self.doomed: set[ContainerId] = set()
        self._gang = gang
        self._instances = instances
        self._retries = retries
        self._never_started = 0  # The first rank that has not had a container.
        self._to_retry: deque[int] = deque()
        self._running: dict[ContainerId, int] = {}
        self._failures: Counter[int] = Counter()
        self._succeeded = 0

    @property
    def progress(self) -> float:
        return self._succeeded / self._instances

    @property
    def started(self) -> bool:
        return self._never_started > 0

    def assign(self, container: ContainerId) -> int | None:
        """The rank to run in it, or None if none is waiting."""
        if self._to_retry:
            self._running[container] = self._to_retry.popleft()
        elif self._never_started < self._instances:
            self._running[container] = self._never_started
            self._never_started += 1
        return self._running.get(container)

    def ended(self, status: ContainerStatus) -> tuple[int, str]:
        """How many more containers to ask for now, and a note for the user if there is to be another try."""
        rank = self._running.pop(status.id)
        if status.id in self.doomed:
            self.doomed.remove(status.id)
            return self._restart_gang(), ""
        if status.exit_status == 0:
            self._succeeded += 1
            if self._succeeded == self._instances:
                self.end(Outcome(FinalStatus.SUCCEEDED, 0))
            return 0, ""
        failure, charged = _failure(rank, status), 0 if self._gang else rank
        self._failures[charged] += 1
        if self._failures[charged] > self._retries:
            self.end(failure)
            return 0, ""
        tries = f"({self._failures[charged]} of {self._retries})"
        if self._gang:
            self.doomed = set(self._running)
            return self._restart_gang(), f"{failure.summary} Starting the whole gang again {tries}."
        self._to_retry.append(rank)
        return 1, f"{failure.summary} Trying again {tries}."

    def time_out(self, limit_ms: int) -> None:
        why = "was still running after" if self.started else "had not started within"
        self.end(Outcome(FinalStatus.KILLED, TIMED_OUT, f"Killed because it {why} {format_ms(limit_ms)}."))

    def end(self, outcome: Outcome) -> None:
        self.outcome = self.outcome or outcome

    def _restart_gang(self) -> int:
        """Only once the last has gone, so that no member meets one of the earlier try."""
        if self.doomed:
            return 0
        self._to_retry, self._succeeded = deque(range(self._instances)), 0
        return self._instances


def _failure(rank: int, status: ContainerStatus) -> Outcome:
    code = status.exit_status
    if code > 0:
        # The node's diagnostics give the code, then a heading, then the end of the output.
        _, *rest = status.diagnostics.splitlines() or [""]
        last_output = "\n".join(rest[:1] + rest[1:][-_LAST_LINES:])
        return Outcome(
            FinalStatus.FAILED, min(code, 255), f"Instance {rank} failed with exit code {code}.", last_output
        )
    over_memory = code in (ExitStatus.OVER_MEMORY, ExitStatus.OVER_VIRTUAL_MEMORY)
    summary = f"Instance {rank} failed with exit status {code}. {status.diagnostics.strip().rstrip('.')}."
    return Outcome(FinalStatus.FAILED, _KILLED if over_memory else 1, summary)
