"""Keeps users apart: decides whose containers run under an account, in a sandbox, unconfined, or not at all."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct, json

from mohair.config.yarn_site import ClusterSettings
from mohair.model.errors import InputError
from mohair.model.records import NodeTraits
from mohair.model.settings import READ_ONLY_DIRS, RUN_AS_SUBMITTER, SHARED_DIRS, SubmitterSettings
from mohair.node import users, views
from mohair.node.state_store import ContainerRecord
from mohair.staging.cache import DIGEST_DIGITS
from mohair.system.accounts import Account, can_act_as_others, make_directory, make_traversable
from mohair.system.image_root import Image
from mohair.system.sandbox import Kind, Mount, Owner, View

_LOCAL_DIRS, _LOG_DIRS = "yarn.nodemanager.local-dirs", "yarn.nodemanager.log-dirs"


class Places(Struct, frozen=True, kw_only=True):
    """Where the nodes' files are. No sandbox sees `state`, but for its own part. `nodes` has each node's directory.

    `conf` has the client files for confined containers. `snapshots` has a local cluster's copies of shipped files.
    """

    state: tuple[Path, ...]
    files: Path
    logs: Path
    results: Path
    caches: Path
    homes: Path
    conf: Path
    snapshots: str
    nodes: tuple[Path, ...]
    more_files: tuple[Path, ...] = ()
    more_logs: tuple[Path, ...] = ()


class Separation:
    """What a machine can do to keep users apart, as `choose` has found. With neither way, it `is_on` all the same.

    `sandbox` has the mounts that all sandboxes have, if it can make any. `opening` has those that let accounts reach
    the nodes' files, if it uses accounts.
    """

    def __init__(
        self,
        places: Places,
        rules: SubmitterSettings,
        is_on: bool = False,
        sandbox: tuple[Mount, ...] | None = None,
        opening: tuple[Mount, ...] | None = None,
        remedy: str = "",
    ) -> None:
        self.places = places
        self.is_on = is_on
        self.has_other_uids = is_on and can_act_as_others()
        self._rules, self._sandbox, self._opening, self._remedy = rules, sandbox, opening, remedy
        self._own_user = users.own_user() if is_on else ""

    @property
    def traits(self) -> NodeTraits:
        ways = {"accounts": self._opening, "sandbox": self._sandbox}
        if names := [name for name, mounts in ways.items() if mounts is not None]:
            return NodeTraits(separation=", ".join(names))
        return NodeTraits(only_user=self._own_user, remedy=self._remedy)

    async def admit(self, user: str) -> tuple[Account | None, bool]:
        """Return the account for a user's container, if not the agent's, and whether it has a sandbox; or refuse it."""
        if not self.is_on or (user == self._own_user and not self._rules.run_as_submitter):
            return None, False
        return await asyncio.to_thread(self._admit, user)

    def home(self, user: str) -> Path:
        """Return the HOME of a user's sandboxes."""
        return self.places.homes / users.directory_name(user)

    def cache(self, user: str) -> Path:
        """Return the part of the file cache that a user's sandboxes see."""
        return self.places.caches / "users" / users.directory_name(user)

    def view(self, record: ContainerRecord, own: Iterable[Mount] = ()) -> View | None:
        """Return what a container sees, unless that is the machine as it is. Only a sandbox needs its `own` mounts."""
        if not record.is_sandboxed:
            return View(self._opening) if record.account and self._opening else None
        if self._sandbox is None:
            raise InputError(f"The container needs a sandbox, which this node no longer makes: {self._remedy}")
        return self.sandbox_of(record.user, record.account, self._sandbox, own)

    def sandbox_of(self, user: str, account: Account | None, common: tuple[Mount, ...], own: Iterable[Mount]) -> View:
        """Return a sandbox whose mounts are the `common` ones, and then its user's and its `own`."""
        users_own = Mount(Kind.READ, bytes(self.cache(user))), Mount(Kind.WRITE, bytes(self.home(user)))
        mounts = *common, Mount(Kind.READ, bytes(self.places.conf)), *users_own, *own
        return View(mounts, self._owner(user, account))

    def require_listed(self, path: str, what: str) -> None:
        """Say in good time that a sandbox lacks a path. It is the sandbox that enforces it."""
        listed = [Path(name) for name in (*self._rules.shared_dirs, *self._rules.read_only_dirs)]
        if not any(Path(os.path.normpath(path)).is_relative_to(each) for each in listed):
            there = f"which are {', '.join(map(str, listed))}" if listed else "and this node has none"
            raise InputError(
                f"{what} {path} is outside the job's sandbox. That has only the directories that the operator lists "
                f"in {SHARED_DIRS} or {READ_ONLY_DIRS}, {there}"
            )

    def is_snapshot(self, path: str) -> bool:
        """Say whether a path is a local cluster's copy of a shipped file, which only one who has that can name."""
        pattern = rf"{re.escape(self.places.snapshots)}/cache/[0-9a-f]{{{DIGEST_DIGITS}}}/[^/]+"
        return bool(re.fullmatch(pattern, path)) and os.path.normpath(path) == path

    def try_sandbox(self, mounts: tuple[Mount, ...], image: Image | None = None) -> str:
        """Run a shell in a sandbox, and return why that failed, if it did. Blocks."""
        account = users.spare_account("", self.places.homes) if self.has_other_uids else None
        temporary = [Mount(Kind.WRITE, path, image.directory) for path in (b"/tmp", b"/var/tmp") if image]
        trial = json.encode((account, View((*mounts, *temporary), self._owner("", account), image=image)))
        command = sys.executable, "-P", "-m", "mohair.system.sandbox"
        done = subprocess.run(command, input=trial, capture_output=True, check=False)
        why = (done.stdout or done.stderr).decode(errors="replace").strip().rpartition("\n")[2]
        return why or f"its trial ended with {done.returncode}" if done.returncode else ""

    def _admit(self, user: str) -> tuple[Account | None, bool]:
        if self._opening is not None:
            try:
                return users.account_for(user, self._rules), False
            except InputError:
                if self._sandbox is None:
                    raise
        if self._sandbox is None:
            raise InputError(
                f"This node cannot keep users apart, and runs only {self._own_user}'s jobs: {self._remedy}"
            )
        account = users.spare_account(user, self.home(user)) if self.has_other_uids else None
        try:
            make_traversable(self.cache(user), self.has_other_uids)
            make_directory(self.home(user), account)
        except OSError as error:
            raise InputError(f"Cannot make {error.filename}: {error.strerror}") from None
        return account, True

    def _owner(self, user: str, account: Account | None) -> Owner:
        uid, gid = (account.uid, account.gid) if account else (os.geteuid(), os.getegid())
        return Owner(quote(user, safe="@"), uid, gid, bytes(self.home(user)))


