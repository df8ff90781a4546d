"""A job master's decisions: what to ask for, which instance goes where, what is retried, and how it ends.

The master reports what has happened, then calls `decide` and carries out its effects until there are none.
`decide` compares what is wanted with what there is, so a report that comes twice or late does no harm.
"""

from collections.abc import Collection
from graphlib import TopologicalSorter

from msgspec import Struct

from mohair.jobs import failures
from mohair.jobs.effects import Effect, Member, Note, Start, Stop
from mohair.jobs.gang import Gang
from mohair.jobs.grants import Grants
from mohair.jobs.plan import UNLIMITED, Instance, Outcome, Plan, RoleStatus
from mohair.jobs.role_state import RoleState
from mohair.model.errors import InputError
from mohair.model.ids import ContainerId
from mohair.model.records import Container, ContainerState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.units import count_of, format_ms

_FALSE_STARTS = 3  # How often an instance's container may be lost before it has run, at no charge.
_QUICK_RETRIES = 3
_MAX_PAUSE_MS = 30_000
_MISSING_MS = 10_000  # How long a new master waits to hear how a container of the last one ended.


class Checkpoint(Struct, frozen=True):
    """What a master's successor must know."""

    rosters: dict[str, RoleState]  # The stored key.
    running: tuple[Instance, ...]
    stopping: tuple[Instance, ...]
    started_ms: int
    outcome: Outcome | None


