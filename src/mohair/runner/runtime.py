"""How a process is started: the interface, and the runtime that starts it as a plain process of the node."""

import errno
import fcntl
import os
import signal
import termios
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from mohair.system.limits import set_limits

NOT_EXECUTABLE, NOT_FOUND = 126, 127

DEFAULT_PATH = b"/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin"


class Invocation(NamedTuple):
    """A process to start. Its program is looked for on the PATH of `env`, unless its name has a slash.

    It has resource `limits` on top of this process's. With `has_terminal`, its standard output is one.
    Its standard input is the descriptor `stdin`, or else empty. If that `is_interactive`, it is a terminal, which is
    also the process's output and its controlling terminal.
    """

    argv: Sequence[bytes]
    env: dict[bytes, bytes]
    directory: bytes
    limits: Mapping[str, tuple[int, int]] = {}
    has_terminal: bool = False
    stdin: int | None = None
    is_interactive: bool = False


class CannotRunError(Exception):
    """A process could not be started. `code` is what a shell would exit with, and the message is for its stderr."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"mohair: {message}")
        self.code = code


class Runtime(Protocol):
    """A way to start processes."""

    def start(self, invocation: Invocation, stdout: int, stderr: int) -> int:
        """Start a child that leads a new process group, and return its pid, or raise `CannotRunError`.

        It has no descriptors but the standard three, and no signal ignored or blocked.
        """

    def seeing_files(self) -> AbstractContextManager[None]:
        """Have paths mean what they would to such a child, for the length of the block."""


class ProcessRuntime:
    """Starts plain processes, with no shell. It changes this process's working directory to do so."""

    def __init__(self) -> None:
        self._ignored = [number for number in signal.Signals if signal.getsignal(number) == signal.SIG_IGN]

    def start(self, invocation: Invocation, stdout: int, stderr: int) -> int:
        argv, env, directory = invocation.argv, invocation.env, invocation.directory
        try:
            os.chdir(directory)
        except OSError as error:
            raise CannotRunError(NOT_EXECUTABLE, f"cannot run in {os.fsdecode(directory)}: {error.strerror}") from None
        if not (path := find(argv[0], env.get(b"PATH", DEFAULT_PATH))):
            raise refusal(argv[0], os.path.exists(argv[0]))
        try:
            try:
                return self._spawn(path, argv, invocation, stdout, stderr)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
            # It is a script with no #! line.
            return self._spawn(shell(), [shell(), b"--", path, *argv[1:]], invocation, stdout, stderr)
        except FileNotFoundError:
            raise CannotRunError(NOT_FOUND, f"{os.fsdecode(argv[0])}: {_missing_interpreter(path)}") from None
        except (OSError, ValueError) as error:
            raise CannotRunError(
                NOT_EXECUTABLE, f"{os.fsdecode(argv[0])}: {getattr(error, 'strerror', error)}"
            ) from None

    def seeing_files(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _spawn(self, path: bytes, argv: Sequence[bytes], invocation: Invocation, stdout: int, stderr: int) -> int:
        if invocation.limits or invocation.stdin is not None:
            return self._fork(path, argv, invocation, stdout, stderr)
        actions = (
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        )
        return os.posix_spawn(
            path, list(argv), invocation.env, file_actions=actions, setpgroup=0, setsigmask=(), setsigdef=self._ignored
        )

    def _fork(self, path: bytes, argv: Sequence[bytes], invocation: Invocation, stdout: int, stderr: int) -> int:
        """Start a process in the slow way, which can set its limits and give it a terminal."""
        import subprocess

        terminal = invocation.stdin if invocation.is_interactive else None

        def prepare() -> None:
            set_limits(invocation.limits)
            for number in self._ignored:
                signal.signal(number, signal.SIG_DFL)
            if terminal is not None:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        process = subprocess.Popen(
            argv,
            executable=path,
            env=invocation.env,
            stdin=subprocess.DEVNULL if invocation.stdin is None else invocation.stdin,
            stdout=stdout if terminal is None else terminal,
            stderr=stderr if terminal is None else terminal,
            start_new_session=terminal is not None,
            process_group=0 if terminal is None else None,
            preexec_fn=prepare,
        )
        process.returncode = 0  # So that it leaves the reaping to our caller.
        return process.pid


def find(program: bytes, search_path: bytes) -> bytes | None:
    """Return the executable file that a program's name stands for."""
    for path in [program] if b"/" in program else [(each or b".") + b"/" + program for each in search_path.split(b":")]:
        if b"\0" not in path and os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def shell() -> bytes:
    return find(b"bash", b"/bin:/usr/bin:" + os.environb.get(b"PATH", DEFAULT_PATH)) or b"/bin/sh"


def refusal(program: bytes, is_present: bool) -> CannotRunError:
    """Say why a program was not found. It `is_present` if something has that name, seen from where it would run."""
    name, advice = os.fsdecode(program), "put its interpreter before it, such as `python`"
    if is_present and "/" in name:
        return CannotRunError(NOT_EXECUTABLE, f"{name}: it is not an executable file; use `chmod +x`, or {advice}")
    why = f"{name}: command not found"
    if is_present:
        why += f"; for the file in this directory, write ./ or {advice}"
    elif any(map(str.isspace, name)):
        why += "; to run a line of shell, put `sh -c` before it"
    return CannotRunError(NOT_FOUND, why)


def _missing_interpreter(path: bytes) -> str:
    try:
        with open(path, "rb") as file:
            line = file.readline(256)
    except OSError:
        line = b""
    if not line.startswith(b"#!"):
        return "the loader that it was built for is not on this node"
    if line.endswith(b"\r\n"):
        return "its #! line ends in a carriage return; give the file Unix line endings"
    return f"the interpreter on its #! line is not on this node: {os.fsdecode(line[2:].strip())}"
