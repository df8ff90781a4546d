"""Ships a large folder as a copy that the cluster already has, and a second, small one of what has changed since.

The second has `CHANGED_PATHS` and `CHANGED_TREE`. The first, with a stamp for each of its members, is remembered in
MOHAIR_HOME as digests/v1/copy-DIGEST-OF-ITS-PATH. Once the changes come to a tenth of the folder, it is shipped anew.
"""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, convert, to_builtins

from mohair.model.ids import ApplicationId
from mohair.model.jobs import CHANGED_PATHS, CHANGED_TREE
from mohair.model.requests import LocalFile
from mohair.model.units import MIB
from mohair.net.threads import in_thread
from mohair.staging.client import Staging, without_ticket
from mohair.staging.content import Packing, cost_bytes, memo_for, remember, settled_ns
from mohair.storage.trees import Member

_WORTH_IT_BYTES = 16 * MIB
_MOST_CHANGED = 0.1


class _Copy(NamedTuple):
    """A folder as it was shipped whole. A member that may have changed since with no sign has an empty stamp."""

    file: LocalFile
    stamps: dict[str, str]


async def add_folder(
    staging: Staging,
    application: ApplicationId,
    path: str,
    packing: Packing,
    progress: Callable[[str, int, int], None] | None,
) -> tuple[LocalFile, LocalFile | None]:
    """Stage a folder's members, and return a copy of it, and the changes that bring that up to date if it needs any."""
    folder, members = LocalFile(path, 0), packing.members
    if (whole_bytes := await in_thread(cost_bytes, members)) < _WORTH_IT_BYTES:
        return await staging.add(application, folder, True, progress, packing), None
    memo = memo_for(f"{await staging.root()} {path}", "copy-")
    if earlier := await in_thread(_recalled, memo):
        changes = await in_thread(_changes, earlier.stamps, members)
        is_small = await in_thread(cost_bytes, changes) <= whole_bytes * _MOST_CHANGED
        if is_small and (copy := await staging.add_again(application, earlier.file)):
            return copy, await staging.add(application, folder, True, progress, Packing(changes)) if changes else None
    until_ns = settled_ns()
    copy = await staging.add(application, folder, True, progress, packing)
    await in_thread(_save, memo, without_ticket(copy), members, until_ns)
    return copy, None


def _stamp(member: Member) -> str:
    """Describe a member so that any change shows. No program can set the time of a change."""
    _, mode, _, size_bytes, modified_ns, changed_ns, link, data = member
    return f"{mode} {size_bytes} {modified_ns} {changed_ns} {hashlib.sha256(data).hexdigest() if data else link}"


def _changes(stamps: dict[str, str], members: Sequence[Member]) -> Sequence[Member]:
    """Return the members of what turns a copy with these stamps into these members, which are none if it is the same.

    A directory that is new, or whose mode has changed, is replaced with all that is in it.
    """
    now = {member.name: member for member in members}
    changed = {name for name, member in now.items() if stamps.get(name) != _stamp(member)} | stamps.keys() - now.keys()
    if not changed or "" in changed:
        return members if changed else ()
    tops = {name for name in changed if changed.isdisjoint(_parents(name))}
    taken = (changed & now.keys()) | {parent for name in tops for parent in _parents(name)}
    if any(stat.S_ISDIR(now[name].mode) for name in changed & now.keys() & stamps.keys()):
        taken |= {name for name in now if not tops.isdisjoint(_parents(name))}
    paths = Member(CHANGED_PATHS, stat.S_IFREG | 0o600, data=b"".join(os.fsencode(f"{n}\0") for n in sorted(tops)))
    return [paths, *(now[name]._replace(name=f"{CHANGED_TREE}/{name}".removesuffix("/")) for name in sorted(taken))]


def _parents(name: str) -> list[str]:
    """Return the directories that lead to a member, of which the last is the top."""
    parents = []
    while name:
        parents.append(name := name.rpartition("/")[0])
    return parents


def _save(memo: Path, file: LocalFile, members: Sequence[Member], until_ns: int) -> None:
    stamps = {member.name: _stamp(member) if member.changed_ns < until_ns else "" for member in members}
    remember(memo, json.dumps([to_builtins(file), stamps]))


def _recalled(memo: Path) -> _Copy | None:
    with suppress(OSError, ValueError, TypeError, DecodeError):
        file, stamps = json.loads(memo.read_bytes())
        os.utime(memo)
        return _Copy(convert(file, LocalFile), dict(stamps))
    return None
