"""Chooses how a kernel is vectorised. A kernel is compiled once for each schedule that it is run with."""

import math
from enum import Enum

from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Merger
from gpuloom_compiler.lowering.kernel import Kernel, Loop
from gpuloom_compiler.record import Record
from gpuloom_compiler.runtime.geometry import Geometry

MAX_LANES = 64
#: Rows shorter than this would leave most lanes of a wide vector idle.
_SHORT_ROW = 48
_FEW_OUTPUTS = 64
#: Rows up to this length are transposed. Longer ones fill vectors well enough by themselves.
MAX_TRANSPOSED_ROW = 64
_TRANSPOSING_COST, _MAX_TILE = 0.2, 16
_SLICE_ITERATIONS = 1 << 14
_MIN_SLICE = 32
_TILE_BYTES = 256 << 10
_PER_LANE_OPS = (Op.FLOORDIV, Op.MOD, Op.FMOD)


class Access(Enum):
    """How a stream moves from one lane to the next."""

    PREVIOUS = -1
    SAME = 0
    NEXT = 1
    STRIDED = 2


class Schedule(Record):
    #: For each loop, its number of axes and the lanes of its values.
    ranks: tuple[int, ...]
    lanes: tuple[int, ...]
    #: The loops whose last axis is spread over the lanes: the outer one, or all the innermost ones.
    vectorised: frozenset[int]
    #: How each stream moves from lane to lane.
    access: tuple[Access, ...]
    #: For each table, the copies of it that a chunk fills, or zero if it is partitioned.
    copies: tuple[int, ...] = ()
    #: The streams that are transposed before their inner loop, each with its tile's height and width.
    tiles: tuple[tuple[int, int, int], ...] = ()


def _vectorised(kernel: Kernel, geometry: Geometry) -> frozenset[int]:
    innermost = [loop for loop in kernel.loops if not loop.inner]
    chosen = min([kernel.root], innermost, key=lambda loops: _cost(kernel, geometry, loops))
    return frozenset(loop.number for loop in chosen)


def _short_rows(kernel: Kernel, geometry: Geometry) -> dict[int, int]:
    """Return the streams from which each outer iteration reads a short row, with that row's length."""
    found = {}
    for at, stream in enumerate(kernel.streams):
        if stream.elem is not None and len(stream.loops) == 2 and not kernel.loops[stream.loops[1]].inner:
            (extent, strides), *more = geometry.axes[stream.loops[1]]
            is_row = not more and strides[at] == 1 and geometry.axes[0][-1].strides[at] > 1
            if is_row and 1 < extent <= MAX_TRANSPOSED_ROW and geometry.axes[0][-1].extent >= _FEW_OUTPUTS:
                found[at] = extent
    return found


def slice_rows(kernel: Kernel, geometry: Geometry) -> int:
    """Return how many rows of the inner loop one slice should take, or zero if it should not be sliced.

    Slices keep a walk down columns within a few pages, and make a loop with few outputs parallel. They also
    tile a loop that reads the same large vectors for every output, as all-pairs work does: one slice of those
    vectors stays in the cache while all the outputs take their turn.
    """
    if tile := _tile_rows(kernel, geometry):
        return tile
    if geometry.size >= _FEW_OUTPUTS and (
        0 not in _vectorised(kernel, geometry) or _short_rows(kernel, geometry)
    ):
        return 0
    row = math.prod(axis.extent for axis in geometry.axes[1][1:])
    across = geometry.size if 0 in _vectorised(kernel, geometry) else 1
    return max(_SLICE_ITERATIONS // max(across * row, 1), _MIN_SLICE // max(row, 1), 1)


def _tile_rows(kernel: Kernel, geometry: Geometry) -> int:
    first, *others = geometry.axes[1]
    inner = [(at, s.elem.bits // 8) for at, s in enumerate(kernel.streams) if s.elem and len(s.loops) > 1]
    reread = sum(size for at, size in inner if first.strides[at] and not geometry.axes[0][-1].strides[at])
    row_bytes = reread * math.prod(axis.extent for axis in others)
    if geometry.size < _FEW_OUTPUTS or row_bytes * first.extent < 4 * _TILE_BYTES:
        return 0
    return max(_TILE_BYTES // row_bytes, 1)


def choose(kernel: Kernel, geometry: Geometry, vector_bytes: int) -> Schedule:
    vectorised = _vectorised(kernel, geometry)
    rows = [geometry.axes[number] for number in vectorised]
    has_rows = bool(kernel.root.inner) or len(rows[0]) > 1
    short = has_rows and min(axes[-1].extent for axes in rows) < _SHORT_ROW
    width = _width(kernel, vector_bytes, short)
    access = []
    for at, stream in enumerate(kernel.streams):
        along = [number for number in stream.loops if number in vectorised]
        stride = geometry.axes[along[0]][-1].strides[at] if along else 0
        if stride < 1 and at >= kernel.reads:
            stride = 2  # stores only go forwards or scatter
        access.append(Access(stride) if stride in (-1, 0, 1) else Access.STRIDED)
    lanes = tuple(width if 0 in vectorised or loop.number in vectorised else 1 for loop in kernel.loops)
    tiles = []
    for at, extent in _short_rows(kernel, geometry).items() if 0 in vectorised else ():
        elem = kernel.streams[at].elem
        assert elem is not None
        height = min(width, vector_bytes // elem.dtype.itemsize, _MAX_TILE)
        tiles.append((at, height, min(1 << (extent - 1).bit_length(), height)))
        access[at] = Access.NEXT
    return Schedule(tuple(map(len, geometry.axes)), lanes, vectorised, tuple(access), tiles=tuple(tiles))


def _cost(kernel: Kernel, geometry: Geometry, loops: list[Loop]) -> float:
    """Estimate the cycles for each innermost iteration, if these loops are the vectorised ones."""
    hot = [at for at, stream in enumerate(kernel.streams) if not kernel.loops[stream.loops[-1]].inner]
    cost, short = 0.0, _short_rows(kernel, geometry)
    for loop in loops:
        extent, strides = geometry.axes[loop.number][-1]
        cost += sum(_TRANSPOSING_COST if at in short else 1.0 for at in hot if strides[at] not in (0, 1))
        cost += 2 / min(max(extent, 1), 8)
        if loop.number:  # the lanes are folded together after every run of the loop
            cost += 16 / max(math.prod(axis.extent for axis in geometry.axes[loop.number]), 1)
    return cost / len(loops)


def _width(kernel: Kernel, vector_bytes: int, short: bool) -> int:
    """Choose the lanes. Several registers at once hide the latency of polynomials, searches and sums."""
    steps = [step for loop in kernel.loops for step in loop.steps]
    sinks = [sink for loop in kernel.loops for sink in loop.sinks]
    if short or len(steps) > 400 or any(step.op in _PER_LANE_OPS for step in steps):
        unroll = 1
    elif any(loop.transcendentals for loop in kernel.loops) or any(step.op is Op.FIND for step in steps):
        unroll = 4
    elif (
        kernel.tables
        or sum(stream.elem is not None for stream in kernel.streams) > 8
        or sum(isinstance(sink.builder, Merger) for sink in sinks) > 3
    ):
        unroll = 1
    else:
        unroll = 2
    widest = max((step.type.dtype.itemsize for step in steps), default=8)
    return min(unroll * vector_bytes // widest, MAX_LANES)
