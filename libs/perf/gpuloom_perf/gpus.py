"""A device specification for an NVIDIA GPU, from the properties that CUDA gives. The rates are nominal."""

from gpuloom_perf.devices import DeviceSpec

#: Single- and double-precision multiply-adds that one multiprocessor finishes in a cycle, by compute
#: capability. Any other is taken for a recent graphics card, which is what the rest of them are.
_LANES = {
    (6, 0): (64, 32),
    (6, 1): (128, 4),
    (7, 0): (64, 32),
    (7, 5): (64, 2),
    (8, 0): (64, 32),
    (9, 0): (128, 64),
    (10, 0): (128, 64),
}
_OTHER_LANES = (128, 2)


def gpu_spec(
    model: str,
    capability: tuple[int, int],
    sm_count: int,
    clock_mhz: float,
    memory_gbps: float,
    power_limit_w: float = 0.0,
) -> DeviceSpec:
    fp32_lanes, fp64_lanes = _LANES.get(capability, _OTHER_LANES)
    gflops_per_lane = 2 * sm_count * clock_mhz / 1000
    return DeviceSpec(
        model=" ".join(model.split()),
        kind="gpu",
        compute_units=sm_count,
        clock_mhz=clock_mhz,
        fp32_gflops=fp32_lanes * gflops_per_lane,
        fp64_gflops=fp64_lanes * gflops_per_lane,
        memory_gbps=memory_gbps,
        tdp_w=power_limit_w,
    )
