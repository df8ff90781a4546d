"""Finding the machine's GPUs, dividing them among nodes, and giving each container its own."""

import logging
import os
from collections.abc import Sequence

from mohair.net.tasks import Notifier

log = logging.getLogger(__name__)


def discover() -> list[int]:
    """The indexes that NVML knows, less any that our own CUDA_VISIBLE_DEVICES hides. Blocks."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            log.warning("no GPUs will be used, since NVML says: %s", error)
        return []
    try:
        uuids = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                uuids[index] = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
            except pynvml.NVMLError as error:
                log.warning("GPU %d will not be used, since NVML says: %s", index, error)
        return _visible(uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
    except pynvml.NVMLError as error:
        log.warning("no GPUs will be used, since NVML says: %s", error)
        return []
    finally:
        pynvml.nvmlShutdown()


def _visible(uuids: dict[int, str], variable: str | None) -> list[int]:
    if variable is None:
        return list(uuids)
    names = [name for name in map(str.strip, variable.split(",")) if name]
    return [
        i
        for i, uuid in uuids.items()
        if any(name == str(i) or (name.startswith("GPU-") and uuid.startswith(name)) for name in names)
    ]


def divide(devices: Sequence[int], each: int, node_count: int) -> list[list[int]]:
    """With `each` set, the nodes have that many whatever was found, and numbers are made up for the rest."""
    if each:
        made_up = max(devices, default=-1) + 1
        devices = [*devices, *range(made_up, made_up + each * node_count)][: each * node_count]
    bounds = [-(-len(devices) * index // node_count) for index in range(node_count + 1)]
    return [list(devices[bounds[index] : bounds[index + 1]]) for index in range(node_count)]


class GpuPool:
    def __init__(self, devices: Sequence[int]) -> None:
        self._own = frozenset(devices)
        self._free = sorted(devices)
        self._returns = Notifier()

    async def take(self, count: int, taken: list[int]) -> None:
        """The manager frees a killed container's room at once, so its devices may have to be waited for."""
        await self._returns.until(None, lambda: len(self._free) >= count, None)
        taken += self._free[:count]
        del self._free[:count]

    def hold(self, devices: list[int]) -> None:
        """For those that an earlier agent gave out."""
        self._free = [device for device in self._free if device not in devices]

    def give_back(self, devices: list[int]) -> None:
        self._free = sorted(self._own.intersection(self._free + devices))
        self._returns.notify(None)
