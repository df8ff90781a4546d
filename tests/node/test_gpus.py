"""NVML is stood in for at its Python boundary."""

import asyncio
from types import SimpleNamespace

import pynvml
import pytest

from mohair.node import gpus
from mohair.node.gpus import Gpu, GpuPool

A100, T4 = "NVIDIA A100-SXM4-80GB", "Tesla T4"
LOST, DENIED, SPLIT = pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_NO_PERMISSION, "split"


def stand_in(*cards, buses=range(8)):
    """Returns NVML's functions for cards, each of which is a model, an error, or split into two MIG devices."""

    def fail(code):
        raise pynvml.NVMLError(code)

    def mig_mode(index):
        return fail(pynvml.NVML_ERROR_NOT_SUPPORTED) if cards[index] == T4 else [int(cards[index] == SPLIT), 0]

    return {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: fail(cards[index]) if isinstance(cards[index], int) else index,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc" if isinstance(handle, int) else f"MIG-{handle}",
        "nvmlDeviceGetName": lambda handle: cards[handle] if isinstance(handle, int) else f"{A100} MIG 3g.40gb",
        "nvmlDeviceGetPciInfo": lambda index: SimpleNamespace(domain=0, bus=buses[index], device=0),
        "nvmlDeviceGetMigMode": mig_mode,
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid.removeprefix("MIG-"),
        "nvmlDeviceGetUtilizationRates": lambda handle: (
            SimpleNamespace(gpu=25 * (handle + 1)) if isinstance(handle, int) else fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
        "nvmlDeviceGetMemoryInfo": lambda handle, version=None: SimpleNamespace(used=(1024 if version else 1500) << 20),
        "nvmlDeviceGetMaxMigDeviceCount": lambda index: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda index, slot: (
            f"{index}-{slot}" if slot in (0, 2) else fail(pynvml.NVML_ERROR_NOT_FOUND)
        ),
    }


@pytest.fixture
def find(monkeypatch):
    def find(cards, visible=None, allowed=None, count=0, **options):
        for name, function in stand_in(*cards, **options).items():
            monkeypatch.setattr(pynvml, name, function)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        found = gpus.find(allowed, count, warnings := [])
        return [gpu.name for gpu in found], gpus.model_of(found), " ".join(warnings)

    return find


@pytest.mark.parametrize(
    ("cards", "options", "names", "model"),
    [
        ([A100] * 3, {}, [0, 1, 2], A100),
        ([T4] * 3, {"visible": "2, 0"}, [0, 2], T4),
        ([T4] * 3, {"visible": "GPU-1a"}, [1], T4),
        ([T4] * 3, {"visible": ""}, [], ""),
        ([T4] * 3, {"allowed": (1,)}, [1], T4),
        ([T4] * 3, {"visible": "0", "count": 2}, [0, 3], ""),
        ([], {"allowed": (4, 6), "count": 3}, [4, 6, 7], ""),
        ([T4, LOST, T4], {}, ["GPU-0abc", "GPU-2abc"], T4),
        ([T4, LOST, T4], {"allowed": (1, 2)}, ["GPU-2abc"], T4),
        ([DENIED, T4, T4], {"visible": "0"}, ["GPU-1abc"], T4),
        ([T4, T4], {"buses": (9, 3)}, ["GPU-0abc", "GPU-1abc"], T4),
        ([T4, A100], {}, ["GPU-0abc", "GPU-1abc"], ""),
        ([T4, A100], {"visible": "1"}, ["GPU-1abc"], A100),
        ([SPLIT, A100], {}, ["MIG-0-0", "MIG-0-2", "GPU-1abc"], ""),
        ([SPLIT, A100], {"visible": "MIG-0-2"}, ["MIG-0-2"], f"{A100} MIG 3g.40gb"),
    ],
)
def test_a_gpu_is_named_by_its_number_only_where_cuda_has_the_same(find, cards, options, names, model):
    assert find(cards, **options)[:2] == (names, model)


@pytest.mark.parametrize(
    ("cards", "visible", "warning"),
    [
        ([SPLIT], "MIG-7", "MIG-7 in CUDA_VISIBLE_DEVICES will not be used, since NVML has no device"),
        ([SPLIT], "MIG-0", "MIG-0 in CUDA_VISIBLE_DEVICES will not be used, since NVML has several devices"),
        ([], "MIG-7", "MIG-7 in CUDA_VISIBLE_DEVICES will not be used"),
        ([LOST], None, "GPU 0 will not be used, since NVML says"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused_by_name(find, cards, visible, warning):
    names, _, warnings = find(cards, visible)
    assert not names
    assert warning in warnings


@pytest.mark.parametrize(("code", "warns"), [("LIBRARY_NOT_FOUND", False), ("DRIVER_NOT_LOADED", True)])
def test_without_a_driver_there_are_none(monkeypatch, code, warns):
    def fail():
        raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{code}"))

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert (gpus.find(None, 0, warnings := []), bool(warnings)) == ([], warns)


def test_no_device_goes_to_two_nodes_or_two_containers():
    devices = [Gpu(index, f"GPU-{index}", by_uuid=True) for index in (0, 1, 3)]
    assert gpus.divide(devices, 2) == [devices[:2], devices[2:]]
    pool, taken = GpuPool(devices), []
    pool.mark_taken([0])  # As an earlier agent named it.
    asyncio.run(pool.take(2, taken))
    assert taken == ["GPU-1", "GPU-3"]


@pytest.mark.slow
def test_a_node_reports_its_model_and_hands_over_uuids(own_node, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    prelude = f"import sys, pynvml; sys.path.append({__file__.rsplit('/', 3)[0]!r})\n"
    prelude += "from tests.node.test_gpus import *; vars(pynvml).update(stand_in(LOST, A100))"
    node = own_node(prelude=prelude)
    registration = node.manager.registrations[0]
    assert registration.traits.gpu_model == A100
    assert node.application().run('[ "$CUDA_VISIBLE_DEVICES" = GPU-1abc ]', registration.capacity).exit_status == 0


def test_gpus_that_are_only_counted_have_the_model_of_the_setting(node):
    assert node.manager.registrations[0].traits.gpu_model == "Counted"
