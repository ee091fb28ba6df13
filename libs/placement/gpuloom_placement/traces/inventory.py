"""A cluster as its node list describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuloom_placement.core.cluster import Node

MAX_NODES = 1_000_000
#: One row can stand for a million nodes, each of which gets its own copy of the name.
MAX_NAME_CHARS = 256
NAME_TOO_LONG = f"a node's name may have {MAX_NAME_CHARS} characters"


@dataclass(frozen=True)
class Inventory:
    nodes: Sequence[Node] = ()
    #: How many of Slurm's `shard` or `mps` make one GPU, by that name and the GPU's model.
    parts_per_gpu: Mapping[tuple[str, str], float] = field(default_factory=dict)

    @property
    def gpus_per_node(self) -> int:
        """The GPUs of the largest node, and at least one."""
        return max((len(node.gpus) for node in self.nodes), default=0) or 1
