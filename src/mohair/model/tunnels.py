"""What a job's owner and a runner tell each other through a tunnel.

A tunnel carries bytes both ways between the owner and something of a running instance: a command that is started
beside it, one of its ports, or its own standard input or terminal. The runner holds all of its state. Bytes are read
and written by offset, so a call can be made again, and a tunnel outlasts a restart of whatever passes calls on.
"""

from enum import StrEnum, auto

from msgspec import Struct

from mohair.model.job_reports import Instance

WINDOW_BYTES = 1 << 20  # What a runner holds of one tunnel in each direction, before the writer has to wait.
IDLE_S = 300.0  # A runner closes a tunnel that has had no call for so long.
INSTANCE_ENDED = "the instance has ended"
JOB_ENDED = "the job has ended"


class Purpose(StrEnum):
    """What a tunnel leads to. The values name it in the audit log."""

    EXEC = auto()
    FORWARD = auto()
    ATTACH = auto()  # The standard input or terminal of the instance itself, which waits for that before it starts.


class Terminal(Struct, frozen=True):
    """The caller's terminal. `kind` is its TERM."""

    kind: bytes
    rows: int
    columns: int


class Open(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """Opens a tunnel to an instance of `role`, or else of the first, once that runs.

    A forward with no `port` only finds the instance, and the `machine` that it runs on.
    """

    purpose: Purpose
    role: str | None = None
    rank: int = 0
    argv: tuple[bytes, ...] = ()
    port: int = 0
    terminal: Terminal | None = None


class Read(Struct, frozen=True, tag=True):
    """Asks for the output past these offsets in stdout and stderr, as soon as there is some or it has ended."""

    offsets: tuple[int, int]


class Write(Struct, frozen=True, tag=True):
    """Gives the input from an offset on, and is done once there is room for more. No `data` ends the input."""

    offset: int
    data: bytes


class Control(Struct, frozen=True, omit_defaults=True, tag=True):
    """Resizes a terminal, signals a command, or closes the tunnel. With none of those it keeps the tunnel open."""

    terminal: Terminal | None = None
    signal: int = 0
    close: bool = False


class TunnelCall(Struct, frozen=True, omit_defaults=True):
    """A call on the `tunnel` that its caller has so named. The job's host finds the `instance` for an `Open`."""

    tunnel: str
    action: Open | Read | Write | Control
    instance: Instance | None = None
    wait_ms: int = 0


class TunnelReply(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The answer to a `TunnelCall`. Unless that `is_done`, or there is a `failure`, it is to be made again.

    An `Open` gets the `instance` as soon as that has a container, and then whether the tunnel `has_terminal`.
    A `Read` gets `output`, and with the last of it an `exit_code`, which is 0 for a port. `why` explains a code that
    is not the command's own doing.
    """

    is_done: bool = False
    failure: str = ""
    instance: Instance | None = None
    machine: str = ""
    has_terminal: bool = False
    output: tuple[bytes, bytes] = (b"", b"")
    exit_code: int | None = None
    why: str = ""
