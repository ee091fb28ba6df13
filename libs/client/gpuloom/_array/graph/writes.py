"""Stores an elementwise result in an existing array, for `out=`, `a += b` and `a[key] = b`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.element_types import TYPE_OF_DTYPE
from gpuloom._array.graph.evaluation import compute, compute_into
from gpuloom._array.graph.handle import Handle, layout_of, used_whole
from gpuloom._array.graph.layout import Layout, dense
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.recording import Input, Piece, assemble, conversion, record, sized
from gpuloom._array.graph.storage import Storage, shared_storage_over
from gpuloom._array.graph.values import Value, View, pending_behind
from gpuloom._array.graph.windows import Box, Line, frame, window_on
from gpuloom._compat import cpython
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Destination

#: A write to this part of an array may go to a new array instead.
_MOST = 0.75
#: What `cpython.references` gives for a storage that only one lazy array holds.
_ONE_HANDLE = cpython.references(object()) + 1


def assign(target: Any, op: Elementwise, inputs: Sequence[Input]) -> None:
    """Store the operation's result in the target, or raise Unfusable.

    A write to the whole of an array that no other code holds stays pending, as that array's new value. Any
    other write happens now.
    """
    storage, layout = _writable(target)
    order = sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis]))
    loop = layout.permuted([axis for axis in order if layout.shape[axis] != 1])
    if not loop.shape or _may_overlap_itself(loop):
        raise Unfusable
    value = record(op, [sized(i) if type(i) is View else i for i in inputs], layout.shape, order)
    if value.dtype != storage.value.dtype:
        converting = conversion(TYPE_OF_DTYPE[storage.value.dtype])
        value = record(converting, [View(value, dense(layout.shape, order))], layout.shape, order)
    if isinstance(target, Handle) and _covers(loop, storage.value) and not storage.is_shared:
        if value.is_volatile and not context.is_guarded:
            compute([value])
        storage.replace(value)
        return
    if isinstance(target, Handle) and (updated := _updated_copy(storage, loop, value)) is not None:
        del value  # so that nothing but the copy holds the work
        backlog.compute([updated])
        storage.replace(updated)
        return
    if loop.size >= context.min_elements:
        storage.remote_accesses = 0
    vector = storage.before_write()
    compute_into(value, Destination(vector, loop.offset, loop.shape, loop.strides), storage.is_shared)


def _updated_copy(storage: Storage, loop: Layout, value: Value) -> Value | None:
    """Return the whole array with `value` in the loop's part, if that is cheaper than writing in place.

    A write in place must first store what the array's pending readers need, as after `old = u.copy()`. If
    nearly all of a private array is written, they keep its old memory instead, and may never be computed.
    The new memory is no more than NumPy would have taken for a temporary array.
    """
    old = storage.value
    if not old.is_read or old.memory is None or old.dtype.kind == "c" or storage.is_shared:
        return None
    outer = (old.likely_length, *loop.strides)
    if loop.strides[-1] != 1 or any(inner <= 0 or each % inner for each, inner in pairwise(outer)):
        return None
    shape = tuple([each // inner for each, inner in pairwise(outer)])
    window = window_on(shape, Line(loop.offset, loop.strides), loop.shape)
    if window is None or loop.size < max(_MOST * old.likely_length, context.min_elements):
        return None
    work = pending_behind(value.sources)
    has_temporary = any(each.owner() is None and each.nbytes >= _MOST * old.nbytes for each in work)
    if not has_temporary or sum(reader.nbytes for reader in backlog.readers(old)) < _MOST * old.nbytes:
        return None
    inner = Box(tuple([index.offset for index in window.indices]), loop.shape)
    pieces = [Piece(inner, View(value, dense(loop.shape)))]
    for box in frame(inner, shape):
        offset = sum(first * stride for first, stride in zip(box.corner, loop.strides, strict=True))
        pieces.append(Piece(box, View(old, Layout(offset, box.shape, loop.strides))))
    return assemble(TYPE_OF_DTYPE[old.dtype], pieces, shape, range(len(shape)), may_cut=False).value


def note_last_use(source: Handle) -> None:
    """Note that only the write that comes next holds this array, as with the sum in `t[1:] += t[:-1] + 1`.

    It is then computed as part of that write, and not first stored as the target's other readers are.
    """
    with context.lock:
        value = source._storage.value
        if value.vector is None and cpython.references(source._storage) <= _ONE_HANDLE:
            value.lineage.show()
            value.disown()
            backlog.discard(source._storage)


def _writable(target: Any) -> tuple[Storage, Layout]:
    if isinstance(target, Handle):
        used_whole(target)
        found = (target._storage, layout_of(target)) if target._writeable else None
    else:
        found = shared_storage_over(target) if target.flags.num >= 0 and target.flags.writeable else None
    if found is None:
        raise Unfusable
    return found


def _may_overlap_itself(loop: Layout) -> bool:
    """Return True if two iterations may write one element. The loop's axes go from long strides to short."""
    span = 0
    for extent, stride in zip(reversed(loop.shape), reversed(loop.strides), strict=True):
        if abs(stride) <= span:
            return True
        span += abs(stride) * (extent - 1)
    return False


def _covers(loop: Layout, value: Value) -> bool:
    """Return True if the loop writes every element of the value, in the order of memory."""
    return loop.offset == 0 and loop.is_c_contiguous and loop.size * value.dtype.itemsize == value.nbytes
