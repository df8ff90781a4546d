"""The directories that the nodes of one process share. Every method blocks."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from mohair.config.yarn_site import ClusterSettings
from mohair.node import users
from mohair.store.state_dir import StateDir
from mohair.system.accounts import make_traversable
from mohair.system.files import remove_tree, replace_private


class NodeDirectories:
    """The paths of the nodes' files, of which `written` lists those whose disks must be healthy.

    `files` has a numbered directory for each node, and the `caches`. `conf` has the containers' client files.
    """

    def __init__(self, state_dir: StateDir, settings: ClusterSettings) -> None:
        self._state_dir = state_dir
        self._as_submitters = settings.node.submitters is not None
        # Clusters that are given the same directory must not clear each other's files.
        name = f"mohair-{hashlib.sha256(os.fsencode(state_dir.path)).hexdigest()[:12]}"
        self.files = settings.local_dir / name if settings.local_dir else state_dir.node_files
        self.logs = settings.log_dir or state_dir.container_logs
        self.caches = self.files / "cache"
        self.conf = self.files / "conf" if self._as_submitters else state_dir.conf
        self.written = list(dict.fromkeys((self.files, self.logs, state_dir.node_files)))

    def prepare(self) -> list[str]:
        """Make and check the directories, and return warnings."""
        self._state_dir.node_files.mkdir(0o700, exist_ok=True)
        directories = {"yarn.nodemanager.local-dirs": self.files, "yarn.nodemanager.log-dirs": self.logs}
        warnings = []
        for directory in directories.values():
            make_traversable(directory, self._as_submitters)
            if not all(char.isalnum() or char in "/._-+@%=" for char in str(directory)):
                warnings.append(f"Spark's commands do not quote paths, and may fail on {directory}")
        if self._as_submitters:
            users.require_reachable(directories)
            if not users.can_reach(python := Path(sys.executable).resolve().parent):
                warnings.append(
                    f"submitters cannot reach this agent's Python, in {python}, so detached jobs and all that "
                    "ship files will fail here; install Mohair with a Python that every user may run"
                )
        return warnings

    def share_client_files(self) -> None:
        """Copy the client files to where submitters can read them, since they cannot enter the state directory."""
        if self._as_submitters:
            self.conf.mkdir(exist_ok=True)
            self.conf.chmod(0o755)
            for path in self._state_dir.conf.glob("*"):
                replace_private(self.conf / path.name, path.read_bytes())
                (self.conf / path.name).chmod(0o644)

    def nodes_from(self, first: int) -> list[Path]:
        """List the directories of the nodes whose index is `first` or more."""
        return [root for root in self.files.glob("[0-9]*") if root.name.isdigit() and int(root.name) >= first]

    def remove_caches(self, current: Path, in_use: set[Path]) -> None:
        """Remove every cache but the current one, except for entries that are in use."""
        for old in set(self.caches.glob("*")) - {current}:
            for entry in set(old.glob("*")) - in_use:
                remove_tree(entry)
            with suppress(OSError):
                old.rmdir()