def choose(settings: ClusterSettings, places: Places, variables: Mapping[str, str], warnings: list[str]) -> Separation:
    """Find out what this machine can do, and make the directories for it. `variables` are containers'. Blocks."""
    rules, access = settings.node.submitters, settings.access
    if rules.run_as_submitter:
        _check_insisting(settings, warnings)
    elif not access.secret_file or not rules.are_separated:
        return Separation(places, rules)
    bare = Separation(places, rules, is_on=True)
    for directory in (places.files, places.logs, places.homes, *places.more_files, *places.more_logs):
        make_traversable(directory, bare.has_other_uids)
    if sys.platform == "linux":
        mounts = sandbox_mounts(settings, places, variables)
        why_not = bare.try_sandbox(mounts)
        remedy = remedy_for(why_not, bare.has_other_uids)
    else:
        mounts, why_not, remedy = (), "it is not Linux", "run its agent on Linux"
    opening = None
    if bare.has_other_uids:
        try:
            _let_accounts_through(places)
        except OSError as error:  # A node whose disk is full still starts.
            warnings.append(f"cannot make {error.filename} ({error.strerror}); restart the node once it can be made")
        try:
            opening = _opening(places, not why_not, warnings) if rules.run_as_submitter is not False else None
        except InputError as error:
            if rules.run_as_submitter:
                raise InputError(f"{RUN_AS_SUBMITTER} is true, so {error}") from None
            remedy = f"{error}; or {remedy}" if why_not else ""
            warnings.append(f"submitters' accounts are not used here; to use them, {error}")
    sandbox = None if why_not or rules.run_as_submitter else mounts
    if sandbox is None and opening is None:
        warnings.append(f"this node cannot keep users apart, and takes only {users.own_user()}'s jobs; {remedy}")
    return Separation(places, rules, True, sandbox, opening, remedy)


