"""The script that runs one instance of a job, on a node that does not start our jobs itself.

In the container's directory, the node puts the shipped files under `INPUTS`. The script copies them to
`mohair-work`, runs the instance there, and leaves what is new or changed as a tar among the container's logs.
Under a master it first tries to start a runner in its place.
"""

import os
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from mohair.config.storage import Location
from mohair.jobs import images, runner_start
from mohair.jobs.passed import READING_SECRETS
from mohair.jobs.results_staging import keep_tar_script
from mohair.jobs.runner_start import INPUTS
from mohair.jobs.shell_text import launch_of, quote
from mohair.logs.index import HEADING, INDEX
from mohair.model.batches import Batch
from mohair.model.errors import InputError
from mohair.model.job_reports import TIMED_OUT
from mohair.model.jobs import (
    CHANGED_PATHS,
    CHANGED_TREE,
    CHANGES,
    CallerContext,
    JobLaunch,
    Program,
    PythonEnvironment,
    unpack_env,
)
from mohair.model.requests import Launch
from mohair.model.results import CACHES, PARENT, Try, tar_name
from mohair.model.units import format_ms
from mohair.runner.batches import WRITE_FAILED
from mohair.runner.environment import DEFAULTS, KEPT
from mohair.runner.items import ITEM_VARIABLE
from mohair.runner.runtime import refusal

SCRIPT_LIMIT_BYTES = 1 << 20

_OWN_TEXT_BYTES = 16 << 10

_OPENING = """\
trap '' TERM INT HUP
exec 2>/dev/null
export MOHAIR_CONF_DIR=$HADOOP_CONF_DIR
_m_home=$PWD _m_logs=${PRELAUNCH_OUT%/*} _m_tmp=$PWD/mohair-tmp"""

# Each interpreter is tried until one gets so far as to make the mark, or is killed. The variables go in a file, since
# Python and its launchers change some.
_TRYING_RUNNER = """\
_m_runner() {
trap - TERM INT HUP
%(limits)s
exec %(command)s runner
}
(umask 077; printf %%s %(start)s >%(start_file)s && %(secrets)s &&
for _m_name in $(compgen -e); do printf '%%s=%%s\\0' "$_m_name" "${!_m_name}"; done >%(variables_file)s) &&
for _m_python in %(pythons)s; do
type -P -- "$_m_python" >/dev/null || continue
( _m_runner ) >/dev/null
_m_code=$?
[ ! -e %(began_file)s ] && [ $_m_code -lt 128 ] || exit $_m_code
done"""

# TMPDIR is reached through a link with a short path, since that of a socket may have only about 100 bytes.
_MAKING_TMPDIR = """\
mkdir "$_m_tmp"
if _m_short=$(mktemp -d /tmp/mohair.XXXXXX); then
trap 'rm -rf "$_m_short"' EXIT
ln -s "$_m_tmp" "$_m_short/t" && _m_tmp=$_m_short/t
fi"""

# Output passes through cat, since a program that opens /dev/stdout or /dev/stderr would truncate a file there. The
# cats ignore the node's request to end, and so go on until they have written everything. The program gets a shell of
# its own, or they would be its children. Descriptor 5 brings its exit code and word of a failed write, and then closes
# when the cats are done: a helper such as tee gets a second to finish before it is ended.
_RUNNING = """\
_m_copy() { cat >>"$_m_logs/$1" || { echo lost >&6; cat >/dev/null; }; }
_m_fail() { echo "mohair: $2" >>"$_m_logs/stderr"; [ "$_m_code" != 0 ] || _m_code=$1; }
_m_program() {
trap - TERM INT HUP
exec >&3 2>&4 3>&- 4>&- 5<&- 6>&-
%(setup)s
%(check)s
exec -- %(command)s
}
_m_run() {
exec 6>&1
exec 3> >(_m_copy stdout)
exec 4> >(_m_copy stderr 3>&-)
( _m_program )
echo $?
}
exec 5< <(_m_run)
_m_code= _m_lost= _m_wait=
while read -r $_m_wait -u 5 _m_line; do
if [ "$_m_line" = lost ]; then _m_lost=1; else _m_code=$_m_line _m_wait='-t 1'; fi
done
_m_code=${_m_code:-137}
[ -z "$_m_lost" ] || _m_fail %(not_written)d "some of the output could not be written to $_m_logs"
"""

