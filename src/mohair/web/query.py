"""Reads ids and filters from a request's URL. The refusals keep Hadoop's words where it has any."""

import re
from collections.abc import Iterable
from typing import TypeVar

from starlette.requests import Request

from mohair.model.errors import InputError
from mohair.model.filters import FOREVER_MS, ApplicationFilter
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import ApplicationState, FinalStatus

Choice = TypeVar("Choice", bound=str)

# The parameters of `application_filter`. Of any that is not for a set of values, the last counts.
SETS_OF_VALUES = ("state", "states", "finalStatus", "applicationTypes", "applicationTags", "user", "queue")
FILTER_PARAMETERS = (
    *SETS_OF_VALUES,
    *("name", "q", "startedTimeBegin", "startedTimeEnd", "finishedTimeBegin", "finishedTimeEnd", "after", "limit"),
)


class IllegalArgumentError(InputError):
    """A mistake that Hadoop reports under that class, and not as a BadRequestException."""


def application_id(request: Request) -> ApplicationId:
    return ApplicationId.parse(request.path_params["application"])


def attempt_id(request: Request) -> AttemptId:
    return AttemptId.parse(request.path_params["attempt"])


def container_id(request: Request) -> ContainerId:
    return ContainerId.parse(request.path_params["container"])


def user(request: Request) -> str:
    """The caller's name, as `access` established it."""
    return str(request.state.user)


def items(request: Request, *names: str) -> list[str]:
    """The values of these parameters. Each may be repeated, or hold several values between commas."""
    values = (value for name in names for value in request.query_params.getlist(name))
    return [item for value in values for item in map(str.strip, value.split(",")) if item]


def one_of(choices: Iterable[Choice], text: str, what: str, error: type[InputError] = InputError) -> Choice:
    """The choice that the text names, in any case."""
    if found := next((each for each in choices if each.upper() == text.upper()), None):
        return found
    raise error(f"Invalid {what} {text} specified. It should be one of [{', '.join(choices)}]")


def states(request: Request) -> frozenset[ApplicationState]:
    return frozenset(one_of(ApplicationState, each, "application-state") for each in items(request, "state", "states"))


def number(request: Request, name: str, minimum: int = -FOREVER_MS) -> int | None:
    if not (text := request.query_params.get(name, "").strip()):
        return None
    if not re.fullmatch(r"[-+]?\d{1,19}", text, re.ASCII) or abs(int(text)) > FOREVER_MS:
        raise InputError(f"{name} value must be a number!")
    if int(text) < minimum:
        raise InputError(f"{name} value must be at least {minimum}")
    return int(text)


def limit(request: Request) -> int | None:
    return number(request, "limit", minimum=1)


def container_after(request: Request) -> ContainerId | None:
    return ContainerId.parse(text) if (text := request.query_params.get("after")) else None


def application_filter(request: Request) -> ApplicationFilter:
    given = request.query_params
    statuses = items(request, "finalStatus")
    return ApplicationFilter(
        states=states(request),
        final_statuses=frozenset(one_of(FinalStatus, each, "finalStatus", IllegalArgumentError) for each in statuses),
        types=frozenset(map(str.lower, items(request, "applicationTypes"))),
        tags=frozenset(map(str.lower, items(request, "applicationTags"))),
        users=frozenset(filter(None, given.getlist("user"))),
        queues=frozenset(filter(None, given.getlist("queue"))),
        name=given.get("name") or None,
        words=tuple(dict.fromkeys(given.get("q", "").split())),
        submitted_ms=_period(request, "startedTime"),
        finished_ms=_period(request, "finishedTime"),
        after=ApplicationId.parse(given["after"]) if given.get("after") else None,
        limit=limit(request),
    )


def _period(request: Request, name: str) -> tuple[int, int]:
    begin, end = number(request, f"{name}Begin", minimum=0) or 0, number(request, f"{name}End", minimum=0)
    if end is not None and end < begin:
        raise InputError(f"{name}End must be greater than {name}Begin")
    return begin, FOREVER_MS if end is None else end
