"""What a job's controller gives a container to run, and what it hears back.

A container serves one role of one job, and runs one batch of ranks at a time, one instance after another. A batch is
saved before it is sent, so no rank is given out twice, and it is sent again until it is known to have arrived. A
report says all that has become of its batch, so one that comes twice or late does no harm.
"""

from msgspec import Struct

from mohair.model.ids import ContainerId, NodeId
from mohair.model.utilization import Rusage


class GangRank(Struct, frozen=True, array_like=True):
    """An instance's place in its gang, as torchrun would give it. A group is what torchrun calls a node."""

    rank: int
    local_rank: int
    world_size: int
    master_host: str
    master_port: int
    group_size: int = 1
    group_rank: int = 0
    group_count: int = 1
    max_restarts: int = 0
    has_gpus: bool = False


class Batch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `count` ranks from `first` on, for one container. `number` counts its batches from 1; a repeat is ignored.

    `tries` is how many each rank has had before, and `role_size` is for MOHAIR_SIZE. No instance but the first starts
    once `close_ms` have passed, so that none waits long behind a slow one. The container ends after its `last` batch,
    and unless it is to `keep_going`, after an instance that fails. Its exit status is then that instance's.
    """

    container: ContainerId
    node: NodeId
    role: str
    number: int
    first: int
    role_size: int
    count: int = 1
    tries: int = 0
    close_ms: int = 0
    last: bool = False
    keep_going: bool = False
    gang: GangRank | None = None

    def variables(self, rank: int) -> dict[str, str]:
        """The variables that tell one of its instances which it is."""
        env = {
            "MOHAIR_APPLICATION": str(self.container.application),
            "MOHAIR_ROLE": self.role,
            "MOHAIR_RANK": str(rank),
            "MOHAIR_SIZE": str(self.role_size),
            "MOHAIR_TRY": str(self.tries),
        }
        return env | self._torchrun_variables(self.gang, rank) if self.gang else env

    def _torchrun_variables(self, gang: GangRank, rank: int) -> dict[str, str]:
        values = {
            "RANK": gang.rank,
            "WORLD_SIZE": gang.world_size,
            "LOCAL_RANK": gang.local_rank,
            "LOCAL_WORLD_SIZE": gang.group_size,
            "GROUP_RANK": gang.group_rank,
            "GROUP_WORLD_SIZE": gang.group_count,
            "NODE_RANK": gang.group_rank,
            "ROLE_NAME": self.role,
            "ROLE_RANK": rank,
            "ROLE_WORLD_SIZE": self.role_size,
            "MASTER_ADDR": gang.master_host,
            "MASTER_PORT": gang.master_port,
            "TORCHELASTIC_RUN_ID": self.container.application,
            "TORCHELASTIC_RESTART_COUNT": self.tries,
            "TORCHELASTIC_MAX_RESTARTS": gang.max_restarts,
            "TORCHELASTIC_USE_AGENT_STORE": False,
            # Defaults for Lightning's Trainer, which would otherwise have each instance train alone.
            "PL_TRAINER_NUM_NODES": gang.group_count,
            **({} if gang.has_gpus else {"PL_TRAINER_DEVICES": gang.group_size}),
        }
        return {name: str(value) for name, value in values.items()}


class InstanceEnd(Struct, frozen=True, array_like=True, gc=False):
    """How one try of an instance ended. `exit_status` is the program's own, 128 + N for signal N, or an `ExitStatus`.

    `why` explains a status that is not the program's own, and `last_output` is the end of a failed one's output, under
    a heading. `outputs` are those of the job's that it left. One that is `in_doubt` may have run in part, in full, or
    not at all. `logged_bytes` is how much output its container had by then, if that is known.
    """

    rank: int
    exit_status: int
    started_ms: int = 0
    elapsed_ms: int = 0
    result_bytes: int = 0
    why: str = ""
    last_output: str = ""
    outputs: tuple[str, ...] = ()
    in_doubt: bool = False
    logged_bytes: int | None = None


class BatchReport(Struct, frozen=True, omit_defaults=True):
    """What has become of a batch. It is made once no more of its ranks will start, and again when the last has ended.

    `ends` are those of its first ranks, in order, and the next is still `running` or not. The rest have not started,
    and never will there. Only a node that is sure of that may say it: with no report, the batch is in doubt.
    `rusage` is the container's so far. A node keeps it to itself, and sends its manager measurements instead.
    """

    container: ContainerId
    number: int
    ends: tuple[InstanceEnd, ...] = ()
    running: bool = False
    rusage: Rusage | None = None
