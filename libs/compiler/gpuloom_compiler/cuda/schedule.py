"""Chooses how a kernel's iterations are dealt to threads, and cuts a launch into chunks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gpuloom_compiler.lowering.kernel import Kernel
from gpuloom_compiler.runtime.geometry import Geometry

BLOCK = 256
WARP = 32
_WIDEST_LOAD_BYTES = 16
_MAX_ITEMS = 8
#: A thread that loads single elements takes several iterations, so that enough loads are in flight.
_SPREAD_ITEMS, _MAX_SPREAD_STREAMS = 4, 32
#: Positions below this fit in 32 bits, even after a step past a loop's end.
_NARROW_LIMIT = 2**31 - WARP
#: Enough threads to fill any current GPU. Float sums depend on these sizes, so none varies by card.
_ENOUGH_THREADS = 1 << 18
#: A kernel with folds or filters has about this many chunks, unless they would then be too long.
_CHUNKS = 4096
_MAX_CHUNK_ITERATIONS = 1 << 22
_MIN_SLICE = 32


@dataclass(frozen=True)
class Schedule:
    #: For each loop, its number of axes.
    ranks: tuple[int, ...]
    #: The threads that share an outer iteration: one, or a warp whose lanes split the innermost loops.
    group: int
    #: The outer iterations that a thread takes. They are consecutive, unless `is_spread`.
    items: int
    #: The streams whose items are loaded or stored with one instruction.
    wide: frozenset[int]
    #: Whether a thread's items are a block apart, so that a warp's loads of single elements coalesce.
    is_spread: bool = False
    #: Whether indices and positions fit in 32 bits, whose arithmetic takes a third of the instructions.
    is_narrow: bool = False
    #: For each table, whether blocks fill it in shared memory first.
    shared: tuple[bool, ...] = ()

    @property
    def tile(self) -> int:
        """The outer iterations that a block takes at a time."""
        return BLOCK // self.group * self.items


def choose(kernel: Kernel, geometry: Geometry, starts: Sequence[int]) -> Schedule:
    """Choose the schedule of a launch. `starts` has the address of each stream's first element."""
    ranks = tuple(map(len, geometry.axes))
    if ranks != (1,):
        return _strided(kernel, geometry)
    strides = geometry.axes[0][0].strides
    sizes = {
        at: stream.elem.bits // 8
        for at, stream in enumerate(kernel.streams)
        if stream.elem is not None and (strides[at] or at >= kernel.reads)
    }
    kept = [sink.builder.elem.bits // 8 for sink in kernel.root.sinks if sink.guard is not None]
    items = min(_WIDEST_LOAD_BYTES // max([*sizes.values(), *kept], default=8), _MAX_ITEMS)
    if all(strides[at] == 1 and starts[at] % (items * size) == 0 for at, size in sizes.items()):
        return Schedule(ranks, 1, items, frozenset(sizes))
    return _strided(kernel, geometry)


@lru_cache(maxsize=1024)
def _strided(kernel: Kernel, geometry: Geometry) -> Schedule:
    """Choose the schedule of a launch that loads one element at a time."""
    ranks = tuple(map(len, geometry.axes))
    span = sum(extent * max([1, *map(abs, strides)]) for loop in geometry.axes for extent, strides in loop)
    # A filter needs its iterations in the order of its threads.
    is_plain = len(ranks) == 1 and not kernel.tables and all(s.guard is None for s in kernel.root.sinks)
    items = max(min(_SPREAD_ITEMS, _MAX_SPREAD_STREAMS // max(len(kernel.streams), 1)), 1) if is_plain else 1
    items = 1 << (items.bit_length() - 1)  # a thread's items are one pack, aligned to its size
    is_narrow = max(span, geometry.size) < _NARROW_LIMIT
    return Schedule(ranks, _group(kernel, geometry), items, frozenset(), items > 1, is_narrow)


def _group(kernel: Kernel, geometry: Geometry) -> int:
    """Choose the threads for each outer iteration, so that reads coalesce and the GPU is filled."""
    innermost = [geometry.axes[loop.number][-1] for loop in kernel.loops[1:] if not loop.inner]
    if not innermost or min(axis.extent for axis in innermost) < WARP // 2:
        return 1
    hot = [at for at, s in enumerate(kernel.streams) if s.elem and not kernel.loops[s.loops[-1]].inner]
    across = sum(abs(geometry.axes[0][-1].strides[at]) > 1 for at in hot)
    along = sum(abs(axis.strides[at]) > 1 for axis in innermost for at in hot)
    return WARP if along < across or (along == across and geometry.size < _ENOUGH_THREADS // WARP) else 1


def slice_rows(kernel: Kernel, geometry: Geometry) -> int:
    group = _group(kernel, geometry)
    slices = _ENOUGH_THREADS // (geometry.size * group)
    first, *others = (axis.extent for axis in geometry.axes[1])
    return max(first // slices, _MIN_SLICE * group // max(math.prod(others), 1), 1) if slices else 0


def chunk_size(kernel: Kernel, schedule: Schedule, geometry: Geometry) -> int:
    """Choose the outer iterations in a chunk: a run that one block takes, with one partial result."""
    if not kernel.tables and all(sink.is_dense for sink in kernel.root.sinks):
        return schedule.tile
    wanted = min(geometry.size // _CHUNKS, _MAX_CHUNK_ITERATIONS // geometry.weight)
    return max(-(-wanted // schedule.tile), 1) * schedule.tile
