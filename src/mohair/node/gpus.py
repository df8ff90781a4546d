"""Finds the machine's GPUs, divides them among nodes, and gives each container its own.

A container is told its GPUs by number where CUDA is sure to number them as NVML does, since some programs accept
nothing else. Anywhere else it is told their UUIDs.
"""

import ctypes
import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mohair.net.tasks import Notifier

_NVML = "libnvidia-ml.so.1"
_NO_DEVICES = ("", "-1", "NoDevFiles")  # The usual ways to hide them all. The last is Slurm's.


class Gpu(Struct, frozen=True):
    """A whole GPU with NVML's `index`, or a MIG device, which has none. One that is only counted has no `uuid`."""

    index: int | None
    uuid: str = ""
    model: str = ""
    by_uuid: bool = False

    @property
    def name(self) -> int | str:
        """What stands for it in CUDA_VISIBLE_DEVICES."""
        return self.uuid if self.by_uuid or self.index is None else self.index


class _Card(Struct, frozen=True):
    """A GPU that NVML lists. Its `devices` are itself, or its MIG devices, or none if it cannot be used."""

    index: int
    devices: tuple[Gpu, ...] = ()
    uuid: str = ""
    bus: tuple[int, int, int] = (0, 0, 0)
    is_denied: bool = False


def find(allowed: Sequence[int] | None, count: int, warnings: list[str]) -> list[Gpu]:
    """Return the GPUs with the `allowed` indexes, or else those that our own CUDA_VISIBLE_DEVICES leaves. Blocks.

    With a `count` there are that many, and numbers that no GPU has are made up if too few exist.
    """
    cards = _read_cards(warnings) if allowed is None or allowed else []
    if allowed is None:
        found = _visible(cards, os.environ.get("CUDA_VISIBLE_DEVICES"), warnings)
    elif cards:
        found = [gpu for card in cards if card.index in allowed for gpu in card.devices]
        warnings += [
            f"the settings allow GPU {each}, which this machine lacks" for each in allowed if each >= len(cards)
        ]
    else:
        found = [Gpu(index) for index in allowed]
    if not _is_numbered_alike(cards):
        found = [replace(gpu, by_uuid=True) for gpu in found]
    if 0 < len(found) < count:
        warnings.append(f"the settings give {count} GPUs in all, and this machine has {len(found)}")
    unused = max(len(cards), max(allowed or (), default=-1) + 1)
    return [*found, *map(Gpu, range(unused, unused + count))][: count or None]


def divide(devices: Sequence[Gpu], node_count: int) -> list[list[Gpu]]:
    bounds = [-(-len(devices) * index // node_count) for index in range(node_count + 1)]
    return [list(devices[bounds[index] : bounds[index + 1]]) for index in range(node_count)]


def model_of(devices: Sequence[Gpu]) -> str:
    """Return the model of a node's GPUs. Mixed ones have none, or a job that names one could be given another."""
    models = {gpu.model for gpu in devices}
    return models.pop() if len(models) == 1 else ""


class GpuPool:
    """One node's GPUs, by their names. A recovered container that had ended may name one that is another's by now."""

    def __init__(self, devices: Sequence[Gpu]) -> None:
        self._own = devices
        self._holders: Counter[int | str | None] = Counter()
        self._returns = Notifier()

    async def take(self, count: int, taken: list[int | str]) -> None:
        """Move devices into `taken`. It may wait, since the manager frees a killed container's room before it ends."""
        await self._returns.until(None, lambda: len(self._free()) >= count, None)
        devices = self._free()[:count]
        self.mark_taken(devices)
        taken += devices

    def mark_taken(self, devices: list[int | str]) -> None:
        self._holders.update(devices)

    def release(self, devices: list[int | str]) -> None:
        if devices:
            self._holders.subtract(devices)
            self._returns.notify(None)

    def _free(self) -> list[int | str]:
        # An earlier agent may have named a GPU in the other way.
        return [gpu.name for gpu in self._own if not self._holders[gpu.index] and not self._holders[gpu.uuid]]


def _read_cards(warnings: list[str]) -> list[_Card]:
    if "pynvml" not in sys.modules:  # It takes 2 MiB, and a machine with no driver has no use for it.
        try:
            ctypes.CDLL(_NVML)
        except OSError:
            return []
    import pynvml

    cards = []
    try:
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                try:
                    cards.append(_read_card(pynvml, index))
                    if not cards[-1].devices:
                        warnings.append(f"GPU {index} will not be used, since it is in MIG mode and has no MIG device")
                except pynvml.NVMLError as error:
                    warnings.append(f"GPU {index} will not be used, since NVML says: {error}")
                    cards.append(_Card(index, is_denied=error.value == pynvml.NVML_ERROR_NO_PERMISSION))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            warnings.append(f"no GPUs were found, since NVML says: {error}")
        return []
    return cards


def _read_card(nvml: Any, index: int) -> _Card:
    handle, is_split = nvml.nvmlDeviceGetHandleByIndex(index), False
    uuid, pci = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetPciInfo(handle)
    with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        is_split = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    devices = [] if is_split else [Gpu(index, uuid, nvml.nvmlDeviceGetName(handle))]
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle) if is_split else 0):
        with suppress(nvml.NVMLError_NotFound, nvml.NVMLError_NoPermission):
            part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            devices.append(Gpu(None, nvml.nvmlDeviceGetUUID(part), nvml.nvmlDeviceGetName(part)))
    return _Card(index, tuple(devices), uuid, (pci.domain, pci.bus, pci.device))


def _is_numbered_alike(cards: list[_Card]) -> bool:
    """Say whether CUDA's numbers are NVML's. CUDA skips what it cannot use, and sorts by speed or by bus."""
    are_whole = all([gpu.index for gpu in card.devices] == [card.index] for card in cards)
    models, buses = {gpu.model for card in cards for gpu in card.devices}, [card.bus for card in cards]
    return are_whole and len(models) <= 1 and buses == sorted(buses)


def _visible(cards: list[_Card], variable: str | None, warnings: list[str]) -> list[Gpu]:
    """Return the devices that a CUDA_VISIBLE_DEVICES names. Its numbers count the GPUs that we are not denied."""
    every = [gpu for card in cards for gpu in card.devices]
    if variable is None:
        return every
    numbered = {str(number): card for number, card in enumerate(each for each in cards if not each.is_denied)}
    chosen: set[Gpu] = set()
    matches: list[tuple[Gpu, ...]]
    for name in map(str.strip, variable.split(",")):
        if name.startswith("MIG-"):
            matches = [(gpu,) for gpu in every if gpu.uuid.startswith(name)]
        elif name.startswith("GPU-"):
            matches = [card.devices for card in cards if card.uuid.startswith(name)]
        else:
            matches = [numbered[name].devices] if name in numbered else []
        if len(matches) == 1:
            chosen.update(matches[0])
        elif name not in _NO_DEVICES and (cards or name.startswith("MIG-")):
            problem = "several devices" if matches else "no device"
            warnings.append(f"{name} in CUDA_VISIBLE_DEVICES will not be used, since NVML has {problem} of that name")
    return [gpu for gpu in every if gpu in chosen]
