"""What Python programs hold: a connection to a cluster, a job on it, and that job's key-value store."""

import functools
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, Self

from msgspec import Struct

from mohair.client.cluster import AsyncClusterClient
from mohair.jobs import fields, keys
from mohair.jobs.control_client import PATIENCE_S, ControlClient, JobEndedError, ended
from mohair.jobs.control_protocol import Reply, Request, Verb
from mohair.jobs.control_server import check_entry
from mohair.jobs.plan import APPLICATION_TYPE, RoleStatus
from mohair.jobs.prepare import prepare
from mohair.jobs.spec import Job, job_from
from mohair.jobs.submit import ClusterTarget, Mode, submit
from mohair.jobs.terminal import note, upload_progress
from mohair.model.errors import AccessDeniedError, InputError, MohairError, UnreachableError, WaitTimeoutError
from mohair.model.ids import Address, ApplicationId, ContainerId
from mohair.model.records import ApplicationReport, ApplicationState, FinalStatus
from mohair.net.blocking import run_blocking


class JobStatus(Struct, frozen=True, kw_only=True):
    """A job's state at one moment. `roles` is empty unless the job's master is running, and answers to the caller."""

    state: ApplicationState
    final_status: FinalStatus
    progress: float
    diagnostics: str
    roles: dict[str, RoleStatus]


class KeyValueStore(MutableMapping[str, bytes]):
    """A job's key-value store, `kv`, which its owner and its instances share.

    It lasts as long as the job. Text is stored as UTF-8.
    """

    def __init__(self, remote: ControlClient) -> None:
        self._remote = remote

    def wait(self, key: str, timeout: float | None = None) -> bytes:
        """Wait until a key has a value, and return that. Raises as soon as the job has ended."""
        return run_blocking(self._remote.wait_for(_key(key), _seconds(timeout)))

    def __getitem__(self, key: str) -> bytes:
        if (value := self._call(Request(Verb.GET, _key(key))).value) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: bytes | str) -> None:
        if not isinstance(value, bytes | bytearray | str):
            raise fields.wrong(f"the value of {key!r}", "bytes or text", value)
        data = value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)
        check_entry(_key(key), data)
        self._call(Request(Verb.PUT, key, data))

    def __delitem__(self, key: str) -> None:
        if self._call(Request(Verb.PUT, _key(key))).value is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._call(Request(Verb.KEYS)).keys)

    def __len__(self) -> int:
        return len(self._call(Request(Verb.KEYS)).keys)

    def _call(self, request: Request) -> Reply:
        return run_blocking(self._remote.call(request))


class Application:
    """A job that has been submitted. It runs on without its handle, but leaving a `with` block kills it."""

    id: str
    kv: KeyValueStore

    def __init__(self, cluster: AsyncClusterClient, application: ApplicationId, remote: ControlClient) -> None:
        self.id = str(application)
        self.kv = KeyValueStore(remote)
        self._cluster = cluster
        self._remote = remote

    def __repr__(self) -> str:
        return f"<Application {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Wait until the job has succeeded. Raises JobFailedError as soon as it has failed or been killed."""
        report = run_blocking(self._cluster.wait(self.id, _seconds(timeout)))
        if report.final_status is not FinalStatus.SUCCEEDED:
            raise ended(report)
        return _status(report, {})

    def status(self) -> JobStatus:
        """Return the job's status now, without waiting for its master to start."""
        report, roles = run_blocking(self._cluster.application(self.id)), {}
        if report.state is ApplicationState.RUNNING and report.type == APPLICATION_TYPE:
            with suppress(JobEndedError, AccessDeniedError, UnreachableError, WaitTimeoutError):
                roles = run_blocking(self._remote.call(Request(Verb.STATUS), timeout=0)).roles
        return _status(report, roles)

    def logs(self, only: str | None = None) -> str:
        """Return what the job's containers have written so far, under headings.

        With `only`, return just that file of each container, with no headings.
        """
        return run_blocking(self._logs(only))

    def scale(self, instances: int, role: str | None = None, *, timeout: float | None = PATIENCE_S) -> None:
        """Set a role's number of instances, and return once the master has accepted that.

        `role` may be left out if there is only one.
        """
        count = fields.whole(0)(instances, "instances")
        request = Request(Verb.SCALE, None if role is None else fields.text(role, "role"), count=count)
        run_blocking(self._remote.call(request, _seconds(timeout)))

    def kill(self, reason: str = "") -> None:
        """Kill the job, and return once it has ended. Killing one that has ended does nothing."""
        run_blocking(self._cluster.kill(self.id, reason))
        with suppress(MohairError):  # A later job removes what is left.
            run_blocking(self._cluster.unstage(self.id))

    async def _logs(self, only: str | None) -> str:
        files: dict[tuple[ContainerId, str], bytearray] = {}
        async for chunk in self._cluster.logs(self.id):
            if chunk.file == only or (not only and chunk.file in ("stdout", "stderr", "prelaunch.err")):
                files.setdefault((chunk.container, chunk.file), bytearray()).extend(chunk.data)
        texts = {key: data.decode(errors="replace") for key, data in sorted(files.items()) if data}
        if only:
            return "".join(texts.values())
        return "\n".join(f"==> {container} {file} <==\n{text}" for (container, file), text in texts.items())


