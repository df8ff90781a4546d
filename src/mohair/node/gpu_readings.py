"""Reads from NVML how busy GPUs are, and how much of their memory is taken. Every call blocks."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from mohair.model.units import MIB
from mohair.model.utilization import Utilization
from mohair.node.gpus import Gpu


class GpuReader:
    """Keeps NVML open only while there are GPUs to read, since that keeps an operator from resetting one."""

    def __init__(self) -> None:
        self._nvml: Any = None

    def read(self, devices: Collection[Gpu]) -> dict[Gpu, Utilization]:
        """Return what NVML knows of these devices. It cannot tell how busy a MIG device is."""
        if not devices:
            self.close()
            return {}
        import pynvml

        if not self._nvml:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._nvml = pynvml
        return {gpu: _read(pynvml, gpu) for gpu in devices} if self._nvml else {}

    def close(self) -> None:
        if nvml := self._nvml:
            self._nvml = None
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()


def _read(nvml: Any, gpu: Gpu) -> Utilization:
    busy = memory_mib = None
    with suppress(nvml.NVMLError):
        is_whole = gpu.index is not None
        handle = nvml.nvmlDeviceGetHandleByIndex(gpu.index) if is_whole else nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        with suppress(nvml.NVMLError):
            busy = nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        try:
            memory = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2)  # Without what the driver reserves.
        except nvml.NVMLError:
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        memory_mib = memory.used // MIB
    return Utilization(gpus=busy, gpu_memory_mib=memory_mib)
