"""Immutable descriptions of nodes, demands and placements. Shares are integers, in thousandths."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuloom_perf.devices.spec import DeviceSpec

WHOLE = 1000
#: The error of a fraction that was typed to four decimal places.
_TYPING_ERROR = 5e-5


@dataclass(frozen=True, slots=True)
class Device:
    spec: DeviceSpec
    index: int = 0
    memory_mib: int = 0
    """Zero means unknown. A GPU of unknown size takes shares, but no request for a number of MiB."""
    uuid: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: tuple[Device, ...] = ()
    """In order of index, from zero."""
    cpu: Device | None = None
    executor_address: str = ""
    """Empty for a node that was only declared in a file, which takes jobs but no leases."""
    host: str = ""
    """The host name of the machine that the node's executor runs on."""
    command_user: str = ""
    """The user whose submitted commands the node's executor runs. Empty if it runs none."""
    runs_as_owner: bool = False
    """Whether the executor runs any user's commands, each under its owner's local account."""


@dataclass(frozen=True, slots=True)
class Demand:
    """What one replica reserves. GPU amounts are for each of its `gpu_count` GPUs."""

    gpu_count: int = 0
    gpu_milli: int = 0
    gpu_memory_mib: int = 0
    """Zero means the same share of memory as `gpu_milli`."""
    cpu_milli: int = 0
    memory_mib: int = 0
    allowed_nodes: frozenset[str] = frozenset()
    allowed_models: frozenset[str] = frozenset()
    allowed_gpus: frozenset[int] = frozenset()
    """The indices of the GPUs that a replica may take on its node. Empty allows all."""
    one_per_node: bool = False
    """Whether each replica needs a node to itself, apart from the job's other replicas."""

    def allows_node(self, node: Node) -> bool:
        return not self.allowed_nodes or node.name in self.allowed_nodes

    def allows_device(self, device: Device | None) -> bool:
        return not self.allowed_models or (device is not None and device.spec.model in self.allowed_models)

    def allows_gpu(self, gpu: Device) -> bool:
        return self.allows_device(gpu) and (not self.allowed_gpus or gpu.index in self.allowed_gpus)

    def memory_mib_on(self, gpu: Device) -> int:
        return self.gpu_memory_mib or self.gpu_milli * gpu.memory_mib // WHOLE


@dataclass(frozen=True, slots=True)
class Placement:
    node: str
    gpus: tuple[int, ...] = ()


def tally(placements: Iterable[Placement]) -> Iterable[tuple[Placement, int]]:
    """Return each distinct placement with its number of replicas. Most jobs have one, which is quick."""
    every = tuple(placements)
    return ((every[0], 1),) if len(every) == 1 else Counter(every).items()


def to_milli(amount: float) -> int:
    """Convert to thousandths, rounding up but ignoring floating-point noise: 0.1 + 0.2 gives 300.

    An n-th is rounded down instead, so that n of them fit in a whole: 1/6 and 0.1667 give 166.
    """
    exact = round(amount * WHOLE, 6)
    if 1 < exact < WHOLE and exact % 1:
        parts = round(1 / amount)
        if WHOLE % parts and amount <= 1 / parts + _TYPING_ERROR:
            return min(math.ceil(exact), WHOLE // parts)
    return max(math.ceil(exact), int(amount > 0))


def demand_for(
    gpu: float,
    gpu_memory_mib: int,
    cpu: float,
    memory_mib: int,
    allowed_nodes: Iterable[str],
    allowed_models: Iterable[str],
) -> Demand:
    """Build a demand from a request's amounts, in which `gpu` is a fraction of one GPU or a whole number."""
    return Demand(
        gpu_count=math.ceil(gpu) or int(gpu_memory_mib > 0),
        gpu_milli=to_milli(min(gpu, 1.0)),
        gpu_memory_mib=gpu_memory_mib,
        cpu_milli=to_milli(cpu),
        memory_mib=memory_mib,
        allowed_nodes=frozenset(allowed_nodes),
        allowed_models=frozenset(allowed_models),
    )


def node_from_dict(description: Mapping[str, Any]) -> Node:
    """Rebuild a node from its `dataclasses.asdict` form, which is how the store keeps it."""

    def device(fields: Mapping[str, Any]) -> Device:
        return Device(DeviceSpec(**fields["spec"]), fields["index"], fields["memory_mib"], fields["uuid"])

    return Node(
        name=description["name"],
        cpu_milli=description["cpu_milli"],
        memory_mib=description["memory_mib"],
        gpus=tuple(map(device, description["gpus"])),
        cpu=description["cpu"] and device(description["cpu"]),
        executor_address=description["executor_address"],
        host=description.get("host", ""),
        command_user=description.get("command_user", ""),
        runs_as_owner=description.get("runs_as_owner", False),
    )
