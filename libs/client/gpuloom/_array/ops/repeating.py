"""The functions that read each element many times: `repeat`, `tile` and outer products."""

import math
from collections.abc import Sequence
from typing import Any

from gpuloom._array.graph import limits
from gpuloom._array.graph.handle import release
from gpuloom._array.graph.layout import Layout, dense, is_integer
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.recording import conversion, map_
from gpuloom._array.graph.values import View
from gpuloom._array.ops.elementwise import on_views, scalar_type
from gpuloom._array.ops.joining import flattened, indexed, one_axis, view
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np

#: NumPy's own loops are quicker than a broadcast whose rows are shorter than this.
_MIN_ROW = 16


def _spread(source: View, axes: Sequence[tuple[int, int]], shape: Sequence[int]) -> Any:
    """Return a copy of the source along axes with these extents and strides, in C order and in this shape."""
    extents, strides = zip(*axes, strict=True)
    if (
        min(extents) < 1
        or len(extents) > limits.MAX_RANK
        or not 1 < math.prod(extents) <= limits.MAX_ELEMENTS
    ):
        raise Unfusable
    if [extent for extent in extents if extent > 1][-1] < _MIN_ROW and not context.costs.always_fuse:
        raise Unfusable
    broadcast = View(source.value, Layout(source.layout.offset, extents, strides))
    copy = map_(conversion(scalar_type(source.value.dtype)), [broadcast], c_order=True)
    return release(View(copy.value, dense(tuple(shape))))


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if not is_integer(repeats):
        raise Unfusable
    source = flattened(view(a)) if axis is None else view(a)
    shape = list(source.layout.shape)
    axis = 0 if axis is None else one_axis(axis, len(shape))
    axes = list(zip(shape, source.layout.strides, strict=True))
    axes.insert(axis + 1, (int(repeats), 0))
    shape[axis] *= int(repeats)
    return _spread(source, axes, shape)


def tile(A: Any, reps: Any) -> Any:
    counts = list(reps) if type(reps) in (tuple, list) else [reps]
    if not all(map(is_integer, counts)) or all(count == 1 for count in counts):  # a copy keeps its order
        raise Unfusable
    source = view(A)
    if not source.layout.is_c_contiguous:  # the order of NumPy's result then depends on which axes repeat
        raise Unfusable
    _, shape, strides = indexed(source, (None,) * (len(counts) - len(source.layout.shape))).layout
    counts = [1] * (len(shape) - len(counts)) + list(map(int, counts))
    axes = [
        axis for n, *own in zip(counts, shape, strides, strict=True) for axis in ((n, 0), (own[0], own[1]))
    ]
    return _spread(source, axes, [count * extent for count, extent in zip(counts, shape, strict=True)])


def _outer(ufunc: np.ufunc, left: View, right: View) -> Any:
    ranks = len(left.layout.shape), len(right.layout.shape)
    is_too_large = sum(ranks) > limits.MAX_RANK or left.layout.size * right.layout.size > limits.MAX_ELEMENTS
    if ufunc.nin != 2 or not all(ranks) or is_too_large:
        raise Unfusable
    if ufunc is np.power and right.layout.size == 1:  # NumPy treats a lone exponent as a special case
        raise Unfusable
    return release(on_views(ufunc, indexed(left, (..., *[None] * ranks[1])), right))


def outer(a: Any, b: Any) -> Any:
    return _outer(np.multiply, flattened(view(a)), flattened(view(b)))


def ufunc_outer(ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    return _outer(ufunc, view(a), view(b))
