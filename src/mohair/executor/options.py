"""An executor's arguments, as a job and as the first call that each of its workers runs."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from mohair import InputError, Job, Role
from mohair.config import fields
from mohair.executor.channel import CALLER_VARIABLE, Pickle, pickled
from mohair.executor.worker import set_up

ROLE = "worker"

_JOB_FIELDS = (
    *("memory", "vcores", "gpus", "resources", "queue", "priority", "label", "nodes", "racks", "relax_locality"),
    *("env", "pass_env", "python", "workdir", "chdir", "files", "archives", "image", "mounts"),
    *("name", "tags", "user", "grace", "master_python"),
)
# Any Python 3 can run the check. No module in the working directory may stand in for one that the worker imports.
_START = """\
import sys
version = "%s %d.%d" % (sys.implementation.name, sys.version_info[0], sys.version_info[1])
if version != sys.argv[1]:
    sys.exit("%s is %s, and cannot run the functions of a caller that has %s" % (sys.executable, version, sys.argv[1]))
sys.path[:] = filter(None, sys.path)
from mohair.executor.worker import main
del sys.argv[1:]
main()
"""


class Options:
    """An executor's arguments, checked."""

    def __init__(
        self,
        max_workers: int,
        idle_timeout: float | str,
        executable: str | os.PathLike[str] | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[object],
        job_fields: dict[str, Any],
    ) -> None:
        self.max_workers: int = fields.whole(1, 1000)(max_workers, "max_workers")
        self.idle_s = fields.seconds(idle_timeout, "idle_timeout")
        self._executable = None if executable is None else fields.text(executable, "executable")
        if initializer is not None and not callable(initializer):
            raise fields.wrong("initializer", "a function", initializer)
        if not isinstance(initargs, Iterable):
            raise fields.wrong("initargs", "a tuple", initargs)
        self._initializer, self._initargs = initializer, tuple(initargs)
        job_fields = fields.known(job_fields, _JOB_FIELDS, "")
        job_fields.setdefault("name", "executor")
        self._job = Job(["python"], **job_fields)
        if self._executable and self._job.python:
            raise InputError("executable and python are both given; keep one")

    def job(self, is_local: bool, certificate: str) -> Job:
        """Return the job of the workers that admit the owner of a certificate."""
        own = "python" if self._job.image else sys.executable if is_local else None
        executable = self._executable or (None if self._job.python else own)
        version = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
        role = Role(
            [executable or "python", "-c", _START, version],
            python=None if executable else self._job.python or "current",
            instances=self.max_workers if is_local else 1,  # There the default memory is such that all fit.
            env={CALLER_VARIABLE: certificate},
            retries=-1,
            daemon=True,
        )
        return replace(self._job, command=None, roles={ROLE: role})

    def setup(self, is_local: bool) -> Pickle:
        """Return a worker's first call. One that runs as its caller would finds modules where that does."""
        is_like_caller = is_local and not (self._executable or self._job.python or self._job.workdir or self._job.image)
        path = [os.path.abspath(each) for each in sys.path] if is_like_caller else []
        initializer = b"".join(pickled((self._initializer, self._initargs)))  # It may need that path.
        return pickled((set_up, (path, initializer), {}))
