"""Reads the keys of advanced indexing, and turns them into positions in an array's flattened first axes."""

from collections.abc import Sequence
from typing import Any

from gpuloom._array.graph.handle import dtype_of, is_array
from gpuloom._array.graph.layout import is_integer
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import expanded
from gpuloom._array.ops.threaded.passes import Array, Block, has_c_order, numbers
from gpuloom_compiler import unpatched as np


def leading_keys(key: Any, rank: int) -> list[Any]:
    """Return one mask, or an array of integers for each of the first axes. Decline any other key."""
    keys = list(key) if type(key) is tuple else [key]
    trailing = 0
    if keys and keys[-1] is Ellipsis:
        keys.pop()
    while keys and type(keys[-1]) is slice and keys[-1].start is keys[-1].stop is keys[-1].step is None:
        keys.pop()
        trailing += 1
    if not any(is_array(each) and each.ndim for each in keys):
        raise Unfusable
    if is_mask(keys):
        indexed = keys[0].ndim
    elif all(is_array(each) or is_integer(each) for each in keys):
        keys, indexed = list(map(integers, keys)), len(keys)
    else:
        raise Unfusable
    if indexed + trailing > rank:
        raise Unfusable
    return keys


def is_mask(keys: Sequence[Any]) -> bool:
    return len(keys) == 1 and dtype_of(keys[0]).kind == "b"


def integers(item: Any) -> Any:
    item = numbers(item, "iu")
    if dtype_of(item) == np.uint64:  # NumPy's calls disagree on whether this is an index
        raise Unfusable
    return item


def common_shape(keys: Sequence[Any]) -> tuple[int, ...]:
    try:
        return keys[0].shape if len(keys) == 1 else np.broadcast_shapes(*(key.shape for key in keys))
    except ValueError:
        raise Unfusable from None


def broadcast(keys: Sequence[Array]) -> list[Array]:
    """Return the keys with one shape. NumPy's result and its writes follow their order in memory."""
    if not all(map(has_c_order, keys)):
        raise Unfusable
    shape = common_shape(keys)
    return [expanded(key, shape) for key in keys]


def within(indices: Array, extent: int) -> Array:
    """Return the indices counted from the start. If one is out of bounds, leave the error to NumPy."""
    indices = indices.astype(np.intp, copy=False)
    if indices.view(np.uintp).max() < extent:
        return indices
    if indices.min() < -extent or indices.max() >= extent:
        raise Unfusable
    return indices + ((indices >> 63) & extent)  # type: ignore[no-any-return]


def positions(keys: Sequence[Array], shape: Sequence[int], block: Block) -> Array:
    """Return the flat positions that a block of the keys names, in the first axes of this shape."""
    total = within(_compact(keys[0][block]), shape[0])
    for key, extent in zip(keys[1:], shape[1:], strict=False):
        total = total * extent + within(_compact(key[block]), extent)
    return expanded(total, keys[0][block].shape)  # type: ignore[no-any-return]


def _compact(key: Array) -> Array:
    """Undo a broadcast."""
    return key[tuple([slice(None) if stride else slice(1) for stride in key.strides])]
