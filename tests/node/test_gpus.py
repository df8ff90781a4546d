"""NVML is stood in for at its Python boundary."""

import pynvml
import pytest

from mohair.node import gpus


@pytest.fixture
def four_gpus(monkeypatch):
    def handle(index):
        if index == 2:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 4)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda index: f"GPU-{index}abc-def")


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize(("visible", "found"), [(None, [0, 1, 3]), ("3, 0", [0, 3]), ("GPU-1abc", [1]), ("", [])])
def test_discovery_skips_a_lost_device_and_those_that_are_hidden(monkeypatch, visible, found):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.discover() == found


@pytest.mark.parametrize(("code", "warns"), [("LIBRARY_NOT_FOUND", False), ("DRIVER_NOT_LOADED", True)])
def test_without_a_driver_there_are_none(monkeypatch, caplog, code, warns):
    def fail():
        raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{code}"))

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert (gpus.discover(), bool(caplog.records)) == ([], warns)


def test_no_device_goes_to_two_nodes():
    assert gpus.divide([0, 1, 3], per_node=0, node_count=2) == [[0, 1], [3]]
    assert gpus.divide([], per_node=2, node_count=2) == [[0, 1], [2, 3]]
    assert gpus.divide([4, 5, 6], per_node=1, node_count=2) == [[4], [5]]
