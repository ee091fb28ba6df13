"""A declared GPU, from the name that a node list gives its model."""

import re
from dataclasses import replace
from functools import cache

from gpuloom_perf.gpus import gpu_spec
from gpuloom_placement.cluster import Device

#: Nominal specifications, and GiB of memory where the name alone settles it. G2 and G3 are undisclosed
#: models of the Alibaba trace, taken for an A10 and an A100 as Lettich et al. do.
_T4 = gpu_spec("T4", (7, 5), 40, 1590, 320, 70)
_A10 = gpu_spec("A10", (8, 6), 72, 1695, 600, 150)
_A100 = gpu_spec("A100", (8, 0), 108, 1410, 1555, 400)
_KNOWN = {
    "T4": (_T4, 16),
    "L4": (gpu_spec("L4", (8, 9), 58, 2040, 300, 72), 24),
    "P100": (gpu_spec("P100", (6, 0), 56, 1329, 732, 250), 16),
    "V100": (gpu_spec("V100", (7, 0), 80, 1530, 900, 300), 0),
    "A10": (_A10, 24),
    "A100": (_A100, 0),
    "H100": (gpu_spec("H100", (9, 0), 132, 1980, 3350, 700), 0),
    "G2": (_A10, 0),
    "G3": (_A100, 0),
}
#: Any other model gets a mid-range card's rates, and no power rating or memory size.
_OTHER = (replace(_A10, tdp_w=0.0), 0)
_FAMILY = re.compile(r"(?<![A-Z0-9])[A-Z]\d+")
_SIZE_IN_NAME = re.compile(r"(?<![A-Z0-9])(\d+) ?GI?B|(?<=\d)M(\d+)$")


@cache
def declared_gpus(model: str, count: int, memory_mib: int = 0) -> tuple[Device, ...]:
    """Without `memory_mib`, the size comes from the name: `T4`, `V100M32`, `A100-SXM4-80GB`."""
    families = [family for family in _FAMILY.findall(model.upper()) if family in _KNOWN]
    spec, memory_gib = _KNOWN[families[0]] if families else _OTHER
    if size := _SIZE_IN_NAME.search(model.upper()):
        memory_gib = int(size[1] or size[2])
    spec = replace(spec, model=model)
    return tuple(Device(spec, index, memory_mib or memory_gib * 1024) for index in range(count))
