"""Turns an argument list into a launch that delivers it byte for byte, on Mohair or on Hadoop.

A node treats a command as shell text twice over, and replaces markers such as `{{` in it. So the
arguments go in a script in which every such character is escaped, and the script travels in variables,
which other users cannot list as they can a command line.
"""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import count, takewhile

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.requests import Launch

SCRIPT_LIMIT_BYTES = 1 << 20
_WORD_LIMIT_BYTES = 128 << 10  # Linux's, for one argument or variable.
_VARIABLE_BYTES = 100_000
_SCRIPT = "MOHAIR_SCRIPT"

# Output passes through cat, since a program that opens /dev/stdout or /dev/stderr would truncate a file
# there. The cats ignore the node's request to end, and so go on until they have written everything. The
# program gets a shell of its own, or they would be its children. Descriptor 5 brings its exit code, and
# then closes when the cats are done: a helper such as tee gets a second to finish before it is ended.
_TEMPLATE = """\
trap '' TERM INT HUP
exec 2>/dev/null 5< <(
exec 6>&1 3> >(exec cat >>"${PRELAUNCH_OUT%%/*}/stdout") 4> >(exec cat >>"${PRELAUNCH_OUT%%/*}/stderr")
(
trap - TERM INT HUP
%(setup)s
exec >&3 2>&4 3>&- 4>&- 5<&- 6>&-
%(check)s
exec -- %(command)s
)
echo $?
)
read -r -u 5 code
read -t 1 -u 5
exit ${code:-137}
"""

# What a job keeps of its container's variables when it takes on the caller's.
_KEPT = (
    *("CONTAINER_ID", "HADOOP_TOKEN_FILE_LOCATION", "LOCAL_DIRS", "LOG_DIRS", "NM_HOST", "NM_HTTP_PORT", "NM_PORT"),
    *("MOHAIR_APPLICATION", "MOHAIR_CONF_DIR", "MOHAIR_MARK", "MOHAIR_MASTER", "MOHAIR_RANK", "MOHAIR_ROLE"),
    *("MOHAIR_SIZE", "PWD", "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"),
)
_KEPT_IN_A_GANG = ("MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "WORLD_SIZE")
# Names that bash will not export as they are. They go through env(1).
_NOT_EXPORTABLE = re.compile(
    r"(?![A-Za-z_]\w*\Z).*|BASH(?:OPTS|PID|_VERSINFO)|SHELLOPTS|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|OPTIND",
    re.ASCII | re.DOTALL,
)


class CallerEnvironment(Struct, frozen=True):
    """The caller's directory, variables and umask, for a job on the caller's own machine."""

    directory: str
    env: dict[str, str]
    umask: int


def command_launch(
    command: Sequence[str],
    env: Mapping[str, str],
    caller: CallerEnvironment | None = None,
    *,
    enter: bool = True,
    gang: bool = False,
    last_setup: str = "",
) -> Launch:
    """Make the launch that runs a command.

    With `caller` the command has that environment, and unless `enter` is false, that directory. `last_setup` is shell
    text that runs once the variables are set. Its output goes to descriptors 3 and 4.
    """
    for word in (*command, *(f"{name}={value}" for name, value in env.items())):
        if len(word.encode(errors="surrogateescape")) >= _WORD_LIMIT_BYTES:
            raise InputError(
                f"a script, an argument or a variable must be under 128 KiB; ship {word[:40]!r}... as a file instead"
            )
    setup = [f"unset ${{!{_SCRIPT}_*}}", "export MOHAIR_CONF_DIR=$HADOOP_CONF_DIR"]
    if caller:
        kept = _KEPT + _KEPT_IN_A_GANG if gang else _KEPT
        if enter:
            setup.append(f"cd -- {quote(caller.directory)} 2>&4 || exit 126")
        setup.append(f"umask {caller.umask:03o}")
        setup.append(f"for _name in $(compgen -e); do case $_name in {'|'.join(kept)}) ;; *) unset $_name;; esac; done")
        env = {name: value for name, value in caller.env.items() if name not in (*kept, "_")} | dict(env)
    odd: list[str] = []
    for name, value in env.items():
        if _NOT_EXPORTABLE.fullmatch(name):
            odd.append(f"{name}={value}")
        else:
            setup.append(f"export {name}={quote(value)}")
    if last_setup:
        setup.append(f"eval {quote(last_setup)}")
    script = _TEMPLATE % {
        "setup": "\n".join(setup),
        "check": _check(command[0]),
        "command": " ".join(map(quote, [*_through_env(odd, command[0]), *command])),
    }
    if len(script) > SCRIPT_LIMIT_BYTES:
        raise InputError(f"the command and its environment come to {len(script)} bytes once quoted; the limit is 1 MiB")
    pieces = in_pieces(_SCRIPT, script)
    joined = "".join(f"${name}" for name in pieces)
    return Launch(_for_double_quotes(f'eval "{joined}"'), {n: _for_double_quotes(text) for n, text in pieces.items()})


def _check(program: str) -> str:
    """Return shell text that says why the program cannot run.

    Bash would name a line of a script that the user never saw.
    """

    def refusal(why: str, code: int) -> str:
        return f"{{ echo {quote(f'mohair: {program}: {why}')} >&2; exit {code}; }}"

    name, missing = quote(program), "command not found"
    if re.search(r"\s", program):
        missing += "; to run a line of shell, put `sh -c` before it"
    advice = "put its interpreter before it, such as `python`"
    if "/" in program:
        present = refusal(f"it is not an executable file; use `chmod +x`, or {advice}", 126)
    else:
        present = refusal(f"command not found; for the file in this directory, write ./ or {advice}", 127)
    found = f"[ -f {name} ] && [ -x {name} ]" if "/" in program else f"type -P -- {name} >/dev/null"
    return f"{found} || if [ -e {name} ]; then {present}; else {refusal(missing, 127)}; fi"


def _through_env(assignments: list[str], program: str) -> list[str]:
    if not assignments:
        return []
    # env(1) would take a program with = in its name for one more assignment.
    return ["/usr/bin/env", "--", *assignments, *(["bash", "-c", 'exec -- "$@"', "-"] if "=" in program else [])]


def in_pieces(prefix: str, text: str) -> dict[str, str]:
    """Cut text up among the variables PREFIX_0, PREFIX_1 and so on."""
    starts = range(0, len(text), _VARIABLE_BYTES)
    return {f"{prefix}_{index}": text[start : start + _VARIABLE_BYTES] for index, start in enumerate(starts)}


def from_pieces(prefix: str, env: Mapping[str, str]) -> str:
    return "".join(takewhile(bool, (env.get(f"{prefix}_{index}", "") for index in count())))


def quote(word: str) -> str:
    """Quote a word for bash as printable ASCII, so that no locale or encoding on the way can change it."""
    try:
        raw = os.fsencode(word)
    except UnicodeEncodeError:  # It is from a job's file, and the locale is a narrower one.
        raw = word.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^ -~]|['\\{}<]", lambda match: b"\\x%02x" % match[0][0], raw)
    return f"$'{escaped.decode()}'"


def _for_double_quotes(text: str) -> str:
    return re.sub(r'[\\$`"]', r"\\\g<0>", text)
