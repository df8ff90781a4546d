"""The connector for Mohair and Hadoop: an unmanaged application for each queue."""

import asyncio
import hashlib
import logging
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path

from mohair.broker.core.cluster import Limits
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import Node
from mohair.broker.core.settings import Settings
from mohair.broker.yarn_master import YarnMaster, first_line
from mohair.broker.yarn_nodes import NodeTable
from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.config import hadoop_defaults
from mohair.config.properties import read_directory
from mohair.model import errors
from mohair.model.capabilities import Capability
from mohair.model.declarations import Setting
from mohair.model.errors import MohairError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, NodeState, Registration
from mohair.model.requests import Submission
from mohair.model.resources import Resource
from mohair.model.settings import ManagerSettings
from mohair.system import host
from mohair.system.common import uptime_s

APPLICATION_TYPE = "MOHAIR_BROKER"

# Hadoop's node kills a container that is over its size, and a `sleep` has a few pages and a larger address space.
_PLACEHOLDER_MIB = 64
_NODE_EXPIRY_MS = Setting("yarn.nm.liveness-monitor.expiry-interval-ms", ManagerSettings().node_expiry_ms)
_PROCESS_TAG = "mohair.broker.process="
_DENIED = re.compile("permission|cannot submit applications|AccessControl", re.IGNORECASE)
_UNPLACED = re.compile("(unknown|ambiguous|leaf|illegal) queue|placement rule|failed to place", re.IGNORECASE)

log = logging.getLogger(__name__)