# It signals only the program, whose pid it is told. The node ends the rest with the container.
_WATCHING = """\
( sleep %(after_s).3f; : >"$_m_home/mohair-late"; kill -TERM $(cat "$_m_home/mohair-pid")
sleep %(grace_s).3f; kill -KILL $(cat "$_m_home/mohair-pid") ) >/dev/null &
_m_watch=$!
%(running)s
kill -KILL $_m_watch
[ ! -e "$_m_home/mohair-late" ] || { _m_code=0; _m_fail %(timed_out)d %(why)s; }"""

# The copy keeps each file's time, so that one which has not been written since can be told from its original.
_COPYING = """\
_m_place() {
if [ -d "$1" ]; then mkdir -p "$2" && cp -RPp "$1/." "$2"; else mkdir -p "${2%/*}" && cp -Lp "$1" "$2"; fi &&
chmod -R u+w "$2" || exit 126
}
"""
# A retry that leaves nothing has an empty tar, or an earlier try would pass for the last.
_KEEPING = """\
_m_same() {
if [ -L "$1" ]; then [ -L "$2" ] && [ "$(readlink "$1")" = "$(readlink "$2")" ]
else [ -f "$1" ] && [ -f "$2" ] && ! [ "$1" -nt "$2" ] && ! [ "$1" -ot "$2" ] &&
{ [ "$1" -ot "$_m_began" ] || cmp -s "$1" "$2"; }; fi
}
_m_changed() {
while IFS= read -r -d '' _m_file; do
_m_same "$_m_file" "../%(inputs)s/$_m_file" || _m_same "$_m_file" %(workdir)s/"$_m_file" ||
%(among_changes)sprintf '%%s\\0' "$_m_file"
done
}
_m_keep() {
set -o pipefail
for _m_file in ../.* ../*; do
case $_m_own in */"${_m_file#../}"/*) continue;; esac
case $_m_file in ../mohair-*) continue;; esac
mkdir -p %(parent)s && mv "$_m_file" %(parent)s/ || return
done
find . %(caches)s ! -type d ! -type s ! -type p -print0 | _m_changed >../mohair-changed || return
[ -s ../mohair-changed ] || [ %(tries)d != 0 ] || return 0
mkdir -p "$_m_partial" &&
if [ -s ../mohair-changed ]; then COPYFILE_DISABLE=1 tar -cf "$_m_partial/tar" --null -T ../mohair-changed
else dd if=/dev/zero of="$_m_partial/tar" bs=10240 count=1 2>/dev/null; fi &&
mv "$_m_partial/tar" "$_tar" && rmdir "$_m_partial"
}
_tar=$_m_logs/%(tar)s _m_partial=$_m_logs/%(partial)s
if cd "$_m_home/mohair-work" && [ ! -L "$_m_home/mohair-work" ]; then
_m_keep 2>>"$_m_logs/stderr" || _m_fail %(not_written)d "the results could not be written to $_m_logs"
fi
eval %(moving)s"""

# A script runs the instance where there is no Python for a runner, and so none for the `mohair` that it would give.
_WITHOUT_MOHAIR = """\
type -P mohair >/dev/null || {
mkdir -p "$_m_home/mohair-bin" && printf '#!/bin/sh\\necho "%s" >&2; exit 2\\n' \\
'mohair: this command needs Python 3.11 or later, and $NM_HOST has none' >"$_m_home/mohair-bin/mohair" &&
chmod +x "$_m_home/mohair-bin/mohair" && export PATH="$PATH:$_m_home/mohair-bin"
}"""

# Only conda's `activate` does more than set PATH, and that of a plain venv holds the path where it was made.
_ACTIVATING = """\
[ -x "$_m_env/bin/python" ] || {
echo "mohair: the environment's bin/python leads to $(readlink "$_m_env/bin/python"), which $NM_HOST lacks" >&2
exit 127
}
unset PYTHONHOME
export PATH="$_m_env/bin:$PATH" VIRTUAL_ENV="$_m_env"
[ ! -e "$_m_env/lib/interpreter" ] ||
export LD_LIBRARY_PATH="$_m_env/lib/interpreter${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
[ ! -d "$_m_env/conda-meta" ] || [ ! -f "$_m_env/bin/activate" ] || . "$_m_env/bin/activate\""""

