"""Runs Mohair's `yarn` in this process, and gives it an application to look at."""

import contextlib
import io
import sys
from unittest import mock

from mohair.client import Launch, Submission
from mohair.yarn_cli.main import main
from tests.support import ONE_GIB, until

TALK = "printf 'out\\nof master' >$LOG_DIRS/stdout; echo err >$LOG_DIRS/stderr; touch $LOG_DIRS/empty; sleep 600"


def yarn(conf, command):
    """Return a command's exit code, output and errors."""
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    argv = ["yarn", "--config", str(conf), *(command.split() if isinstance(command, str) else command)]
    with mock.patch.multiple(sys, argv=argv, stdout=out, stderr=err), mock.patch("logging.basicConfig"):
        try:
            main()
        except SystemExit as end:
            return end.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


@contextlib.contextmanager
def talking(cluster, conf, **submission):
    """Yield the container of a master that has written its logs, and runs on."""
    application = cluster.submit(Submission(master=Launch(TALK), master_size=ONE_GIB, **submission))
    try:
        container = until(lambda: any(each := cluster.attempts(application)) and each[0].master_container)
        until(lambda: "empty" in yarn(conf, f"logs -containerId {container} -show_container_log_info")[1])
        yield container
    finally:
        cluster.kill(application)
