import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.features import FEATURE_NAMES, KernelFeatures
from gpuloom_perf.forest import INPUT_WIDTH, forest_inputs
from gpuloom_perf.host import cpu_spec
from gpuloom_perf.roofline import roofline_us

GPU = DeviceSpec(
    "g", "gpu", compute_units=10, clock_mhz=1000, fp32_gflops=1000, fp64_gflops=100, memory_gbps=100
)
LAUNCH_US = roofline_us(KernelFeatures(), GPU)


@pytest.mark.parametrize(
    ("counts", "expected_us"),
    [
        ({"global_read_bytes": 6e8, "global_write_bytes": 4e8}, 10_000),
        ({"flop32": 1e9}, 1_000),
        ({"flop64": 1e9}, 10_000),
        ({"total_inst": 1e9}, 2_000),
        ({"special_ops": 1e9}, 8_000),
        ({"shared_traffic_bytes": 1.28e9}, 1_000),
        ({"flop32": 1e9, "global_read_bytes": 2e8}, 2_000),
    ],
)
def test_the_slowest_resource_sets_the_time(counts, expected_us):
    assert roofline_us(KernelFeatures(blocks=100, **counts), GPU) == pytest.approx(LAUNCH_US + expected_us)


def test_too_few_blocks_leave_units_idle():
    assert roofline_us(KernelFeatures(blocks=2, flop32=1e9), GPU) == pytest.approx(LAUNCH_US + 5_000)


@given(st.builds(KernelFeatures, **dict.fromkeys(FEATURE_NAMES, st.floats(0, 1e30))))
def test_every_valid_kernel_has_a_finite_time_and_finite_inputs(kernel):
    kernel.check()
    assert 0 < roofline_us(kernel, GPU) < math.inf
    inputs = forest_inputs([(kernel, GPU), (kernel, cpu_spec())])
    assert inputs.shape == (2, INPUT_WIDTH)
    assert np.isfinite(inputs).all()


@pytest.mark.parametrize("value", [-1.0, math.nan, math.inf])
def test_a_bad_number_is_named(value):
    with pytest.raises(ValueError, match="flop64 is"):
        KernelFeatures(flop64=value).check()
    with pytest.raises(ValueError, match="memory_gbps is"):
        replace(GPU, memory_gbps=value).check()


def test_the_host_cpu_is_valid_and_scales_with_its_cores():
    one, four = cpu_spec(1), cpu_spec(4)
    one.check()
    assert (four.kind, four.model, four.fp64_gflops) == ("cpu", one.model, 4 * one.fp64_gflops)
