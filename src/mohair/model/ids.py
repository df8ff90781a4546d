"""The ids of applications, attempts, containers and nodes, which print and parse as Hadoop's do."""

import re
from typing import Self

from msgspec import Struct

from mohair.model.errors import InputError

# Hadoop keeps the manager's restart count above the low 40 bits of a container's number.
_EPOCH_SHIFT = 40


class _Id(Struct, frozen=True, order=True, array_like=True, cache_hash=True, gc=False):
    def __repr__(self) -> str:
        return f"<{self}>"


def _numbers(text: str, pattern: str, kind: str, example: str) -> list[int]:
    match = re.fullmatch(pattern, text.strip(), re.ASCII | re.IGNORECASE)
    if not match:
        raise InputError(f"{text!r} is not {kind} id; one looks like {example}")
    return [int(group or 0) for group in match.groups()]


class ApplicationId(_Id, frozen=True):
    """An application's id. `cluster_timestamp` is when the manager that issued it started."""

    cluster_timestamp: int
    number: int

    def __str__(self) -> str:
        return f"application_{self.cluster_timestamp}_{self.number:04d}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an id such as `application_1700000000000_0001`."""
        pattern = r"application_(\d{1,18})_(\d{1,9})"
        return cls(*_numbers(text, pattern, "an application", "application_1700000000000_0001"))


class AttemptId(_Id, frozen=True):
    """The id of one run of an application's master. Attempts are numbered from 1."""

    application: ApplicationId
    number: int

    def __str__(self) -> str:
        app = self.application
        return f"appattempt_{app.cluster_timestamp}_{app.number:04d}_{self.number:06d}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an id such as `appattempt_1700000000000_0001_000001`."""
        pattern = r"appattempt_(\d{1,18})_(\d{1,9})_(\d{1,9})"
        timestamp, app, number = _numbers(text, pattern, "an attempt", "appattempt_1700000000000_0001_000001")
        return cls(ApplicationId(timestamp, app), number)


class ContainerId(_Id, frozen=True):
    """A container's id. `number` counts within the attempt, and has the `epoch` in its high bits."""

    attempt: AttemptId
    number: int

    @property
    def application(self) -> ApplicationId:
        """The application that the container belongs to."""
        return self.attempt.application

    @property
    def epoch(self) -> int:
        """How many times the manager had restarted when it granted the container."""
        return self.number >> _EPOCH_SHIFT

    def __str__(self) -> str:
        epoch, number = divmod(self.number, 1 << _EPOCH_SHIFT)
        app = self.application
        prefix = f"container_e{epoch:02d}" if epoch else "container"
        return f"{prefix}_{app.cluster_timestamp}_{app.number:04d}_{self.attempt.number:02d}_{number:06d}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an id such as `container_1700000000000_0001_01_000001`."""
        pattern = r"container_(?:e(\d{1,6})_)?(\d{1,18})_(\d{1,9})_(\d{1,9})_(\d{1,12})"
        example = "container_1700000000000_0001_01_000001"
        epoch, timestamp, app, attempt, number = _numbers(text, pattern, "a container", example)
        return cls(AttemptId(ApplicationId(timestamp, app), attempt), epoch << _EPOCH_SHIFT | number)


def first_of_epoch(epoch: int) -> int:
    """The number from which a manager counts its containers after `epoch` restarts."""
    return epoch << _EPOCH_SHIFT


class Address(_Id, frozen=True):
    """A host and a port. As a `NodeId`, they are those on which the node starts containers."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Self:
        """Read `host:port`, or `host` alone if there is a `default_port`."""
        match = re.fullmatch(r"(?!\d+(?::|$))([\w.-]+)(?::(\d{1,5}))?", text.strip(), re.ASCII)
        if match:
            port = int(match[2]) if match[2] else default_port
            if port is not None and port < 65536:
                return cls(match[1], port)
        raise InputError(f"{text!r} is not an address; one looks like 127.0.0.1:8032")


# A node is known by the address on which it starts containers.
NodeId = Address
