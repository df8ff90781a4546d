"""The text of a container's launch script, which must treat commands and variables just as Hadoop's does."""

import re
import shlex
from collections.abc import Iterator, Mapping

from mohair.model.requests import Launch

_ADD_OPENS = (
    "--add-opens=java.base/java.lang=ALL-UNNAMED --add-exports=java.base/sun.net.dns=ALL-UNNAMED "
    "--add-exports=java.base/sun.net.util=ALL-UNNAMED"
)
_REFERENCE = re.compile(r"\\.|\$\{?#?(\w+)", re.DOTALL)


def launch_script(launch: Launch, work_dir: str, log_dir: str, given: Mapping[str, str]) -> str:
    """Return the script. `given` has the node's own variables, which the launch may refer to and may not change.

    The command goes through the shell twice, once inside double quotes and once as a command. Spark
    escapes for exactly that.
    """
    env = {name: _expand(value, log_dir) for name, value in launch.env.items() if name not in given}
    lines = [
        "set -o pipefail -e",
        f"cd {shlex.quote(work_dir)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in given.items()),
        'export JVM_PID="${BASHPID:-$$}"',
        *(f'export {name}="{env[name]}"' for name in _dependencies_first(env)),
        f'exec "$BASH" -c "{_expand(launch.command, log_dir)}"',
    ]
    return "\n".join(lines) + "\n"


def _expand(text: str, log_dir: str) -> str:
    """Replace the markers that Hadoop's clients put in commands and variables."""
    for marker, value in (("{{", "$"), ("}}", ""), ("<CPS>", ":"), ("<ADD_OPENS>", _ADD_OPENS), ("<LOG_DIR>", log_dir)):
        text = text.replace(marker, value)
    return text


def _dependencies_first(env: Mapping[str, str]) -> Iterator[str]:
    """Yield each variable's name after those that it mentions. A cycle is cut where it is first entered."""
    entered: set[str] = set()
    stack = [("", iter(env))]
    while stack:
        name = next((name for name in stack[-1][1] if name in env and name not in entered), None)
        if name is not None:
            entered.add(name)
            stack.append((name, iter(_REFERENCE.findall(env[name]))))
        elif finished := stack.pop()[0]:
            yield finished