def sandbox_mounts(
    settings: ClusterSettings, places: Places, variables: Mapping[str, str], guards_agent: bool = True
) -> tuple[Mount, ...]:
    """Return the mounts that all of a machine's sandboxes have. Blocks."""
    access = settings.access
    keys = [each for each in (access.secret_file, access.key_file or access.certificate_file) if each]
    scripts = [Path(each.path) for each in settings.node.health.scripts]
    return views.for_sandboxes(settings.node.submitters, keys, places.state, variables, scripts, guards_agent)


def _check_insisting(settings: ClusterSettings, warnings: list[str]) -> None:
    if not can_act_as_others():
        raise InputError(f"{RUN_AS_SUBMITTER} needs an agent that runs as root, on Linux")
    if settings.access.insecure:
        raise InputError(f"{RUN_AS_SUBMITTER} needs submitters who have proved their names, so not --insecure")
    if not settings.access.secret_file:
        warnings.append("without a secret file only root may connect, so submitters' masters cannot run")


def remedy_for(why_not: str, is_root: bool) -> str:
    """Say what would let a machine make sandboxes, given why its trial failed."""
    if not why_not:
        return f"leave {RUN_AS_SUBMITTER} unset"
    if is_root:
        return f"install Linux 5.12 or later, and give its agent CAP_SYS_ADMIN ({why_not})"
    return (
        "install Linux 5.12 or later and allow user namespaces (user.max_user_namespaces, or on Ubuntu an AppArmor "
        f"profile), or run its agent as root ({why_not})"
    )


def _let_accounts_through(places: Places) -> None:
    """Open the directories that users' own are in. An earlier agent, or root's own job, would leave them closed."""
    in_nodes = [node / name for node in places.nodes for name in ("", "bin", "records", "scratch", "usercache")]
    in_nodes += [
        each for node in places.nodes for name in ("*", "*/appcache") for each in node.glob(f"usercache/{name}")
    ]
    in_results = [places.results / name for name in ("", "v1", "spares")]
    for directory in (places.logs, *places.more_logs, places.caches, *in_results, *in_nodes):
        make_traversable(directory, shared=True)
        directory.chmod(directory.stat().st_mode | 0o011)


def _opening(places: Places, has_namespaces: bool, warnings: list[str]) -> tuple[Mount, ...]:
    """Return the mounts that accounts need, or raise with what to set if they cannot be used."""
    logs = places.logs, *places.more_logs
    directories = [{_LOCAL_DIRS: each} for each in (places.files, *places.more_files)]
    directories += [{_LOG_DIRS: each} for each in logs]
    for each in directories:
        users.require_roots_alone(each)
    if has_namespaces:
        make_traversable(places.conf, shared=True)
        return views.for_accounts((*logs, places.results, places.caches, places.conf, *places.nodes))
    for each in directories:
        users.require_reachable(each)
    if not users.can_reach(python := Path(sys.executable).resolve().parent):
        warnings.append(
            f"submitters cannot reach this agent's Python, in {python}, so jobs that ship files "
            "may fail here; install Mohair with a Python that every user may run"
        )
    return ()