class Connection:
    """A connection to a cluster, from `mohair.connect`. Closing it leaves its jobs running."""

    def __init__(self, cluster_target: ClusterTarget, user: str | None, release: Callable[[], None]) -> None:
        self._target = cluster_target
        self._user = user
        self._release = release
        self._clients = {user: AsyncClusterClient(cluster_target.conf, user=user)}
        self._remotes: weakref.WeakSet[ControlClient] = weakref.WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(self, job: Job | Mapping[str, Any] | str | os.PathLike[str]) -> Application:
        """Submit a job, and return once a queue has accepted it. Takes a `Job`, its fields, or the path of its file."""
        if isinstance(job, str | os.PathLike):
            job = Job.from_file(job)
        elif isinstance(job, Mapping):
            job = job_from(dict(job))
        if not isinstance(job, Job):
            raise fields.wrong("job", "a mohair.Job, a dict of its fields, or the path of its file", job)
        if (user := job.user or self._user) not in self._clients:
            self._clients[user] = AsyncClusterClient(self._target.conf, user=user)
        cluster, prepared = self._clients[user], prepare(job, self._target.local, note)
        submitted = run_blocking(submit(cluster, self._target, job, prepared, Mode.DETACHED, upload_progress))
        return self._handle(cluster, submitted.id, submitted.key)

    def application(self, application: ApplicationId | str) -> Application:
        """Return the handle of a job that was submitted before, by any process."""
        cluster = self._clients[self._user]
        app_id = run_blocking(cluster.application(application)).id
        return self._handle(cluster, app_id, keys.job_key(self._target.home, app_id))

    def close(self) -> None:
        """Close the connection.

        Its handles stop working, and a local cluster that it started may stop once it is idle.
        """

        async def close_all() -> None:
            while self._remotes:
                self._remotes.pop().close()
            for client in self._clients.values():
                await client.close()

        run_blocking(close_all())
        self._release()

    def _handle(self, cluster: AsyncClusterClient, application: ApplicationId, key: bytes) -> Application:
        self._remotes.add(remote := ControlClient(cluster, application, key))
        return Application(cluster, application, remote)


@functools.cache
def current() -> Application:
    """Return the job that this process is an instance of."""
    _, key = keys.in_container()
    application = ContainerId.parse(os.environ.get("CONTAINER_ID", "")).application
    cluster = AsyncClusterClient(os.environ.get("MOHAIR_CONF_DIR"))
    master = Address.parse(os.environ["MOHAIR_MASTER"]) if "MOHAIR_MASTER" in os.environ else None
    return Application(cluster, application, ControlClient(cluster, application, key, master))


def _status(report: ApplicationReport, roles: dict[str, RoleStatus]) -> JobStatus:
    return JobStatus(
        state=report.state,
        final_status=report.final_status,
        progress=report.progress,
        diagnostics=report.diagnostics,
        roles=roles,
    )


def _key(key: object) -> str:
    if not isinstance(key, str) or not key.isprintable():
        raise fields.wrong("a key", "printable text", key)
    return key


def _seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InputError(f"timeout must be a number of seconds, not {timeout!r}")
    return timeout
