"""The body of a submission by REST, and its conversion to a `Submission`."""

import base64
import binascii
from typing import Annotated
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, field

from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.records import Token
from mohair.model.requests import FileKind, Launch, LocalFile, Submission, Visibility
from mohair.model.resources import Resource
from mohair.web.rest.bodies import Entries, listed
from mohair.wire import credentials

# These end up in Hadoop's messages, which hold no more.
Int = Annotated[int, Meta(ge=-(1 << 31), le=(1 << 31) - 1)]
Long = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]

_MAX_TYPE_CHARS = 20


class _Amount(Struct):
    name: str
    value: Long = 0


class _Amounts(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    resource_information: list[_Amount] | _Amount = []


class _Size(Struct, frozen=True, rename="camel"):
    memory: Long = 0
    v_cores: Int = 0
    resource_informations: _Amounts = _Amounts()

    def read(self) -> Resource:
        amounts = {each.name: each.value for each in listed(self.resource_informations.resource_information)}
        return as_resource(amounts | {name: n for name, n in ((MEMORY, self.memory), (VCORES, self.v_cores)) if n})


class _File(Struct):
    resource: str
    timestamp: Long
    size: Long = 0
    type: FileKind = FileKind.FILE
    visibility: Visibility = Visibility.APPLICATION
    pattern: str | None = None

    def read(self) -> LocalFile:
        try:
            url = urlsplit(self.resource)
            where = url.scheme or "file", url.hostname or "", url.port or -1
        except ValueError as error:
            raise InputError(f"the local resource {self.resource!r} is not a URL: {error}") from None
        return LocalFile(unquote(url.path), self.timestamp, self.size, self.type, self.visibility, self.pattern, *where)


class _Commands(Struct, frozen=True, forbid_unknown_fields=True):
    command: list[str] | str = []


class _Credentials(Struct, frozen=True):
    tokens: Entries[str] = Entries()
    secrets: Entries[str] = Entries()

    def read(self) -> bytes:
        tokens = {alias: _token(_decoded(text, alias)) for alias, text in self.tokens.as_dict().items()}
        secrets = {alias: _decoded(text, alias) for alias, text in self.secrets.as_dict().items()}
        return credentials.dump(credentials.Credentials(tokens, secrets)) if tokens or secrets else b""


class _Launch(Struct, frozen=True, rename="kebab"):
    commands: _Commands = _Commands()
    environment: Entries[str | int] = Entries()
    local_resources: Entries[_File] = Entries()
    service_data: Entries[str] = Entries()
    application_acls: Entries[str] = Entries()
    credentials: _Credentials = _Credentials()

    def read(self) -> Launch:
        if not (command := " ".join(listed(self.commands.command))).strip():
            raise InputError("am-container-spec has no commands.command, and unmanaged-AM is not true")
        acls = self.application_acls.as_dict()
        if unknown := acls.keys() - {"VIEW_APP", "MODIFY_APP"}:
            raise InputError(f"application-acls has {min(unknown)!r}; write VIEW_APP or MODIFY_APP")
        return Launch(
            command=command,
            env={name: str(value) for name, value in self.environment.as_dict().items()},
            files={name: file.read() for name, file in self.local_resources.as_dict().items()},
            tokens=self.credentials.read(),
            service_data={name: _decoded(text, name) for name, text in self.service_data.as_dict().items()},
            acls=acls,
        )


class _Tags(Struct, frozen=True, forbid_unknown_fields=True):
    tag: list[str] | str = []


class SubmissionBody(Struct, rename="kebab"):
    """Hadoop's application-submission-context. Fields that Mohair has no use for are ignored."""

    application_id: str = ""
    application_name: str = ""
    application_type: str = "YARN"
    application_tags: _Tags = _Tags()
    queue: str = "default"
    priority: Int | None = None
    am_container_spec: _Launch = _Launch()
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    resource: _Size = _Size()
    max_app_attempts: Int = 0
    attempt_failures_validity_interval: Long = 0
    keep_containers_across_application_attempts: bool = False
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""

    def read(self) -> Submission:
        return Submission(
            name=self.application_name,
            queue=self.queue or "default",
            type=self.application_type[:_MAX_TYPE_CHARS],
            tags=tuple(dict.fromkeys(tag.lower() for tag in listed(self.application_tags.tag))),
            master=None if self.unmanaged else self.am_container_spec.read(),
            master_size=self.resource.read(),
            priority=self.priority,
            label=self.app_node_label_expression.strip(),
            master_label=self.am_container_node_label_expression.strip(),
            max_attempts=max(self.max_app_attempts, 0),
            failure_window_ms=max(self.attempt_failures_validity_interval, 0),
            keep_containers=self.keep_containers_across_application_attempts,
        )


def _token(data: bytes) -> Token:
    """Decode a token. It is written as in a credentials file, so it is read as a file of one with no alias."""
    return credentials.load(b"HDTS\0\1\0" + data + b"\0").tokens[""]


def _decoded(text: str, name: str) -> bytes:
    """Decode base64 in either alphabet, with or without its padding."""
    try:
        return base64.b64decode("".join(text.split()).rstrip("=").encode() + b"==", b"-_")
    except binascii.Error:
        raise InputError(f"the value of {name!r} is not base64") from None
