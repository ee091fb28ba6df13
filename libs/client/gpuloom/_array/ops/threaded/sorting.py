"""`sort` and `argsort`. Each lane is sorted by NumPy's own routine, so ties come in its order."""

import math
from typing import Any

from gpuloom._array.graph.handle import is_array
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.ops.threaded import passes
from gpuloom._array.ops.threaded.passes import Array, Block, computed, on_threads
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.workers import allowed_cores

_SORT_US, _ARGSORT_US = 10e-3, 25e-3
#: Neighbouring lanes share their cache lines.
_LEAST_LANES = 16
_KINDS = (None, "quicksort", "stable", "mergesort", "heapsort")


def lanes(shape: tuple[int, ...], axis: int) -> list[Block]:
    """Cut an array so that each thread gets some lanes, even if they are few."""
    count = math.prod(shape) // shape[axis]
    return passes.lanes(
        shape, axis, 1 if axis == len(shape) - 1 else min(_LEAST_LANES, count // allowed_cores())
    )


def has_negative_zero(values: Array) -> bool:
    """Return True if two equal elements may have different bits, so that their order can be seen."""
    if values.dtype.kind != "f":
        return False
    as_integers = values.view(f"i{values.itemsize}")
    return bool(as_integers.min() == np.iinfo(as_integers.dtype).min)


def _source(name: str, a: Any, axis: Any, kind: Any, stable: Any) -> tuple[Array, int]:
    has_options = (kind is None or type(kind) is str) and (stable is None or type(stable) is bool)
    if not (has_options and is_array(a)) or kind not in _KINDS or (kind is not None and stable is not None):
        raise Unfusable
    axis = passes.one_axis(axis, passes.numbers(a).ndim)
    [source] = computed(name, a)
    if not source.size:
        raise Unfusable
    return source, axis


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    source, axis = _source("sort", a, axis, kind, stable)
    if not passes.has_c_order(source):
        raise Unfusable
    if source.ndim == 1:
        if kind is not None or stable:  # a stable sort is quick on runs that are in order
            raise Unfusable
        return _sort_vector(source)
    out = passes.new_array(source.shape, source.dtype)

    with passes.replacing(out.size * _SORT_US):
        on_threads(lambda block: np.copyto(out[block], source[block]), passes.blocks(out.shape))
        on_threads(lambda block: out[block].sort(axis, kind, stable=stable), lanes(source.shape, axis))
    return passes.finished(out)


def _sort_vector(source: Array) -> Any:
    """Split the elements about their median until each thread has a part, and sort the parts."""
    is_long = len(source) >= 4 * passes.BLOCK_ELEMENTS and source.itemsize >= 4
    if not is_long or allowed_cores() == 1 or has_negative_zero(source) or _seems_ordered(source):
        raise Unfusable
    out = passes.new_array(source.shape, source.dtype)

    def halves(part: Array) -> tuple[Array, Array]:
        part.partition(middle := len(part) // 2)
        return part[:middle], part[middle:]

    with passes.replacing(len(out) * _SORT_US):
        on_threads(lambda block: np.copyto(out[block], source[block]), passes.blocks(out.shape))
        parts = [out]
        while len(parts) < allowed_cores() and len(parts[0]) > passes.BLOCK_ELEMENTS:
            parts = [half for pair in on_threads(halves, parts) for half in pair]
        on_threads(np.ndarray.sort, parts)
    return passes.finished(out)


def _seems_ordered(source: Array) -> bool:
    """Return True if the elements seem to be in order or all equal, which NumPy's sort can exploit."""
    sample = source[:: max(len(source) // 64, 1)]
    return bool((sample[:-1] <= sample[1:]).all() or (sample[:-1] >= sample[1:]).all())


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    source, axis = _source("argsort", a, axis, kind, stable)
    if source.size == source.shape[axis]:
        raise Unfusable
    out = passes.new_array(source.shape, np.dtype(np.intp))

    def sort_block(block: Block) -> None:
        out[block] = source[block].argsort(axis, kind, stable=stable)

    parts = lanes(source.shape, axis)
    if len(parts) < 8 and out.nbytes > 16 * 8 * passes.BLOCK_ELEMENTS:  # a block's result is a second copy
        raise Unfusable
    with passes.replacing(out.size * _ARGSORT_US):
        on_threads(sort_block, parts)
    return passes.finished(out)