# `python` becomes the pex, which must itself find the node's own.
_WRAPPING_PEX = """\
export PEX_ROOT="$_m_home/mohair-pex"
printf '#!%s\\nPATH=%q PEX_INTERPRETER=1 exec python3 %q "$@"\\n' "$BASH" "$PATH" "$_m_env" >"$PEX_ROOT/bin/python"
export PATH="$PEX_ROOT/bin:$PATH\""""
_WITHOUT_INPUT = """\
echo "mohair: stdin and pty need a node of this release, or one with Python 3.11 or later, and $NM_HOST is neither" >&2
exit 126"""
_BEFORE_PEX = "mkdir -p mohair-pex/bin && cd mohair-pex/bin && : >python && chmod +x python && ln -s python python3"

# Names that bash will not export as they are. They go through env(1).
_NOT_EXPORTABLE = re.compile(
    rb"(?![A-Za-z_]\w*\Z).*|BASH(?:OPTS|PID|_VERSINFO)|SHELLOPTS|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|OPTIND|_m_.*",
    re.DOTALL,
)
# Each limit's option of ulimit, and its unit there.
_ULIMIT = {"AS": ("v", 1024), "CORE": ("c", 1024), "CPU": ("t", 1), "DATA": ("d", 1024), "FSIZE": ("f", 1024)}
_ULIMIT |= {"MEMLOCK": ("l", 1024), "NOFILE": ("n", 1), "NPROC": ("u", 1), "RSS": ("m", 1024), "STACK": ("s", 1024)}


def script_launch(
    launch: JobLaunch, batch: Batch, results: Location | None = None, runner: runner_start.RunnerCommand | None = None
) -> Launch:
    """Make the launch that runs a batch's one instance, or with a `runner` has that run it if it can.

    The script moves the instance's results on to `results`, the job's place in staging, where it is able to.
    """
    program = launch.programs[batch.role]
    runtime = images.launch_variables(program)
    caller = None if images.has_image(runtime) else launch.caller
    require_launchable(program, caller)
    which = Try(batch.role, batch.first, batch.tries + 1, len(launch.programs) == batch.role_size == 1)
    index = quote(HEADING + f"{batch.role} {batch.first} {batch.tries} 0 0".encode())
    indexing = f'echo {index} >"$_m_logs/{INDEX}" || exit {WRITE_FAILED}'
    parts = [_OPENING, images.guard(indexing) if images.has_image(runtime) else "", *_scheduling(caller)]
    parts += [_trying(runner, program, caller) if runner else "", _MAKING_TMPDIR, indexing]
    if program.python and program.python.is_pex:
        parts.append(f"( {_BEFORE_PEX} )")
    parts.append('_m_began=$_m_home/mohair-time; : >"$_m_began"; _m_own=/$(printf %s/ .* *)')
    setup = [_entering(program), *_taking_on(caller), *([] if program.directory else ['export TMPDIR="$_m_tmp"'])]
    if not caller:  # Whose PATH would take the place of this.
        setup.append(_WITHOUT_MOHAIR)
    if (program.stdin or program.pty) and not batch.first:
        setup.insert(0, _WITHOUT_INPUT)
    if program.timeout_ms:
        setup.insert(0, """sh -c 'echo $PPID' >"$_m_home/mohair-pid\"""")
    if program.items:
        items = f'"$_m_home"/{quote(f"{INPUTS}/{program.items}")}'
        setup.insert(0, f"_m_item=$(LC_ALL=C sed -n '{batch.first + 2}p' {items}) || exit 126")
        setup.append(f'export {ITEM_VARIABLE}="$_m_item"')
    if _has_secrets(program):
        setup.append(READING_SECRETS)
    running = _running(program.argv, setup, _variables(program, caller, batch), _activating(program.python))
    parts.append(_timed(running, program))
    if which.is_sole:  # Otherwise another instance may leave them.
        parts += [_requiring(program, path) for path in launch.outputs]
    if not program.directory:
        parts.append(_keeping(program, which, results))
    files = {f"{INPUTS}/{name}": file for name, file in program.files.items()}
    made = launch_of("\n".join([*parts, "exit $_m_code"]))
    return replace(made, env=made.env | runtime, files=files, tokens=launch.tokens, limit_memory=program.limit_memory)


def command_launch(command: Sequence[str], env: Mapping[str, str]) -> Launch:
    """Make the launch that runs a command of our own in its container's directory."""
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    running = _running(tuple(map(os.fsencode, command)), [], variables, "")
    return launch_of(f"{_OPENING}\n{running}\nexit $_m_code")


