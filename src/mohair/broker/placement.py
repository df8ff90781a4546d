"""Which queue a user's reservation goes to, and whether they may use it.

The cluster sees only the broker's own user, so the broker applies the queue file's rules itself.
"""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from mohair.broker.core.errors import BrokerError, Code
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import LOCAL_MARK
from mohair.config.properties import Properties, read_directory
from mohair.config.queue_files import FAIR_FILE, read_queue_file
from mohair.config.queues import ALLOCATION_FILE, CLASS, read_scheduler
from mohair.model.errors import InputError, YarnError
from mohair.model.queues import Applicant
from mohair.scheduler.engine import Scheduler
from mohair.store.state_dir import StateDir
from mohair.system.common import groups_of

_GROUPS_KEPT_S = 300  # As Hadoop keeps them.
_ANSWERS_KEPT = 100_000

log = logging.getLogger(__name__)


class Placement:
    """By the `named` file, or else the cluster's Fair allocations. With neither, a queue is taken as it is given.

    All but `known` may block.
    """

    def __init__(self, conf: Path | None, named: str) -> None:
        self._site = read_directory(conf, "core-site.xml", "yarn-site.xml") if conf else Properties()
        # A local cluster keeps its allocations with its settings, and not among the client's files.
        self._home = StateDir(Path(local)) if not named and (local := self._site.text(LOCAL_MARK)) else None
        self._path = Path(named).absolute() if named else None if self._home else _allocation_file(conf, self._site)
        self._stamp = self._read_stamp()
        self._policy = self._read()
        self._answers: dict[tuple[str, str], str] = {}
        self._answers_since = time.monotonic()

    def known(self, user: str, queue: str) -> str | None:
        if not self._policy:
            return queue
        return self._answers.get((user, queue)) if isinstance(user, str) and isinstance(queue, str) else None

    def decide(self, user: str, queue: str) -> str:
        answers, policy = self._answers, self._policy  # In this order, so that an old verdict is never kept as new.
        if not policy:
            return queue
        groups = groups_of(user)
        try:
            path, allowed = policy.route(Applicant(id="a reservation", user=user, groups=groups, queue=queue))
        except YarnError as error:
            raise BrokerError(Code.NO_PLACEMENT, f"no queue takes {user}, who asked for {queue}: {error}") from None
        if not allowed:
            raise BrokerError(Code.USER_NOT_ALLOWED, f"{user} may not use the queue {path}")
        if len(answers) < _ANSWERS_KEPT:
            answers[user, queue] = path
        return path

    def refresh(self) -> None:
        """A file that has been changed for the worse leaves the old rules standing."""
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._policy = self._read()
            except InputError as error:
                log.warning("the queue rules are unchanged: %s", error)
        elif time.monotonic() - self._answers_since < _GROUPS_KEPT_S:
            return
        self._answers, self._answers_since = {}, time.monotonic()

    def _read_stamp(self) -> ClusterConfig | tuple[int, int] | None:
        if self._home:
            return running.cluster_config if (running := self._home.running()) else self._home.cluster_config()
        with suppress(OSError):
            if self._path:
                return (status := self._path.stat()).st_mtime_ns, status.st_size
        return None

    def _read(self) -> Scheduler | None:
        if isinstance(cluster_config := self._stamp, ClusterConfig) and cluster_config.allocations:
            return Scheduler(cluster_config.interpret("the cluster's settings").manager.scheduler)
        if not self._path:
            return None
        file = read_queue_file(self._path)
        return Scheduler(read_scheduler(file.over(self._site), file.tree))


def _allocation_file(conf: Path | None, site: Properties) -> Path | None:
    """A copy of a cluster's files may name it by its path over there, or lack it."""
    if not conf or not (site.text(CLASS) or "").endswith("FairScheduler"):
        return None
    named = conf / (site.text(ALLOCATION_FILE) or FAIR_FILE).removeprefix("file://")
    for path in (named, conf / named.name):
        if os.path.isfile(path):
            return path
    log.warning("there is no %s, so users' queues are not checked; queue.file names another", named)
    return None
