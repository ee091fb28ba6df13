"""Writes at positions that an array names: `a[indices] = b`, `a[mask] = b` and `ufunc.at`.

NumPy has quick loops only for one vector of indices into a vector, so every other case is brought into that
form, a block at a time. The writes keep their order, and so repeated positions end with NumPy's bits. All
indices are checked before the first write.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gpuloom._array.graph.buffers.reuse import uninterrupted
from gpuloom._array.graph.handle import dtype_of, is_array
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import expanded
from gpuloom._array.ops.threaded import indices, passes
from gpuloom._array.ops.threaded.passes import Array, computed, numbers, on_threads
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np

#: NumPy's time for each element of a mask, for each row that it stores, and for each element of `ufunc.at`.
_MASK_US, _ROW_US, _AT_US = 5e-3, 30e-3, 20e-3
#: NumPy copies a mask's runs whole, which is quicker once they are this long on average.
_LONG_RUN = 24
_MASK_SAMPLES, _MASK_SAMPLE_LENGTH = 16, 256
#: NumPy's own loop over one row is as quick from this length on.
_LONG_ROW = 64
_AT_UFUNCS = (np.add, np.subtract, np.multiply, np.minimum, np.maximum)


def set_item(a: Any, key: Any, source: Any) -> None:
    keys = indices.leading_keys(key, numbers(a).ndim)
    source = _exactly(source, dtype_of(a))
    if indices.is_mask(keys):
        if keys[0].shape != a.shape[: keys[0].ndim]:
            raise Unfusable
        if keys[0].ndim == a.ndim:
            return _store_under_mask(a, keys[0], source)
    rest = a.shape[keys[0].ndim if indices.is_mask(keys) else len(keys) :]
    if not 1 < math.prod(rest) < _LONG_ROW:
        raise Unfusable
    source, *keys = reads = computed("put", source, *keys)
    extents = a.shape[: a.ndim - len(rest)]
    if indices.is_mask(keys):
        keys, extents = [keys[0].ravel().nonzero()[0]], (math.prod(extents),)
    keys, source = _checked(keys, extents, rest, source)
    target = passes.writable(a, reads)
    row = np.dtype((np.void, math.prod(rest) * target.itemsize))
    rows = target.reshape(-1).view(row)
    with passes.replacing(keys[0].size * _ROW_US), uninterrupted():
        for block in passes.blocks(keys[0].shape, math.prod(rest)):
            values = np.ascontiguousarray(source[block], target.dtype).reshape(-1).view(row)
            rows[indices.positions(keys, extents, block).reshape(-1)] = values
    return None


def _exactly(source: Any, dtype: np.dtype[Any]) -> Any:
    """Return the values as an array, if storing them can neither fail nor warn."""
    is_exact = type(source) is int and abs(source) < 128 and (source >= 0 or dtype.kind in "if")
    source = numbers(source) if not is_exact else np.asarray(source).astype(dtype)
    if not np.can_cast(dtype_of(source), dtype):
        raise Unfusable
    return source


def _checked(
    keys: Sequence[Array], extents: Sequence[int], rest: tuple[int, ...], source: Array
) -> tuple[list[Array], Array]:
    """Return the keys and the values with their full shapes, once no index can be out of bounds."""
    spread = indices.broadcast(keys)
    shape = (*spread[0].shape, *rest)
    pairs = zip(reversed(source.shape), reversed(shape), strict=False)
    fits = source.ndim <= len(shape) and all(own in (1, extent) for own, extent in pairs)
    is_forward = all(stride >= 0 for array in (*keys, source) for stride in array.strides)
    if math.prod(shape) < context.min_elements or not (fits and is_forward and passes.has_c_order(source)):
        raise Unfusable
    for key, extent in zip(keys, extents, strict=False):
        if int(key.min()) < -extent or int(key.max()) >= extent:
            raise Unfusable
    return spread, expanded(source, shape)


def _store_under_mask(a: Any, mask: Any, source: Any) -> None:
    if source.ndim != 1:
        raise Unfusable
    mask, source = reads = computed("put", mask, source)
    if not mask.size or not mask.flags.c_contiguous or _has_long_runs(mask := mask.reshape(-1)):
        raise Unfusable
    parts = passes.slices(len(mask), 2 * passes.BLOCK_ELEMENTS)
    starts = [0, *itertools.accumulate(int(np.count_nonzero(mask[part])) for part in parts)]
    if starts[-1] != len(source):
        raise Unfusable
    target = passes.writable(a, reads).reshape(-1)

    def store(at: int) -> None:
        target[parts[at]][mask[parts[at]].nonzero()] = source[starts[at] : starts[at + 1]]

    with passes.replacing(len(mask) * _MASK_US), uninterrupted():
        on_threads(store, range(len(parts)))


def _has_long_runs(mask: Array) -> bool:
    starts = range(0, len(mask), -(-len(mask) // _MASK_SAMPLES))
    sample = np.concatenate([mask[start : start + _MASK_SAMPLE_LENGTH] for start in starts])
    return bool(np.count_nonzero(sample[1:] != sample[:-1]) * _LONG_RUN < len(sample))


def at(ufunc: np.ufunc, a: Any, key: Any, source: Any, /) -> None:
    if ufunc not in _AT_UFUNCS or not is_array(a):
        raise Unfusable
    keys, dtype = indices.leading_keys(key, numbers(a, "iuf").ndim), dtype_of(a)
    is_small_integer = type(source) is int and 0 <= source < 128
    source = np.asarray(source, dtype) if is_small_integer and ufunc is np.add else numbers(source)
    rest = a.shape[len(keys) :]
    if indices.is_mask(keys) or np.result_type(dtype, dtype_of(source)) != dtype or not a.size:
        raise Unfusable
    if (
        a.ndim == keys[0].ndim == 1
        and source.ndim <= 1
        and dtype_of(source) == dtype
        and not is_small_integer
    ):
        raise Unfusable  # this is the form that NumPy is quick at
    source, *keys = reads = computed("at", source, *keys)
    keys, source = _checked(keys, a.shape, rest, source)
    target, width = passes.writable(a, reads), math.prod(rest)
    if width > passes.BLOCK_ELEMENTS:
        raise Unfusable
    flat, columns = target.reshape(-1), np.arange(width)
    with passes.replacing(source.size * _AT_US), uninterrupted():
        for block in passes.blocks(keys[0].shape, width):
            places = indices.positions(keys, target.shape, block).reshape(-1)
            if width > 1:
                places = ((places * width)[:, None] + columns).reshape(-1)
            ufunc.at(flat, places, source[block].astype(dtype, copy=False).reshape(-1))
