"""Running sums and their kin, along any axis. Each lane is folded in NumPy's order, and so has its bits."""

import itertools
import math
from typing import Any

from gpuloom._array.graph.buffers.reuse import is_dropped
from gpuloom._array.graph.handle import Handle, capture, dtype_of, is_array, release
from gpuloom._array.graph.layout import dense
from gpuloom._array.graph.limits import MIN_REUSED_BYTES, Unfusable
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.recording import conversion, map_
from gpuloom._array.graph.values import Value, View, behind
from gpuloom._array.ops import elementwise
from gpuloom._array.ops.threaded import passes
from gpuloom._array.ops.threaded.passes import Array, Block, computed, on_threads
from gpuloom_compiler import unpatched as np

_ELEMENT_US = 4e-3
#: Between two zeros or two NaNs, the vector loops of these may choose otherwise than their scalar ones.
_CHOOSING = (np.minimum, np.maximum, np.fmin, np.fmax)
_UFUNCS = (
    *_CHOOSING, np.add, np.subtract, np.multiply, np.logaddexp, np.logical_and, np.logical_or, np.logical_xor,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor,
)  # fmt: skip
#: NumPy lets go of the GIL only in a call with over 500 lanes, or with a single long one.
_MANY_LANES, _LONG_LANE = 1024, 2048
#: With this many neighbouring lanes, it pays to advance them together by one call for each step.
_WIDE, _MOST_TOGETHER = 192, 1 << 14


def cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """`cumsum` or `cumprod`. Without an axis there is one lane, which NumPy scans as fast as can be."""
    return accumulate(ufunc, a, axis, dtype)


def cumulative_without_nans(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if not is_array(a) or passes.numbers(a).ndim < 2 or axis is None or not passes.has_c_order(a):
        raise Unfusable
    if dtype_of(a).kind == "f":
        a = elementwise.where(elementwise.call_ufunc(np.isnan, a), ufunc.identity, a)
    return cumulative(ufunc, a, axis, dtype)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    if ufunc not in _UFUNCS or not is_array(array):
        raise Unfusable
    axis, dtype = passes.one_axis(axis, passes.numbers(array).ndim), _result_dtype(ufunc, array, dtype)
    shape = array.shape
    length, inner = shape[axis], math.prod(shape[axis + 1 :])
    if not 1 < length < array.size or not passes.has_c_order(array):
        raise Unfusable
    advances_together = inner >= _WIDE and not (ufunc in _CHOOSING and dtype.kind == "f")
    if advances_together:
        parts = passes.lanes(shape, axis, _MOST_TOGETHER)
    elif inner == 1 and length >= _LONG_LANE:
        cuts = passes.blocks([*shape[:axis], *shape[axis + 1 :]], most=1)
        parts = [(*cut[:axis], slice(None), *cut[axis:]) for cut in cuts]
    elif array.size // length > _MANY_LANES:
        parts = passes.lanes(shape, axis, _MANY_LANES)
    else:
        raise Unfusable
    source, out, result = _buffers(array, dtype)

    def scan(block: Block) -> None:
        given, target = source[block], out[block]
        if advances_together:
            _advance_together(ufunc, given.swapaxes(0, axis), target.swapaxes(0, axis))
        elif target.size == length:
            ufunc.accumulate(given.squeeze(), 0, dtype, target.squeeze())
        else:
            ufunc.accumulate(given, axis, dtype, target)

    with passes.replacing(out.size * _ELEMENT_US):
        on_threads(scan, parts)
    return passes.finished(out) if result is None else result


def _result_dtype(ufunc: np.ufunc, array: Any, dtype: Any) -> np.dtype[Any]:
    """Decline a cast that could warn, or that could depend on the loop that makes it."""
    try:
        result = ufunc.accumulate(np.zeros(1, dtype_of(array)), 0, dtype).dtype
    except (TypeError, ValueError):
        raise Unfusable from None
    if not np.can_cast(dtype_of(array), result):
        raise Unfusable
    return elementwise.scalar_type(result).dtype


def _buffers(array: Any, dtype: np.dtype[Any]) -> tuple[Array, Array, Any]:
    """Return the elements, where to put the result, and the lazy array of the result if it has one already.

    A pending value with no name is computed straight into the result, which is then scanned in place.
    """
    value = array._storage.value if isinstance(array, Handle) else None
    if value is None or not _is_temporary(value):
        [source] = computed("accumulate", array)
        return source, passes.new_array(source.shape, dtype), None
    value.lineage.show()
    step, layout = value.step, capture(array).layout
    is_whole = layout == dense(layout.shape) and layout.size == value.likely_length and value.dtype == dtype
    if is_whole and step is not None and type(step.op) is Elementwise and value.lineage.own is None:
        result = release(View(Value.pending(step.op, step.domain, step.operands), layout))  # saves a copy
    else:
        result = release(map_(conversion(elementwise.scalar_type(dtype)), [capture(array)], c_order=True))
    out = passes.writable(result, ())
    return out, out, result


def _is_temporary(value: Value) -> bool:
    """A value that reads dropped buffers is better computed in one of them, which frees the others."""
    if value.vector is not None or value.lineage.is_named or value.is_traced:
        return False
    return not any(is_dropped(each) and each.nbytes >= MIN_REUSED_BYTES for each in behind([value]))


def _advance_together(ufunc: np.ufunc, source: Array, out: Array) -> None:
    out[0] = source[0]
    for (previous, current), given in zip(itertools.pairwise(out), source[1:], strict=True):
        ufunc(previous, given, out=current, dtype=out.dtype)
