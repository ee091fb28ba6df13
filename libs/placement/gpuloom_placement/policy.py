"""Chooses where work goes: filter by fit, rank by predicted time, and break ties by the tightest fit."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from gpuloom_perf.devices import DeviceSpec
from gpuloom_placement.cluster import Demand, Device, NodeState, Placement

PredictedTime = Callable[[DeviceSpec], float]
"""Microseconds that the work would take on a device model."""

# Assumed rates for moving resident arrays: a gRPC stream between nodes, and PCIe within one.
_STREAM_BYTES_PER_US = 1e3
_PCIE_BYTES_PER_US = 1e4
# A move has fixed costs too, and a near tie should not cause one.
_MOVE_SETUP_US = 1e3


@dataclass(frozen=True, slots=True)
class Residence:
    """Where a lease's arrays are now."""

    placement: Placement
    device: Device
    bytes: int


def place_job(
    nodes: Collection[NodeState], demand: Demand, replicas: int, time_us: PredictedTime
) -> tuple[Placement, ...] | None:
    """Room for every replica, or None if there is not. The nodes are left as they were."""

    def rank(state: NodeState, devices: tuple[Device, ...]) -> tuple[float, ...]:
        if devices:
            leftover = sum(map(state.free_gpu_milli, devices))
            return time_us(devices[0].spec), leftover, sum(map(state.free_gpu_milli, state.node.gpus))
        # Work without a GPU goes where the cores that it takes strand the fewest.
        cpu_us = time_us(state.node.cpu.spec) if state.node.cpu else 0.0
        return sum(map(state.free_gpu_milli, state.node.gpus)), cpu_us, state.free_cpu_milli

    def best_on(state: NodeState) -> tuple[Device, ...] | None:
        return min(_job_options(state, demand), key=lambda devices: rank(state, devices), default=None)

    ranked = [(rank(s, gpus), s.node.name, s) for s in nodes if (gpus := best_on(s)) is not None]
    taken: list[tuple[NodeState, tuple[int, ...]]] = []
    for _, _, state in sorted(ranked):
        while len(taken) < replicas and (gpus := best_on(state)) is not None:
            taken.append((state, tuple(sorted(gpu.index for gpu in gpus))))
            state.reserve(demand, taken[-1][1])
    for state, indices in taken:
        state.free(demand, indices)
    return tuple(Placement(s.node.name, indices) for s, indices in taken) if len(taken) == replicas else None


def place_lease(
    nodes: Collection[NodeState], demand: Demand, time_us: PredictedTime, held: Residence | None = None
) -> Placement | None:
    """The executor device that finishes soonest, counting a move from `held`. Ties go to the idler node."""
    options: list[tuple[float, int, Placement]] = []
    for state in nodes:
        node = state.node
        at_home = held is not None and node.name == held.placement.node
        if held and at_home and demand.allows_node(node) and demand.allows_device(held.device):
            options.append((time_us(held.device.spec), -1, held.placement))
        if not (node.executor_address and _host_fits(state, demand)):
            continue
        devices = _lease_gpus(state, demand)
        if node.cpu and demand.allows_device(node.cpu):
            devices.append(node.cpu)
        for device in devices:
            placement = Placement(node.name, () if device is node.cpu else (device.index,))
            options.append((time_us(device.spec) + _move_us(held, placement), state.replicas, placement))
    return min(options, key=lambda option: option[:2])[2] if options else None


def why_no_gpu(
    nodes: Collection[NodeState], demand: Demand, time_us: PredictedTime, cpu: DeviceSpec
) -> str | None:
    """If GPUs would beat this CPU but none has room for the lease, why not."""
    faster = [
        (state, gpu)
        for state in nodes
        if demand.gpu_count and state.up and state.node.executor_address and demand.allows_node(state.node)
        for gpu in state.node.gpus
        if demand.allows_device(gpu) and time_us(gpu.spec) < time_us(cpu)
    ]
    if not faster or any(state.fits_gpu(demand, gpu) for state, gpu in faster):
        return None
    if all(demand.gpu_memory_mib > gpu.memory_mib for _, gpu in faster):
        return "too large for any GPU"
    return "the GPUs are full"


def _lease_gpus(state: NodeState, demand: Demand) -> list[Device]:
    """Leases of memory alone grow, and compete for compute, so they try the emptiest GPU first."""
    if demand.gpu_milli or not demand.gpu_count:
        return [gpus[0] for gpus in _gpu_options(state, demand)]
    fitting = [gpu for gpu in state.node.gpus if demand.allows_device(gpu) and state.fits_gpu(demand, gpu)]
    return sorted(fitting, key=lambda gpu: (-state.free_gpu_milli(gpu), -state.free_gpu_memory_mib(gpu)))


def _move_us(held: Residence | None, to: Placement) -> float:
    if held is None:
        return 0.0
    same_node = held.placement.node == to.node
    return _MOVE_SETUP_US + held.bytes / (_PCIE_BYTES_PER_US if same_node else _STREAM_BYTES_PER_US)


def _host_fits(state: NodeState, demand: Demand) -> bool:
    return state.up and demand.allows_node(state.node) and state.fits_host(demand)


def _job_options(state: NodeState, demand: Demand) -> Iterator[tuple[Device, ...]]:
    """Each set of GPUs worth considering for one replica; the empty set if it needs none."""
    if _host_fits(state, demand):
        if demand.gpu_count == 0 and demand.allows_device(state.node.cpu):
            yield ()
        yield from _gpu_options(state, demand)


def _gpu_options(state: NodeState, demand: Demand) -> Iterator[tuple[Device, ...]]:
    """For each model on the node, its fullest GPUs that fit. A replica never mixes models."""
    if demand.gpu_count == 0:
        return
    by_model: dict[str, list[Device]] = {}
    for gpu in state.node.gpus:
        if demand.allows_device(gpu) and state.fits_gpu(demand, gpu):
            by_model.setdefault(gpu.spec.model, []).append(gpu)
    for gpus in by_model.values():
        if len(gpus) >= demand.gpu_count:
            gpus.sort(key=lambda gpu: (state.free_gpu_milli(gpu), state.free_gpu_memory_mib(gpu)))
            yield tuple(gpus[: demand.gpu_count])