class YarnConnector:
    """A `Connector` for a YARN cluster. Making one reads files, and so may block."""

    def __init__(self, conf: Path, settings: Settings) -> None:
        self._settings = settings
        self._site = read_directory(conf, "core-site.xml", "yarn-site.xml")
        self._cluster = AsyncClusterClient(conf, user=settings.cluster_user or None)
        self._table = NodeTable(by_port=self._site.get(hadoop_defaults.PORT_IN_NODE_NAME))
        self._is_mohair = False  # It decides the default minimum size, which differs between the two.
        self._to_kill: set[ApplicationId] = set()
        # Hadoop takes only short tags in ASCII, and may put them in lower case.
        deployment = settings.cluster_id or f"on {socket.gethostname()}"
        self._tag = f"mohair.broker={hashlib.sha256(deployment.encode(errors='replace')).hexdigest()[:16]}"
        self._process_tag = _process_tag(os.getpid())

    async def open(self) -> None:
        self._is_mohair = await self._cluster.is_mohair()
        if not self._is_mohair:
            self._table.patience_s = self._site.get(_NODE_EXPIRY_MS) / 1000
        self._table.by_port |= await session_of(self._cluster).can(Capability.NODE_PORTS)
        unfinished = [state for state in ApplicationState if not state.ended]
        user = await asyncio.to_thread(lambda: self._cluster.user)
        for report in await self._cluster.applications(unfinished, user=user, explain=False):
            if report.type == APPLICATION_TYPE and await asyncio.to_thread(self._is_left_over, report):
                await self._cluster.kill(report.id, "left by a broker that has gone")

    async def nodes(self) -> Sequence[Node]:
        reports = await self._cluster.nodes(list(NodeState))
        for application in list(self._to_kill):
            await self._discard(application)
        return self._table.update(reports, uptime_s())

    async def start_master(self, queue: str) -> YarnMaster:
        timeout = self._settings.cluster_timeout_ms / 1000
        submission = Submission(
            name=f"{self._settings.cluster_id or 'Broker'} for {queue}",
            queue=queue,
            type=APPLICATION_TYPE,
            tags=(self._tag, self._process_tag),
            priority=self._settings.priority or None,
            max_attempts=1,
            attached=True,
        )
        application = client = None
        stage = Code.CANNOT_SUBMIT
        try:
            application, _ = await self._cluster.new_application()
            await self._cluster.submit(submission, application)
            stage = Code.MASTER_FAILED
            client = await self._cluster.master(application, timeout=timeout)
            stage = Code.CANNOT_REGISTER
            limits = self._limits(await client.register(host=socket.gethostname()), client.has_gangs)
        except BaseException as error:
            if client:
                await client.close()
            if application:
                await self._discard(application)
            if isinstance(error, MohairError):
                raise _refusal(error, stage, queue) from None
            raise
        return YarnMaster(client, limits, self._table, self._settings, lambda: self._discard(application))

    async def close(self) -> None:
        await self._cluster.close()

    def _is_left_over(self, report: ApplicationReport) -> bool:
        """Whether an application of this user's belongs to an earlier broker of this deployment.

        A named deployment has one broker. Without a name, several may share a machine, so those still running are
        spared.
        """
        if self._tag not in report.tags:
            return False
        process = next((tag for tag in report.tags if tag.startswith(_PROCESS_TAG)), "")
        pid = process.removeprefix(_PROCESS_TAG).partition("-")[0]
        return bool(self._settings.cluster_id) or not pid.isdecimal() or _process_tag(int(pid)) != process

    async def _discard(self, application: ApplicationId) -> None:
        """Kill an application. If the cluster cannot be reached now, this is tried again with each list of nodes."""
        self._to_kill.add(application)
        try:
            await self._cluster.kill(application, "its broker has no more use for it")
        except errors.UnreachableError:
            return
        except MohairError as error:
            if not isinstance(error, errors.ApplicationNotFoundError):
                log.warning("could not kill %s: %s", application, first_line(error))
        self._to_kill.discard(application)

    def _limits(self, registration: Registration, gangs: bool) -> Limits:
        """Work out the sizes that a queue grants.

        No manager tells its minimum, so it is read from the client's files. The core corrects one that is too low.
        """
        site, scheduler = self._site, self._site.text("yarn.resourcemanager.scheduler.class") or ""
        unconfigured = self._is_mohair and not scheduler and registration.counts_vcores
        minimum = hadoop_defaults.MIN_MIB
        minimum_mib = 1 if unconfigured and not site.text(minimum.key) else site.get(minimum)
        minimum_vcores = site.get(hadoop_defaults.MIN_VCORES)
        increment = Resource(minimum_mib, minimum_vcores)
        if scheduler.endswith("FairScheduler"):
            step_mib = self._increment("memory-mb", hadoop_defaults.INCREMENT_MIB)
            increment = Resource(step_mib, self._increment("vcores", hadoop_defaults.INCREMENT_VCORES))
        if self._is_mohair:
            minimum_mib = max(minimum_mib, 1)
        elif site.get(hadoop_defaults.PMEM_CHECK) or site.get(hadoop_defaults.VMEM_CHECK):
            minimum_mib = max(minimum_mib, _PLACEHOLDER_MIB)
        return Limits(
            maximum=Resource(registration.maximum.memory_mib, registration.maximum.vcores),
            minimum=Resource(minimum_mib, minimum_vcores),
            increment=increment,
            counts_vcores=registration.counts_vcores,
            gangs=gangs,
        )

    def _increment(self, resource: str, older: Setting[int]) -> int:
        """Fair's step for one resource type, or else the value of the `older` setting."""
        text = self._site.text(f"yarn.resource-types.{resource}.increment-allocation") or ""
        return int(text) if text.isdecimal() else self._site.get(older)


def _process_tag(pid: int) -> str:
    """The tag that names a broker's process. It changes when the process ends, even if the pid is used again."""
    started = host.start_time(pid) if host.command_line(pid) else None
    return f"{_PROCESS_TAG}{pid}-{started}".lower()


def _refusal(error: MohairError, stage: Code, queue: str) -> BrokerError:
    """The error for a master that could not start. `stage` is the code unless the error shows a better one."""
    why = first_line(error)
    if isinstance(error, errors.UnreachableError):
        stage = Code.CANNOT_CONNECT
    elif isinstance(error, errors.WaitTimeoutError):
        stage = Code.MASTER_TIMED_OUT
    elif isinstance(error, errors.UnsupportedCallError):
        stage, why = Code.NO_MASTER_TOKEN, "under Kerberos the broker must act for a user; set yarn.hadoop.user.name"
    elif _DENIED.search(why):
        stage = Code.USER_NOT_ALLOWED
    elif _UNPLACED.search(why):
        stage = Code.NO_PLACEMENT
    return BrokerError(stage, f"no master could start in the queue {queue}: {why}")
