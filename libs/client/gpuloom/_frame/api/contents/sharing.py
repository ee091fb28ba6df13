"""Hands out a frame's memory as arrays, which then share it exactly as they do under pandas.

Copy-on-write knows nothing of arrays. A write through one could reach pending work, and a table would make
pandas copy where the array should see a write. So **memory that an array can reach has no table**: before it
is handed out, whatever reads it is computed and the tables on it are dropped. It gets a table again only
when no such array is left.

A column of numbers can also be handed out as a lazy array. All this then waits until the array's own memory
is needed, or the column is written to.
"""

import weakref
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.handle import Handle, new_handle
from gpuloom._array.graph.storage import Storage
from gpuloom._array.graph.values import Value
from gpuloom._compat import cpython, pandas_blocks
from gpuloom._compat import pandas as internals
from gpuloom._frame.api.contents import arrays, readers, state
from gpuloom._frame.api.contents.buffers import Buffer
from gpuloom._frame.api.contents.operands import require
from gpuloom._frame.lower import memory
from gpuloom._frame.plan.expressions import Input
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Vector
from gpuloom_compiler.cpu.workers import is_worker


class _ColumnStorage(Storage):
    """The storage of a lazy `series.values`. It moves to the column's real memory when that matters."""

    __slots__ = ("buffer", "column")

    def __init__(self, value: Value, column: Any, buffer: Buffer) -> None:
        super().__init__(value)
        #: A Series of our own on the same buffer, and that buffer. Both are None once the storage has moved.
        self.column: Any = column
        self.buffer: Buffer | None = buffer

    def before_write(self) -> Vector:
        if self.column is not None:
            _release(self.column, is_needed=True)
        return super().before_write()

    def move(self) -> None:
        flat = np.require(internals.values_of(self.column), requirements=["C", "A"])[:]
        self.column = self.buffer = None
        self.pinned = True
        self.replace(Value.holding(Vector(flat.dtype, len(flat), flat)))
        _waiting.discard(self)


#: The storages that have not moved yet.
_waiting: weakref.WeakSet[_ColumnStorage] = weakref.WeakSet()


def lazy_values(series: Any, dtype: Any = None, copy: bool = False) -> Handle:
    """Return what `to_numpy` does, as a lazy array."""
    table = state.table_of(series)
    [expr] = table.exprs
    require(expr.kind in "biuf", dtype is None or isinstance(dtype, str | type | np.dtype))
    if dtype is not None and expr.dtype != dtype:
        return arrays.to_array(table.rows, expr).astype(dtype)  # type: ignore[attr-defined, no-any-return]
    if copy:
        return arrays.to_array(table.rows, expr, is_copy=True)
    if isinstance(expr, Input) and expr.stored.is_loaded:  # a storage cannot move to strided memory
        require(internals.values_of(expr.stored.series).flags.c_contiguous)
    view = arrays.to_view(table.rows, expr)
    _waiting.add(storage := _ColumnStorage(view.value, state.pending(table), table.buffers[0].root))
    return new_handle(storage, view.layout, writeable=False)


def has_lazy_array(buffer: Buffer) -> bool:
    """Return True if a lazy array would have to see a write to this buffer."""
    return any(storage.buffer is buffer.root for storage in _waiting)


def before_write(item: Any) -> None:
    """Prepare a lazy object for a call in which pandas may write to its memory."""
    if "_table" not in vars(item):
        return
    with context.lock:
        if _waiting and (table := state.cached_table(item)) is not None:
            roots = {buffer.root for buffer in table.buffers}
            del table
            for storage in [storage for storage in _waiting if storage.buffer in roots]:
                storage.before_write()
        state.materialise(item)
        state.forget(item)


def before_hand_out(item: Any) -> None:
    """Prepare any frame or Series for a call in which pandas gives out its values as an array."""
    if item.ndim == 1 or internals.count_blocks(item) == 1 or pandas_blocks.is_one_group(item):
        _release(item)  # or else the array is a copy


def before_picking_columns(item: Any, *arguments: Any) -> None:
    """Prepare for a call in which pandas may pick columns, and copy them or not according to their blocks."""
    if getattr(item, "ndim", 0) == 2 and any(
        isinstance(each, list | pd.Index) and 2 < len(each) <= 2 * len(item.columns) for each in arguments
    ):
        with context.lock:
            state.materialise(item)
            memory.join_blocks(item)


def _release(item: Any, is_needed: bool = False) -> None:
    """Leave nothing of ours on an object's memory. Unless it `is_needed`, skip memory that has no reader."""
    if not (owners := memory.trusted_owners(item)) and not is_needed and "_table" not in vars(item):
        return
    with context.lock:
        state.materialise(item)
        readers.compute_possible_sharers(item)
        state.forget(item)
        if is_shared := is_needed or internals.has_views(item):
            backlog.compute(backlog.frame_readers())
            readers.drop_tables_on(item)
        memory.join_blocks(item)
        if is_shared:
            owners = {id(owner) for owner in internals.memory_owners(item)}
            for storage in [each for each in _waiting if not state.is_pending(each.column)]:
                if not owners.isdisjoint(map(id, internals.memory_owners(storage.column))):
                    storage.move()
            readers.drop_tables_on(item)  # again, since joining blocks brings in the neighbouring columns
        memory.distrust(owners)


def before_option_change() -> None:
    """Compute what is pending under the options that held when the script asked for it.

    pandas changes options for a moment within some calls of its own, which are not the script's doing.
    """
    if cpython.holds_lock(context.lock) or is_worker():
        return
    caller, _ = cpython.first_caller_outside(("gpuloom.", "pandas._config", "contextlib"))
    if not cpython.module_of(caller).startswith("pandas."):
        with context.lock:
            for item in state.objects_with_tables():
                state.materialise(item)
            backlog.compute(backlog.frame_readers())
