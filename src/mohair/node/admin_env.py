"""Adds the operator's variables, from `yarn.nodemanager.admin-env`, to a container's."""

import os
import re
from collections.abc import Mapping

_PLAIN_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_ANY_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{(\w+)\}|\{\{(\w+)\}\}", re.ASCII)


def added_to_launch(admin: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return a launch's variables as Hadoop has them: the operator's value follows the launch's own, after a colon.

    `${NAME}` and `{{NAME}}` are left to the launch script.
    """
    merged = dict(env)
    for name, value in admin.items():
        value = _expanded(_PLAIN_REFERENCE, value, merged)
        merged[name] = f"{merged[name]}:{value}" if name in merged else value
    return merged


def for_job(admin: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the operator's variables for a job that would otherwise have `env`."""
    merged = dict(env)
    for name, value in admin.items():
        merged[name] = _expanded(_ANY_REFERENCE, value, merged)
    return {name: merged[name] for name in admin}


def _expanded(reference: re.Pattern[str], value: str, env: Mapping[str, str]) -> str:
    return reference.sub(lambda found: env.get(name := found[found.lastindex or 1], os.environ.get(name, "")), value)