def _has_secrets(program: Program) -> bool:
    """Whether the values of a program's passed variables are among its credentials, and not its own."""
    return bool(program.passed) and program.passed[0].encode() not in unpack_env(program.env)


def _timed(running: str, program: Program) -> str:
    if not program.timeout_ms:
        return running
    return _WATCHING % {
        "after_s": program.timeout_ms / 1000,
        "grace_s": program.grace_ms / 1000,
        "running": running,
        "timed_out": TIMED_OUT,
        "why": quote(f"it was still running after {format_ms(program.timeout_ms)}"),
    }


def _trying(runner: runner_start.RunnerCommand, program: Program, caller: CallerContext | None) -> str:
    assignments = [quote(f"{name}={value}") for name, value in runner.env.items()]
    return _TRYING_RUNNER % {
        "limits": "\n".join([*_limiting(caller), *(f"export {each}" for each in assignments)]),
        "command": f'"$_m_python" {runner.arguments}',
        "pythons": runner.pythons,
        "secrets": READING_SECRETS if _has_secrets(program) else ":",
        "start": quote(runner.start),
        "start_file": runner_start.START_FILE,
        "variables_file": runner_start.VARIABLES_FILE,
        "began_file": runner_start.BEGAN_FILE,
    }


def require_launchable(program: Program, caller: CallerContext | None) -> None:
    """Refuse a program whose command and variables are more than a script can carry."""
    images.launch_variables(program)
    words = [*program.argv, *program.env.split(b"\0"), *(caller.env.split(b"\0") if caller else ())]
    if (size := len(quote(b" ".join(words))) + 12 * len(words) + _OWN_TEXT_BYTES) > SCRIPT_LIMIT_BYTES:
        raise InputError(f"the command and its environment come to {size} bytes once quoted; the limit is 1 MiB")


def _running(argv: tuple[bytes, ...], setup: list[str], env: Mapping[bytes, bytes], last_setup: str) -> str:
    """Return the text that runs a program and sets `_m_code`. `last_setup` runs once the variables are set."""
    odd = [name + b"=" + value for name, value in env.items() if _NOT_EXPORTABLE.fullmatch(name)]
    exports = [f"export {n.decode()}={quote(value)}" for n, value in env.items() if not _NOT_EXPORTABLE.fullmatch(n)]
    return _RUNNING % {
        "setup": "\n".join([*setup, *exports, last_setup]),
        "check": _check(argv[0]),
        "command": " ".join(map(quote, [*_through_env(odd, argv[0]), *argv])),
        "not_written": WRITE_FAILED,
    }


def _variables(program: Program, caller: CallerContext | None, batch: Batch) -> dict[bytes, bytes]:
    callers = unpack_env(caller.env) if caller else {}
    for name in (*KEPT, "_", *(() if program.directory else ("TMPDIR",))):
        callers.pop(name.encode(), None)
    defaults, own = (
        {n.encode(): v.encode() for n, v in each.items()} for each in (DEFAULTS, batch.variables(batch.first))
    )
    return defaults | callers | own | unpack_env(program.env)


def _entering(program: Program) -> str:
    """Return the text that copies the instance's files, and goes to where it runs."""
    names = {name for name in program.files if name != program.items and not name.endswith(CHANGES)}
    lines = [_COPYING, "mkdir mohair-work && cd mohair-work || exit 126"] if names or not program.directory else []
    for name in sorted(sorted(names), key=lambda name: name != program.workdir):
        target = "." if name == program.workdir else quote(f"./{name}")
        if program.workdir not in ("", name):  # A file that is named takes the place of the project's.
            lines.append(f"rm -rf {target}")
        lines.append(f'_m_place "$_m_home"/{quote(f"{INPUTS}/{name}")} {target}')
        if name + CHANGES in program.files:
            changes = f'"$_m_home"/{quote(f"{INPUTS}/{name}{CHANGES}")}'
            lines.append(f"(cd {target} && xargs -0 rm -rf -- <{changes}/{CHANGED_PATHS}) || exit 126")
            lines.append(f"_m_place {changes}/{CHANGED_TREE} {target}")
    if program.directory:
        missing = quote(f"mohair: cannot run in {os.fsdecode(program.directory)}: it is not a directory that opens on ")
        lines.append(f'cd -- {quote(program.directory)} 2>/dev/null || {{ echo {missing}"$NM_HOST" >&2; exit 126; }}')
    return "\n".join(lines)


