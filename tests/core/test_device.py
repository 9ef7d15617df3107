"""The peak rates that a card is given."""

import runpy
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from cuda.bindings import driver as cu
from helpers import ROOT

from autotune.core.device import H100, H200, KNOWN_DEVICES, with_peaks

UNRATED = replace(H100, peak_tflops={}, peak_gb_per_s=None, launch_us=0.0)


def test_hopper_cards_scale_the_h100s_rates():
    assert with_peaks(UNRATED, 2_619_000, 5120) == H100
    assert (H200.peak_gb_per_s, H200.peak_tflops) == (4337, H100.peak_tflops)
    half = with_peaks(replace(UNRATED, sm_count=66), 2_619_000, 2560)
    assert (half.peak_gb_per_s, half.peak_tflops["bfloat16"]) == (1510, 405)


@pytest.mark.parametrize("other", [{"arch": "sm_89"}, {"name": f"{H100.name} MIG 3g.40gb"}])
def test_arithmetic_has_no_floor_where_its_rate_is_unknown(other):
    device = with_peaks(replace(UNRATED, **other), 2_619_000, 5120)
    assert device.floor_us("bfloat16", 10**9, 10**9) is None
    assert 10**6 / 3352 < device.floor_us("bfloat16", 0, 10**9) <= H100.floor_us("int8", 0, 10**9)


@pytest.mark.parametrize(
    ("answers", "gb_per_s"),
    [({}, 4337), ({"INTEGRATED": 1}, None), ({"MEMORY_CLOCK_RATE": 0}, None)],
)
def test_the_rates_come_from_the_drivers_attributes(monkeypatch, answers, gb_per_s):
    attributes = {
        **{"COMPUTE_CAPABILITY_MAJOR": 9, "MULTIPROCESSOR_COUNT": 132},
        **{"MEMORY_CLOCK_RATE": 3_201_000, "GLOBAL_MEMORY_BUS_WIDTH": 6016, **answers},
    }
    ok = cu.CUresult.CUDA_SUCCESS
    driver = SimpleNamespace(
        CUdevice_attribute=cu.CUdevice_attribute,
        cuDeviceGet=lambda ordinal: (ok, ordinal),
        cuDeviceGetName=lambda length, card: (ok, b"Some Hopper\0"),
        cuDeviceTotalMem=lambda card: (ok, 2**30),
        cuDeviceGetAttribute=lambda which, card: (
            ok,
            attributes.get(which.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0),
        ),
    )
    # Importing that module would load the driver.
    monkeypatch.setitem(sys.modules, "autotune.device.gpu.hot_calls", SimpleNamespace())
    path = ROOT / "autotune/device/gpu/contexts.py"
    describe = runpy.run_path(str(path))["describe"]
    describe.__globals__["cu"] = driver
    assert describe(0).peak_gb_per_s == gb_per_s


@pytest.mark.gpu
def test_a_known_card_is_as_assumed(runner):
    if (known := KNOWN_DEVICES.get(runner.device.name)) is None:
        pytest.skip("this card is not a known one")
    assert replace(runner.device, memory_bytes=known.memory_bytes) == known
