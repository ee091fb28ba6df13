"""Finite differences, recorded as the arithmetic on shifted slices that NumPy itself does."""

from functools import reduce
from typing import Any

from gpuloom._array.graph.handle import release
from gpuloom._array.graph.layout import Layout, like_order, normal_axes
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.recording import Piece, assemble, conversion, map_
from gpuloom._array.graph.values import View
from gpuloom._array.graph.windows import Box
from gpuloom._array.ops.elementwise import on_views, scalar_type
from gpuloom._array.ops.joining import indexed, joined, one_axis, view
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import Scalar

_MAX_ORDER = 8
_ABSENT: Any = object()


def _along(source: View, axis: int, start: int | None, stop: int | None) -> View:
    return indexed(source, (*[slice(None)] * axis, slice(start, stop)))


def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Any:
    if type(n) is not int or not 0 < n <= _MAX_ORDER:
        raise Unfusable
    source = view(a)
    axis = one_axis(axis, len(source.layout.shape))
    if prepend is not _ABSENT or append is not _ABSENT:
        edge = _along(source, axis, 0, 1).layout.shape
        parts = [source if each is a else view(each) for each in (prepend, a, append) if each is not _ABSENT]
        spread = Layout(0, edge, (0,) * len(edge))
        source = joined([part if part.layout.shape else View(part.value, spread) for part in parts], axis)
    for _ in range(n):
        ufunc = np.not_equal if source.value.dtype.kind == "b" else np.subtract
        source = on_views(ufunc, _along(source, axis, 1, None), _along(source, axis, None, -1))
    return release(source)


def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    """Take evenly spaced points only."""
    source = view(f)
    shape = source.layout.shape
    axes = normal_axes(tuple(axis) if type(axis) is list else axis, len(shape))
    spacings = (spacings or (1.0,)) * (len(axes) if len(spacings) < 2 else 1)
    are_numbers = all(type(each) in (int, float, np.float64, np.float32, np.int64) for each in spacings)
    if not (axes and are_numbers and len(spacings) == len(axes) and all(0 < abs(h) < 1e30 for h in spacings)):
        raise Unfusable
    if type(edge_order) is not int or edge_order not in (1, 2) or min(shape[a] for a in axes) < 3:
        raise Unfusable
    if source.value.dtype.kind == "b" or source.layout.is_broadcast:
        raise Unfusable
    if source.value.dtype.kind != "f":
        source = map_(conversion(Scalar.F64), [source])
    slopes = [release(_slope(source, *each, edge_order)) for each in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(source: View, axis: int, h: Any, edge_order: int) -> View:
    shape, n = source.layout.shape, source.layout.shape[axis]

    def quotient(later: int, earlier: int, length: int, step: Any) -> View:
        ends = (_along(source, axis, start, start + length) for start in (later, earlier))
        return on_views(np.divide, on_views(np.subtract, *ends), step)

    def weighted(first: int, *weights: float) -> View:
        rows = [_along(source, axis, at, at + 1) for at in range(first, first + 3)]
        terms = [on_views(np.multiply, weight / h, row) for weight, row in zip(weights, rows, strict=True)]
        return reduce(lambda total, term: on_views(np.add, total, term), terms)

    if edge_order == 1:
        first, last = quotient(1, 0, 1, h), quotient(n - 1, n - 2, 1, h)
    else:
        first, last = weighted(0, -1.5, 2.0, -0.5), weighted(n - 3, 0.5, -2.0, 1.5)
    pieces = [
        Piece(Box(tuple(start * (at == axis) for at in range(len(shape))), part.layout.shape), part)
        for start, part in ((1, quotient(2, 0, n - 2, 2.0 * h)), (0, first), (n - 1, last))
    ]
    return assemble(scalar_type(source.value.dtype), pieces, shape, like_order(source.layout))
