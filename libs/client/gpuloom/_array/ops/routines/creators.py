"""`ones`, `full`, `meshgrid` and `mgrid` as pending broadcasts of small arrays, which take no memory.

Their results count as stored data, so that work on them has the same bits as on NumPy's own arrays. `zeros`
stays NumPy's, because its untouched pages take no memory either, even after some elements have been written.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from gpuloom._array.graph import bits
from gpuloom._array.graph.handle import capture, dtype_of, is_array, release
from gpuloom._array.graph.layout import Layout, is_integer
from gpuloom._array.graph.limits import MAX_RANK, Unfusable
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.recording import map_
from gpuloom._array.graph.values import View
from gpuloom._array.ops import ufuncs
from gpuloom._array.ops.elementwise import scalar_type
from gpuloom._array.ops.threaded.passes import computed, numbers
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import Scalar

#: NumPy fills an array in less time than an evaluation takes, up to this many times the least lazy one.
_LEAST_SIZE_RATIO = 32
#: NumPy raises at the call for an array that cannot exist, and a pending one must not hide that.
_LARGEST_UNCHECKED_BYTES = 1 << 30


def large_shape(shape: Any, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return a shape as a tuple, or decline unless it is worth a pending array."""
    extents = shape if type(shape) in (tuple, list) else (shape,)
    if not 0 < len(extents) <= MAX_RANK or not all(is_integer(each) and each > 0 for each in extents):
        raise Unfusable
    extents = tuple(map(int, extents))
    if math.prod(extents) < _LEAST_SIZE_RATIO * context.min_elements:
        raise Unfusable
    if math.prod(extents) * dtype.itemsize > _LARGEST_UNCHECKED_BYTES:
        try:
            np.empty(extents, dtype)  # no page is touched
        except (MemoryError, ValueError):
            raise Unfusable from None
    return extents


def _spread(small: Any, shape: tuple[int, ...]) -> View:
    """Return a private copy of the array, broadcast."""
    value, layout = capture(small.copy())
    value.is_volatile = False  # nothing else has the copy
    return View(value, Layout(layout.offset, shape, layout.broadcast_strides(shape)))


def as_data(view: View) -> Any:
    view.value.lineage = bits.of_data()
    return release(view)


def _filled(small: Any, shape: tuple[int, ...]) -> Any:
    return as_data(map_(_copy(scalar_type(small.dtype)), [_spread(small, shape)], c_order=True))


@cache
def _copy(type_: Scalar) -> Elementwise:
    """Return a copy whose eager form writes straight into its result."""

    def ufunc(elements: Any, out: Any) -> Any:
        if out is None:
            return elements.copy()
        out[...] = elements
        return out

    return Elementwise("full", lambda element: element, (type_,), type_, ufunc)


def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, True, np.float64 if dtype is None else dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if type(fill_value) not in (bool, int, float) and not isinstance(fill_value, np.generic):
        raise Unfusable
    try:
        numbers(fill_value)
        with np.errstate(all="raise"):
            element = numbers(np.full(1, fill_value, dtype))
    except (ArithmeticError, TypeError, ValueError):
        raise Unfusable from None
    return _filled(element, large_shape(shape, element.dtype))


def meshgrid(*vectors: Any, indexing: Any = "xy") -> tuple[Any, ...]:
    if type(indexing) is not str or indexing not in ("xy", "ij") or len(vectors) < 2:
        raise Unfusable
    if not all(is_array(vector) and numbers(vector).ndim == 1 for vector in vectors):
        raise Unfusable
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = 1, 0
    shape = large_shape([len(vectors[axis]) for axis in axes], dtype_of(vectors[0]))
    pairs = zip(computed("meshgrid", *vectors), axes, strict=True)
    return tuple([_filled(_along(vector, axis, len(shape)), shape) for vector, axis in pairs])


def _along(vector: Any, axis: int, rank: int) -> Any:
    return vector.reshape([-1 if at == axis else 1 for at in range(rank)])


def mgrid(key: Any) -> Any:
    if type(key) is not tuple or len(key) < 2 or not all(map(_is_plain_slice, key)):
        raise Unfusable
    try:
        vectors: Sequence[Any] = [numbers(vector) for vector in np.ogrid[key]]
    except (ArithmeticError, TypeError, ValueError):
        raise Unfusable from None
    shape = large_shape([len(key), *(vector.size for vector in vectors)], vectors[0].dtype)
    op, grid = ufuncs.choice(scalar_type(vectors[0].dtype)), _spread(vectors[0], shape)
    for axis, vector in enumerate(vectors[1:], 1):
        is_own = _along(np.arange(len(key)) == axis, 0, len(shape))
        grid = map_(op, [_spread(is_own, shape), _spread(vector, shape), grid], c_order=True)
    return as_data(grid)


def _is_plain_slice(item: Any) -> bool:
    parts = (item.start, item.stop, item.step) if type(item) is slice else (item, "no slice")
    return all(part is None or type(part) in (int, float, complex) for part in parts)