class JobController:
    """The state machine of one job.

    `outcome` is set, once, when the job is over. `has_gangs` is whether the manager can grant gangs.
    """

    def __init__(self, plan: Plan, has_gangs: bool) -> None:
        self.outcome: Outcome | None = None
        self.running: dict[ContainerId, Instance] = {}
        self._plan = plan
        self._roles = {name: RoleState(role.instances) for name, role in plan.roles.items()}
        self._depths: dict[str, int] = {}
        for name in TopologicalSorter({name: role.depends for name, role in plan.roles.items()}).static_order():
            self._depths[name] = max((self._depths[other] + 1 for other in plan.roles[name].depends), default=0)
        self._started_ms = 0
        self._stopping: dict[ContainerId, Instance] = {}
        self._missing: set[ContainerId] = set()
        self._missing_until_ms = 0
        self._effects: list[Effect] = []
        self._grants = Grants(self._effects.append)
        self._gang = Gang(plan, has_gangs, self._grants, self._effects.append)

    @property
    def progress(self) -> float:
        counted = self._awaited()
        return sum(role.finished for role in counted) / max(sum(role.size for role in counted), 1)

    def status(self) -> dict[str, RoleStatus]:
        running: dict[str, list[Instance]] = {name: [] for name in self._roles}
        for instance in sorted(self.running.values(), key=lambda instance: instance.rank):
            running[instance.role].append(instance)
        return {
            name: RoleStatus(
                instances=state.size,
                waiting=state.waiting,
                running=tuple(running[name]),
                succeeded=state.succeeded,
                failures=state.failures,
                last_failure=state.last_failure,
            )
            for name, state in self._roles.items()
        }

    def checkpoint(self) -> Checkpoint:
        """Return the state to save for a successor. It is valid only until the next call of any other method."""
        running, stopping = tuple(self.running.values()), tuple(self._stopping.values())
        return Checkpoint(self._roles, running, stopping, self._started_ms, self.outcome)

    def resume(self, checkpoint: Checkpoint, alive: Collection[ContainerId], now_ms: int) -> None:
        """Take over from an earlier master. `alive` are the containers that the manager says still run."""
        self._roles, self._started_ms, self.outcome = checkpoint.rosters, checkpoint.started_ms, checkpoint.outcome
        self.running = {instance.container: instance for instance in checkpoint.running}
        self._missing, self._missing_until_ms = self.running.keys() - alive, now_ms + _MISSING_MS
        for instance in checkpoint.stopping:
            if instance.container in alive:
                self._stop(instance)
        for container in alive:
            if container not in self.running and container not in self._stopping:
                self._grants.release(container)

    def granted(self, role: str | None, container: Container, now_ms: int) -> None:
        """Record a granted container. `role` is None for one that nobody asked for."""
        self._grants.add(role, container, now_ms)

    def completed(self, status: ContainerStatus, now_ms: int) -> None:
        if status.id in self._missing and status.exit_status == ExitStatus.ABORTED:
            self.not_started(status.id, status.diagnostics, now_ms)
        self._missing.discard(status.id)
        if instance := self.running.pop(status.id, None):
            self._ended(instance, status, now_ms)
        elif not self._stopping.pop(status.id, None):
            self._grants.ended(status.id)

    def not_started(self, container: ContainerId, why: str, now_ms: int) -> None:
        """Record that a container never ran, because its node is gone or its grant is no longer good.

        That is not the instance's fault.
        """
        self._missing.discard(container)
        self._stopping.pop(container, None)
        self._grants.release(container)
        if not (instance := self.running.pop(container, None)):
            return
        false_starts = self._roles[instance.role].false_starts_by_rank
        false_starts[instance.rank] = false_starts.get(instance.rank, 0) + 1
        if false_starts[instance.rank] > _FALSE_STARTS:
            self._ended(instance, ContainerStatus(container, ContainerState.COMPLETE, ExitStatus.INVALID, why), now_ms)
        else:
            self._effects.append(Note(f"{self._who(instance)} could not be started, and gets another container: {why}"))
            self._try_again(instance)

    def scale(self, role: str | None, count: int) -> None:
        """Set a role's number of instances. To shrink it, those that wait go first, then the highest ranks."""
        role = self._scalable(role)
        state = self._roles[role]
        if count >= state.size:
            state.grow(count - state.size)
            return
        excess = state.shrink(state.size - count)
        for instance in self.status()[role].running[::-1][:excess]:
            self.dismiss(instance.container)

    def dismiss(self, container: ContainerId) -> None:
        """Stop this instance, and make its role one smaller."""
        if instance := self.running.get(container):
            self._roles[self._scalable(instance.role)].free(instance.rank)
            self._stop(self.running.pop(container))

    def end(self, outcome: Outcome) -> None:
        self.outcome = self.outcome or outcome

    def decide(self, now_ms: int) -> list[Effect]:
        """Return the effects that bring the job closer to its plan."""
        if now_ms >= self._missing_until_ms:
            for container in sorted(self._missing):
                self.not_started(container, "it was lost with the last master", now_ms)
        awaited = self._awaited()
        if any(role.finished for role in awaited) and all(role.finished == role.size for role in awaited):
            self.end(Outcome(FinalStatus.SUCCEEDED, 0))
        if (self._started_ms or not self._grants.held) and now_ms >= self._deadline_ms() > 0:
            self._time_out()
        if not self.outcome:
            advance = self._advance_gang if self._plan.gang else self._advance_roles
            advance(now_ms)
        if not self._started_ms and now_ms >= self._deadline_ms() > 0:
            self._time_out()
        effects = [effect for effect in self._effects if not self.outcome or isinstance(effect, Note)]
        self._effects.clear()
        return effects

    def next_decision_ms(self, now_ms: int) -> int | None:
        """Return when `decide` may next have something new to say, though nothing has happened."""
        times = [self._deadline_ms(), self._gang.paused_until_ms]
        times += [state.paused_until_ms for state in self._roles.values()]
        if self._grants.held:
            times.append(self._grants.last_ms + self._plan.gang_patience_ms)
        if self._missing:
            times.append(self._missing_until_ms)
        return min((time for time in times if time > now_ms), default=None)

    def _advance_roles(self, now_ms: int) -> None:
        # A rank that is being stopped may be one that waits, and must not run twice at once.
        busy = {instance.role for instance in self._stopping.values()}
        for name in self._depths:
            state, needed = self._roles[name], [self._roles[other] for other in self._plan.roles[name].depends]
            state.opened = state.opened or all(other.opened and not other.waiting for other in needed)
        wave = []
        for name, container in self._grants.take_all():
            if self._roles[name].waiting and name not in busy:
                wave.append((container, name, self._assign(name, container, now_ms)))
            else:
                self._grants.release(container.id)
        if wave:
            self._effects.append(Start([wave]))
        for name, state in self._roles.items():
            wanted = state.waiting if state.opened else 0
            held_back = name in busy or now_ms < state.paused_until_ms
            self._grants.want(name, min(wanted, self._grants.asked[name]) if held_back else wanted)

    def _advance_gang(self, now_ms: int) -> None:
        """Gather the gang, and start it once it is whole.

        A new try waits until the last one has gone, so that the members of two tries never meet.
        """
        wanted = {name: state.waiting for name, state in self._roles.items() if state.waiting}
        paused = any(now_ms < state.paused_until_ms for state in self._roles.values())
        if not wanted or self._stopping or paused:
            return
        if self._gang.is_whole(wanted):
            waves: dict[int, list[Member]] = {}
            for container, name, env in self._gang.take_members():
                env |= self._assign(name, container, now_ms)
                waves.setdefault(self._depths[name], []).append((container, name, env))
            self._effects.append(Start([waves[depth] for depth in sorted(waves)]))
        elif failure := self._gang.gather(wanted, now_ms):
            self.end(failure)

    def _assign(self, role: str, container: Container, now_ms: int) -> dict[str, str]:
        """Give a container the role's next rank, and return that instance's variables."""
        state = self._roles[role]
        instance = self.running[container.id] = Instance(role, state.take(), container.id, container.node)
        self._started_ms = self._started_ms or now_ms
        return {"MOHAIR_ROLE": role, "MOHAIR_RANK": str(instance.rank), "MOHAIR_SIZE": str(state.size)}

    def _ended(self, instance: Instance, status: ContainerStatus, now_ms: int) -> None:
        """Handle an instance's end: count it, retry it, go on without it, or fail the job."""
        role, state = self._plan.roles[instance.role], self._roles[instance.role]
        if status.exit_status == 0:
            state.succeeded += 1
            self._retire(instance)
            return
        failure = failures.of_instance(self._who(instance), status)
        state.failures += 1
        state.last_failure = f"{failure.summary}\n{failure.last_output}".strip()
        own = state.failures_by_rank[instance.rank] = state.failures_by_rank.get(instance.rank, 0) + 1
        if self._plan.gang:
            own = sum(each.failures for each in self._roles.values())
        for used, allowed in ((own, role.retries), (state.failures, role.max_restarts)):
            if allowed == UNLIMITED or used <= allowed:
                again = "Starting the whole gang again" if self._plan.gang else "Trying again"
                tries = f"({used} of {allowed})" if allowed != UNLIMITED else f"({count_of(used, 'failure')} so far)"
                self._effects.append(Note(f"{failure.summary} {again} {tries}."))
                if own > _QUICK_RETRIES:  # Or a program that cannot start would be launched as fast as can be.
                    state.paused_until_ms = now_ms + min(100 << min(own - _QUICK_RETRIES, 16), _MAX_PAUSE_MS)
                self._try_again(instance)
                return
        if role.allow_failures:
            self._effects.append(Note(f"{failure.summary} Going on without it."))
            self._retire(instance)
        else:
            self.end(failure)

    def _retire(self, instance: Instance) -> None:
        state = self._roles[instance.role]
        if self._plan.roles[instance.role].daemon:
            state.free(instance.rank)
        else:
            state.finished += 1
            state.forget(instance.rank)

    def _try_again(self, instance: Instance) -> None:
        if not self._plan.gang:
            self._roles[instance.role].again.append(instance.rank)
            return
        while self.running:
            self._stop(self.running.popitem()[1])
        for state in self._roles.values():
            state.start_over()

    def _stop(self, instance: Instance) -> None:
        self._stopping[instance.container] = instance
        self._effects.append(Stop(instance))

    def _awaited(self) -> list[RoleState]:
        """The roles that must finish for the job to succeed, which are all but the daemons."""
        return [state for name, state in self._roles.items() if not self._plan.roles[name].daemon]

    def _deadline_ms(self) -> int:
        """When the job times out, or 0 if it never does."""
        plan = self._plan
        if self._started_ms:
            return self._started_ms + plan.timeout_ms if plan.timeout_ms else 0
        return plan.submitted_ms + plan.start_timeout_ms if plan.start_timeout_ms else 0

    def _time_out(self) -> None:
        why = "was still running after" if self._started_ms else "had not started within"
        limit = format_ms(self._plan.timeout_ms if self._started_ms else self._plan.start_timeout_ms)
        self.end(Outcome(FinalStatus.KILLED, failures.TIMED_OUT, f"Killed because it {why} {limit}."))

    def _scalable(self, role: str | None) -> str:
        if self._plan.gang:
            raise InputError("a gang cannot be scaled")
        if role is None and len(self._roles) == 1:
            return next(iter(self._roles))
        if role is None or role not in self._roles:
            raise InputError(f"role must be one of {', '.join(self._roles)}, not {role!r}")
        return role

    def _who(self, instance: Instance) -> str:
        return f"Instance {instance.rank} of {instance.role}" if len(self._roles) > 1 else f"Instance {instance.rank}"
