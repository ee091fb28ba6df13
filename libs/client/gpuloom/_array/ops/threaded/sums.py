"""Reductions that NumPy makes through whole temporary arrays: the `nan*` family, and weighted averages.

Here the temporaries are blocks. Along an axis NumPy itself reduces each block of lanes. A sum of all elements
is cut where NumPy's pairwise summation cuts it, so that it has the same bits.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.interop.fallback import adopt
from gpuloom._array.ops.threaded import passes
from gpuloom._array.ops.threaded.passes import Array, Block, computed, on_threads
from gpuloom_compiler import unpatched as np

_ELEMENT_US = 4e-3
#: Across lanes NumPy's inner loop is a row of the block, and so must be long.
_LEAST_LANES = 128
#: NumPy's pairwise summation cuts at multiples of this, and never cuts a shorter range than the second.
_UNROLLED, _LEAF = 8, 128


def _halves(start: int, stop: int) -> tuple[tuple[int, int], tuple[int, int]]:
    middle = start + (stop - start) // 2 // _UNROLLED * _UNROLLED
    return (start, middle), (middle, stop)


def _leaves(start: int, stop: int, most: int) -> list[slice]:
    if stop - start <= max(most, _LEAF):
        return [slice(start, stop)]
    return [leaf for half in _halves(start, stop) for leaf in _leaves(*half, most)]


def _added(sums: Iterator[tuple[Any, ...]], start: int, stop: int, most: int) -> tuple[Any, ...]:
    if stop - start <= max(most, _LEAF):
        return next(sums)
    left, right = (_added(sums, *half, most) for half in _halves(start, stop))
    return tuple([x + y for x, y in zip(left, right, strict=True)])


def _pairwise(partial_sums: Callable[[slice], tuple[Any, ...]], length: int, most: int) -> tuple[Any, ...]:
    return _added(iter(on_threads(partial_sums, _leaves(0, length, most))), 0, length, most)


@cache
def _sums_pairwise() -> bool:
    """Return True if this NumPy adds a contiguous array as `_pairwise` does."""
    values = (np.sin(np.arange(40_000.0)) * 1e4).astype(np.float32)
    samples = (values, values[:20_011], values[5:33_338])
    return all(_pairwise(lambda part, x=x: (x[part].sum(),), len(x), 9000)[0] == x.sum() for x in samples)  # type: ignore[misc]


def _totals(partial_sums: Callable[[slice], tuple[Any, ...]], length: int) -> tuple[Any, ...]:
    if length <= passes.BLOCK_ELEMENTS or not _sums_pairwise():
        raise Unfusable
    return _pairwise(partial_sums, length, passes.BLOCK_ELEMENTS)


def _contiguous(name: str, *arrays: Any) -> list[Array]:
    reals = computed(name, *arrays)
    if not all(real.size and real.flags.c_contiguous for real in reals):
        raise Unfusable
    return reals


def _by_lanes(reduce: Callable[[Block], Array], shape: tuple[int, ...], axis: int, keepdims: bool) -> Any:
    """`reduce` keeps the axis."""
    parts = passes.lanes(shape, axis, 1 if axis == len(shape) - 1 else _LEAST_LANES)
    if len(parts) < 2:
        raise Unfusable
    with passes.replacing(math.prod(shape) * _ELEMENT_US):
        results = on_threads(reduce, parts)
    out = np.empty((*shape[:axis], *[1] * keepdims, *shape[axis + 1 :]), results[0].dtype)
    for block, result in zip(parts, results, strict=True):
        out.reshape((*shape[:axis], 1, *shape[axis + 1 :]))[block] = result
    return out


def without_nans(name: str, a: Any, axis: int | None, keepdims: bool, ddof: int) -> Any:
    """Compute NumPy's function of this name. A lane with too few numbers is left to NumPy, which warns."""
    [source] = _contiguous(name, a)
    if axis is None or source.ndim == 1:
        with passes.replacing(source.size * _ELEMENT_US):
            total = _total_without_nans(name, source.reshape(-1), ddof)
        return np.full((1,) * source.ndim, total) if keepdims else total
    function, options = getattr(np, name), {"ddof": ddof} if ddof else {}

    def reduce(block: Block) -> Array:
        values = source[block]
        if name not in ("nansum", "nanprod"):
            is_nan = np.isnan(values)
            if (is_nan.sum(axis) >= values.shape[axis] - ddof if ddof else is_nan.all(axis)).any():
                raise Unfusable
        return function(values, axis, keepdims=True, **options)  # type: ignore[no-any-return]

    return adopt(_by_lanes(reduce, source.shape, axis, keepdims))


def _total_without_nans(name: str, flat: Array, ddof: int) -> Any:
    if name not in ("nansum", "nanmean", "nanvar", "nanstd"):
        raise Unfusable

    def sum_and_count(part: slice) -> tuple[Any, int]:
        values = flat[part]
        is_nan = np.isnan(values)
        if missing := int(np.count_nonzero(is_nan)):
            values = values.copy()
            values[is_nan.nonzero()] = 0
        return values.sum(), len(values) - missing

    def sum_of_squares(part: slice) -> tuple[Any]:
        deviations = flat[part] - mean
        deviations[np.isnan(flat[part]).nonzero()] = 0
        return (np.multiply(deviations, deviations, out=deviations).sum(),)

    total, count = _totals(sum_and_count, len(flat))
    if name == "nansum":
        return total
    if count <= ddof:
        raise Unfusable
    mean = flat.dtype.type(total / np.intp(count))
    if name == "nanmean":
        return mean
    variance = flat.dtype.type(_totals(sum_of_squares, len(flat))[0] / np.intp(count - ddof))
    return variance if name == "nanvar" else np.sqrt(variance)


def weighted(a: Any, weights: Any, dtype: np.dtype[Any], axis: int | None, keepdims: bool) -> Any:
    """Return `(a * weights).sum(axis)`. The weights have the array's shape, or else only that axis."""
    source, weights = _contiguous("average", a, weights)
    if axis is None or source.ndim == 1:
        flat, factors = source.reshape(-1), weights.reshape(-1)
        with passes.replacing(len(flat) * _ELEMENT_US):
            [total] = _totals(lambda at: (np.multiply(flat[at], factors[at], dtype=dtype).sum(),), len(flat))
        return np.full((1,) * source.ndim, total) if keepdims else total

    def reduce(block: Block) -> Array:
        factors = weights[block] if weights.shape == source.shape else weights
        return np.multiply(source[block], factors, dtype=dtype).sum(axis, keepdims=True)  # type: ignore[no-any-return]

    return _by_lanes(reduce, source.shape, axis, keepdims)
