"""Starts a supervisor in the directory that is its argument. Its standard input is its connection to the agent."""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from mohair.node.supervisor.journal import LOG_FILE, Journal, locked
from mohair.node.supervisor.server import Server
from mohair.system.common import reuse_large_blocks


def main(directory: Path) -> None:
    connection = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Stopping the containers is the agent's to decide.
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reuse_large_blocks()
    with locked(directory, wait=True):
        with suppress(OSError), open(directory / LOG_FILE, "ab") as log:
            os.dup2(log.fileno(), 2)
        with Journal(directory) as journal:
            Server(directory, journal, connection).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
