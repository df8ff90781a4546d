"""Gathers the containers of a gang, and numbers its members.

Where the manager has no gangs, grants are held, unstarted, until the last has come. If none has come for a
while, all are given back for a time, so that two half gangs cannot block each other for ever.
"""

import zlib
from collections import Counter
from collections.abc import Callable

from mohair.jobs.effects import Effect, Member, Note
from mohair.jobs.failures import NEVER_FITS
from mohair.jobs.grants import Grants
from mohair.jobs.plan import Outcome, Plan
from mohair.model.records import FinalStatus
from mohair.model.resources import GPU
from mohair.model.units import format_mib, format_ms


class Gang:
    """Gathers one job's gang.

    `has_gangs` is whether the manager can grant gangs. `wanted` is always the whole gang, by role.
    """

    def __init__(self, plan: Plan, has_gangs: bool, grants: Grants, emit: Callable[[Effect], None]) -> None:
        self.paused_until_ms = 0
        self._plan = plan
        self._grants = grants
        self._emit = emit
        places = {(role.label, role.on, role.strict) for role in plan.roles.values() if role.instances}
        self._granted_whole = has_gangs and len(places) == 1 and not any(label for label, _, _ in places)
        self._backoffs = 0

    def is_whole(self, wanted: dict[str, int]) -> bool:
        return self._held() == wanted

    def gather(self, wanted: dict[str, int], now_ms: int) -> Outcome | None:
        """Ask for what is missing, or give up for now. Returns an outcome if it can never be whole."""
        held = self._held()
        if self._granted_whole:
            if held:  # The others were lost on the way.
                self._grants.give_all_back()
            self._grants.want_together(wanted)
        elif held and (too_large := self._outgrows_cluster(wanted)):
            return too_large
        elif held and now_ms >= self._grants.last_ms + self._plan.gang_patience_ms:
            self._back_off(sum(wanted.values()), now_ms)
        elif now_ms >= self.paused_until_ms:
            for name, count in wanted.items():
                self._grants.want(name, count - held[name])
        return None

    def take_members(self) -> list[Member]:
        """Take the held containers as members, in the order of their ranks, with the variables that PyTorch reads."""
        position = {name: index for index, name in enumerate(self._plan.roles)}
        held = sorted(self._grants.take_all(), key=lambda grant: (position[grant[0]], grant[1].node))
        shared = {"MASTER_ADDR": held[0][1].node.host, "WORLD_SIZE": str(len(held))}
        neighbours: Counter[str] = Counter()
        members = []
        for rank, (name, container) in enumerate(held):
            # Programs use LOCAL_RANK as the number of their device, and an instance sees only its own.
            local_rank = 0 if self._plan.roles[name].size.get(GPU) else neighbours[container.node.host]
            neighbours[container.node.host] += 1
            members.append((container, name, shared | {"RANK": str(rank), "LOCAL_RANK": str(local_rank)}))
        self._backoffs = 0
        return members

    def _held(self) -> Counter[str]:
        return Counter(name for name, _ in self._grants.held.values())

    def _outgrows_cluster(self, wanted: dict[str, int]) -> Outcome | None:
        """Return a failure if the gang is too large for the cluster.

        Only a grant shows how far Hadoop rounds a size up.
        """
        sizes = {name: self._plan.roles[name].size.memory_mib for name in wanted}
        sizes |= {name: container.size.memory_mib for name, container in self._grants.held.values()}
        total_mib = sum(sizes[name] * count for name, count in wanted.items())
        if not total_mib > self._plan.room_mib > 0:
            return None
        need, room = format_mib(total_mib), format_mib(self._plan.room_mib)
        summary = f"This can never fit: with its sizes rounded up the gang needs {need}, and the cluster has {room}."
        return Outcome(FinalStatus.FAILED, NEVER_FITS, summary)

    def _back_off(self, size: int, now_ms: int) -> None:
        patience_ms, held = self._plan.gang_patience_ms, self._grants.held
        # Gangs that block each other must not all come back at one moment.
        jitter = zlib.crc32(str(min(held)).encode()) % 1000 / 1000
        pause_ms = round(patience_ms * min(2**self._backoffs, 16) * (1 + jitter) / 4)
        self._backoffs += 1
        came = f"Only {len(held)} of the gang's {size} containers came, and no more for {format_ms(patience_ms)}"
        self._emit(Note(f"{came}. Giving them back, and asking again in {format_ms(pause_ms)}."))
        self._grants.give_all_back()
        self.paused_until_ms = now_ms + pause_ms
