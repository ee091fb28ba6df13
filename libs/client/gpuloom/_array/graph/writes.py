"""Stores an elementwise result in an existing array, for `out=`, `a += b` and `a[key] = b`."""

from collections.abc import Sequence
from typing import Any

from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.evaluation import compute, compute_into
from gpuloom._array.graph.handle import Handle, layout_of, used_whole
from gpuloom._array.graph.layout import Layout, dense
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.recording import Input, conversion, record, sized
from gpuloom._array.graph.storage import Storage, shared_storage_over
from gpuloom._array.graph.values import Value, View
from gpuloom._compat import cpython
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Destination
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE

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
        converting = conversion(SCALAR_OF_DTYPE[storage.value.dtype])
        value = record(converting, [View(value, dense(layout.shape, order))], layout.shape, order)
    if isinstance(target, Handle) and _covers(loop, storage.value) and not storage.is_shared:
        if value.is_volatile and not context.is_guarded:
            compute([value])
        storage.replace(value)
        return
    if loop.size >= context.min_elements:
        storage.remote_accesses = 0
    vector = storage.before_write()
    compute_into(value, Destination(vector, loop.offset, loop.shape, loop.strides), storage.is_shared)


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
