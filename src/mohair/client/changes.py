"""The changes of size and type that a master has asked for, and the containers that they apply to."""

from collections.abc import Iterable

from msgspec.structs import replace

from mohair.model.errors import InputError
from mohair.model.ids import ContainerId
from mohair.model.records import Container
from mohair.model.requests import ExecutionType, Resize, ResizeKind, ResizeRefusal
from mohair.model.resources import Resource

_WRONG_VERSION = "INCORRECT_CONTAINER_VERSION_ERROR"


class Changes:
    """Keeps each container's last change until it is made or refused, since a new manager must be asked again.

    `held` is the master's own table of its containers, which this keeps at their latest versions.
    """

    def __init__(self, held: dict[ContainerId, Container]) -> None:
        self._held = held
        self._unsent: dict[ContainerId, Resize] = {}
        self._sent: dict[ContainerId, Resize] = {}

    def resize(self, container_id: ContainerId, size: Resource) -> None:
        container = self._find(container_id)
        present, size = container.size, replace(size, named=size.named or container.size.named)
        if size.named != present.named:
            raise InputError(f"only the memory and vcores of {container_id} can change, and it has {present}")
        if size == present:
            raise InputError(f"{container_id} has {present} already")
        if not size.fits_in(present) and not present.fits_in(size):
            raise InputError(f"{container_id} cannot both grow and shrink, from {present} to {size}: do one at a time")
        kind = ResizeKind.DECREASE_RESOURCE if size.fits_in(present) else ResizeKind.INCREASE_RESOURCE
        self._unsent[container_id] = Resize(container_id, container.version, kind, size)

    def retype(self, container_id: ContainerId, wanted: ExecutionType) -> None:
        container = self._find(container_id)
        if container.key.execution_type is wanted:
            raise InputError(f"{container_id} is {wanted.lower()} already")
        is_promotion = wanted is ExecutionType.GUARANTEED
        kind = ResizeKind.PROMOTE_EXECUTION_TYPE if is_promotion else ResizeKind.DEMOTE_EXECUTION_TYPE
        self._unsent[container_id] = Resize(container_id, container.version, kind, None, wanted)

    def take_unsent(self) -> list[Resize]:
        """Return the changes to send now, each for its container's latest version."""
        due = {each: replace(change, version=self._held[each].version) for each, change in self._unsent.items()}
        self._unsent = {}
        self._sent |= due
        return list(due.values())

    def send_again(self) -> None:
        self._unsent, self._sent = self._sent | self._unsent, {}

    def note_updates(self, updated: Iterable[Container], refused: Iterable[ResizeRefusal]) -> None:
        for container in updated:
            self._sent.pop(container.id, None)
            if container.id in self._held:
                self._held[container.id] = container
        for refusal in refused:
            self.note_refused(container_id := refusal.request.container)
            if refusal.reason == _WRONG_VERSION and container_id in self._held:  # So that the next try can succeed.
                self._held[container_id] = replace(self._held[container_id], version=refusal.version)

    def note_refused(self, container_id: ContainerId) -> None:
        self._sent.pop(container_id, None)

    def forget(self, container_id: ContainerId) -> None:
        self._unsent.pop(container_id, None)
        self._sent.pop(container_id, None)

    def _find(self, container_id: ContainerId) -> Container:
        if not (container := self._held.get(container_id)):
            raise InputError(f"{container_id} is not a live container that this master was granted")
        return container
