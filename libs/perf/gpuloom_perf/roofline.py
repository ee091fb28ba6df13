"""A kernel's time from a device's peak rates alone: launch cost plus the slowest resource."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.features import KernelFeatures


@dataclass(frozen=True, slots=True)
class _Assumptions:
    """Round figures for what a specification does not list."""

    launch_us: float
    flops_per_special: float
    """Peak flops that one special-function operation displaces."""
    shared_bytes_per_cycle: float
    """For each compute unit. On a CPU the first-level cache plays this part."""


_ASSUMED = {
    "cpu": _Assumptions(launch_us=20.0, flops_per_special=32.0, shared_bytes_per_cycle=64.0),
    "gpu": _Assumptions(launch_us=5.0, flops_per_special=8.0, shared_bytes_per_cycle=128.0),
}


class Terms(NamedTuple):
    """Microseconds that each resource would need if it were the only limit."""

    memory: float
    floating_point: float
    issue: float
    special: float
    shared: float


def roofline_terms(kernel: KernelFeatures, device: DeviceSpec) -> Terms:
    assumed = _ASSUMED[device.kind]
    # Compute units without a block of their own stand idle.
    busy = min(1.0, max(kernel.blocks, 1.0) / device.compute_units)
    fp32_per_us = device.fp32_gflops * 1e3 * busy
    fp64_per_us = device.fp64_gflops * 1e3 * busy
    # A CPU works at the width of the kernel's own precision; a GPU has separate units for double precision.
    in_fp64 = device.kind == "cpu" and kernel.flop64 > kernel.flop32
    cycles_per_us = device.compute_units * device.clock_mhz * busy
    return Terms(
        memory=(kernel.global_read_bytes + kernel.global_write_bytes) / (device.memory_gbps * 1e3 * busy),
        floating_point=kernel.flop32 / fp32_per_us + kernel.flop64 / fp64_per_us,
        # The peak counts a fused multiply-add, which is one instruction, as two flops.
        issue=2 * kernel.total_inst / (fp64_per_us if in_fp64 else fp32_per_us),
        special=kernel.special_ops * assumed.flops_per_special / (fp64_per_us if in_fp64 else fp32_per_us),
        shared=kernel.shared_traffic_bytes / (cycles_per_us * assumed.shared_bytes_per_cycle),
    )


def roofline_us(kernel: KernelFeatures, device: DeviceSpec) -> float:
    return _ASSUMED[device.kind].launch_us + max(roofline_terms(kernel, device))