def _taking_on(caller: CallerContext | None) -> list[str]:
    """Return the lines that take on the caller's umask and limits, and drop the node's variables."""
    if not caller:
        return []
    dropping = f"case $_m_name in {'|'.join(KEPT)}) ;; *) unset $_m_name 2>/dev/null;; esac"
    return [f"umask {caller.umask:03o}", *_limiting(caller), f"for _m_name in $(compgen -e); do {dropping}; done"]


def _limiting(caller: CallerContext | None) -> list[str]:
    lines = []
    for name, (soft, hard) in caller.limits.items() if caller else ():
        if known := _ULIMIT.get(name.removeprefix("RLIMIT_")):
            option, unit = known
            for kind, value in (("S", soft), ("H", hard), ("S", soft)):  # Neither may pass the other.
                amount = value // unit if 0 <= value < 1 << 62 else "unlimited"
                lines.append(f"ulimit -{kind} -{option} {amount} 2>/dev/null")
    return lines


def _scheduling(caller: CallerContext | None) -> list[str]:
    """Return the lines that give the script, and so its program, the caller's niceness and CPUs where they can."""
    lines = [f"renice {caller.niceness} -p $$ >/dev/null"] if caller and caller.niceness else []
    if caller and caller.cpus:
        lines.append(f"taskset -pc {','.join(map(str, caller.cpus))} $$ >/dev/null")
    return lines


def _activating(python: PythonEnvironment | None) -> str:
    if not python:
        return ""
    if not python.is_shipped:
        return f'export PATH={quote(python.path)}:"$PATH"'
    place = f'_m_env="$_m_home"/mohair-work/{quote(python.path)}'
    return f"{place}\n{_WRAPPING_PEX if python.is_pex else _ACTIVATING}"


def _requiring(program: Program, output: str) -> str:
    path = quote(os.path.join(program.directory or b"mohair-work", os.fsencode(output)))
    into_tmpdir = f'{{ [ -L {path} ] && [ -n "$(find -L "$_m_tmp" -samefile {path})" ]; }}'
    is_there = f"{{ [ -e {path} ] && ! {into_tmpdir}; }}"
    return f'[ "$_m_code" != 0 ] || {is_there} || _m_fail 1 {quote(f"the instance left no output {output}")}'


def _keeping(program: Program, which: Try, results: Location | None) -> str:
    among_changes = ""
    for name in (name for name in program.files if name + CHANGES in program.files):
        top = "./" if name == program.workdir else quote(f"./{name}/")
        original = f'{quote(f"../{INPUTS}/{name}{CHANGES}/{CHANGED_TREE}")}/"${{_m_file#"$_m_top"}}"'
        among_changes += f'{{ _m_top={top}; [[ $_m_file = "$_m_top"* ]] && _m_same "$_m_file" {original}; }} ||\n'
    return _KEEPING % {
        "among_changes": among_changes,
        "inputs": INPUTS,
        "parent": PARENT,
        "workdir": quote(f"../{INPUTS}/{program.workdir}"),
        "caches": " ".join(f"-name {name} -prune -o" for name in CACHES),
        "tries": which.number - 1,
        "tar": quote(tar_name(which)),
        "partial": runner_start.PARTIAL,
        "moving": quote(keep_tar_script(results)),
        "not_written": WRITE_FAILED,
    }


def _check(program: bytes) -> str:
    """Return shell text that says why the program cannot run, where bash would name a line of this script."""
    present, missing = (
        f"echo {quote(str(error))} >&2; exit {error.code}"
        for error in (refusal(program, True), refusal(program, False))
    )
    name = quote(program)
    found = f"[ -f {name} ] && [ -x {name} ]" if b"/" in program else f"type -P -- {name} >/dev/null"
    return f"{found} || if [ -e {name} ]; then {present}; else {missing}; fi"


def _through_env(assignments: list[bytes], program: bytes) -> list[bytes]:
    if not assignments:
        return []
    # env(1) would take a program with = in its name for one more assignment.
    through_bash = [b"bash", b"-c", b'exec -- "$@"', b"-"] if b"=" in program else []
    return [b"/usr/bin/env", b"--", *assignments, *through_bash]
