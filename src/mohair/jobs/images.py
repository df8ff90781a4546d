"""A job's `image` and `mounts` as Hadoop's variables, which is how they reach any node."""

import re
from collections.abc import Iterable
from typing import Any

from mohair.jobs.shell_text import quote
from mohair.model import images
from mohair.model.errors import InputError
from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE, TMPFS_MOUNTS
from mohair.model.jobs import RUNTIME_PREFIX, Program
from mohair.model.settings import ALLOWED_RUNTIMES, DEFAULT_RUNTIME, DOCKER

# A script runs in bash, or in sh if its image has no bash.
_SHELL = ("sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0"')

# Only a node that has honoured the variables makes this. /.dockerenv would be there on a node that is itself in Docker.
_PROOF = "/mohair-in-image"
_IGNORED = (
    " ignored the job's image, so the job was not run. Hadoop's operator must turn on the LinuxContainerExecutor, and "
    f"add {DOCKER} to {ALLOWED_RUNTIMES}. A node of Mohair 0.1 must be upgraded"
)


def with_image(fields: dict[str, Any], where: str, passed: Iterable[str]) -> tuple[dict[str, Any], bool]:
    """Return a role's fields with its image among its variables, and say whether it has one.

    If so they also have the `shell` for its script.
    """
    if hidden := [name for name in passed if name.startswith(RUNTIME_PREFIX)]:
        raise InputError(f"{hidden[0]} cannot be passed on as a secret; write {hidden[0]}=VALUE")
    ours = {RUNTIME_TYPE: DOCKER, IMAGE: fields["image"]} if "image" in fields else {}
    if fields.get("mounts"):
        ours[MOUNTS] = ",".join(fields["mounts"])
    if both := [name for name, value in ours.items() if fields["env"].get(name, value) != value]:
        raise InputError(f"{where}{'mounts' if both[0] == MOUNTS else 'image'} and {both[0]} are both given; keep one")
    env = fields["env"] | ours
    if (runtime := env.get(RUNTIME_TYPE) or DEFAULT_RUNTIME) not in (DEFAULT_RUNTIME, DOCKER):
        raise InputError(f"{where}env: {RUNTIME_TYPE} is {runtime[:80]!r}; a job's is {DEFAULT_RUNTIME} or {DOCKER}")
    if runtime != DOCKER:
        if MOUNTS in ours:
            raise InputError(f"{where}mounts are for an image, and there is none")
        return fields, False
    for name, value in env.items():
        if name.startswith(RUNTIME_PREFIX):
            _require_plain(f"{name}={value}")
    return fields | {"env": env, "shell": _SHELL}, True


def launch_variables(program: Program) -> dict[str, str]:
    """Return the variables with which a master starts a program's container. Hadoop reads them before any script."""
    env = images.runtime_variables(program)
    if not has_image(env):
        return {RUNTIME_TYPE: DEFAULT_RUNTIME} if RUNTIME_TYPE in env else {}
    env[TMPFS_MOUNTS] = ",".join(filter(None, (env.get(TMPFS_MOUNTS), _PROOF)))
    directory = program.directory.decode(errors="surrogateescape")
    if directory and not images.is_within(directory, [each.target for each in images.mounts_in(env)]):
        env[MOUNTS] = ",".join(filter(None, (env.get(MOUNTS), _require_plain(f"{directory}:{directory}:rw"))))
    return env


def has_image(env: dict[str, str]) -> bool:
    return env.get(RUNTIME_TYPE) == DOCKER


def guard(opening_log: str) -> str:
    """Return shell text that fails a container which is not in the image that it asked for."""
    complaint = f'echo "mohair: $NM_HOST"{quote(_IGNORED)} >>"$_m_logs/stderr"'
    return f"[ -d {_PROOF} ] || {{ {opening_log}; {complaint}; exit 126; }}"


def _require_plain(text: str) -> str:
    """Refuse what Hadoop would take both as it stands and as shell text."""
    if found := re.search(r'[$`"\\{}<\x00-\x1f]', text):
        raise InputError(f"{text[:200]!r} has {found[0]!r}, which an image's name and mounts cannot have")
    return text
