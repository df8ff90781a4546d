"""Containers' log directories, for tests that have no node."""

from mohair.logs.files import MARKER


def make_log_directory(logs, container):
    (directory := logs.directory(container)).mkdir(parents=True, exist_ok=True)
    (directory.parent / MARKER).touch()
