"""The two states of a lazy frame or Series: pending, with a table; or real, with pandas' own blocks.

Whatever asks a pending object for its blocks makes it real, so every pandas method works on it, and so does
every other library. A real object gets a table that shares its memory, and keeps that table, with its
columns' copies on a GPU or an executor, until it is written to.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import pandas as pd

from gpuloom._array.graph.handle import Labelled, explainable
from gpuloom._array.graph.limits import Unfusable
from gpuloom._compat import pandas as internals
from gpuloom._frame.api.contents.table import Table, snapshot
from gpuloom._frame.api.patches import watcher
from gpuloom._frame.lower import memory
from gpuloom._frame.plan.expressions import Input
from gpuloom._frame.plan.nodes import Project
from gpuloom._frame.plan.optimiser import optimise
from gpuloom._runtime.context import context

Function = Callable[..., Any]
#: A deeper plan is computed, and so is a deeper column. That costs one of pandas' steps for every so many.
_MAX_PLAN_DEPTH, _MAX_COLUMN_DEPTH = 32, 64
#: Pending frames may keep this much memory alive that pandas would have freed.
_MAX_DROPPED_BYTES = 48 << 20
#: An object is computed whole once so many calls have each picked some of its rows.
_MAX_PARTS = 8
#: The lazy classes, by their number of dimensions.
lazy_types: dict[int, Any] = {}
#: Every lazy object that has a table, by id.
_with_tables: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Lazy(Labelled):
    __slots__ = ()
    #: pandas' own class.
    _real: ClassVar[Any]

    def to_pandas(self) -> Any:
        """Return the same contents as an object of pandas' own class."""
        return self._real.copy(self, deep=False)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle holds a plain object, and so loads without gpuloom."""
        return operator.getitem, ([self.to_pandas()], 0)

    def _plans(self) -> tuple[str, str] | None:
        from gpuloom._frame.plan.printer import show

        if not is_pending(self) or (table := pending_table(self)).is_stored:
            return None
        node, exprs = table.rows.node, (*table.exprs, *table.rows.hidden_columns)
        return show(Project(node, exprs)), show(optimise(node, exprs))

    def _compute(self) -> None:
        materialise(self)

    def _real_copy(self) -> Any:
        real = pending_table(self).copy().real(internals.name_of(self)) if is_pending(self) else self
        return self._real.copy(real, deep=True)


def is_pending(item: Any) -> bool:
    return isinstance(item, Lazy) and not internals.has_contents(item) and "_table" in item.__dict__


def pending_table(item: Any) -> Table:
    table: Table = vars(item)["_table"]
    return table


def cached_table(item: Any) -> Table | None:
    """Return the table that a lazy object has now, without making one."""
    state: dict[str, Any] = vars(item)
    if "_stamp" in state and [*map(id, internals.stamp(item))] != [*map(id, state["_stamp"])]:
        forget(item)
    return pending_table(item) if "_table" in state else None


def objects_with_tables() -> list[Any]:
    return list(_with_tables.values())


def pending_index(item: Any) -> Any:
    """Return the labels of a pending object's rows. They are its own, since they can be renamed in place."""
    with context.lock:
        cell = vars(item).setdefault("_index", [])
        if not cell:
            cell.append(pending_table(item).rows.index.view())
        return cell[0]


def share_axes(result: Any, frame: Any) -> Any:
    """Give a new result a frame's own index and columns, as pandas' arithmetic does, and return it."""
    if isinstance(frame, Lazy) and is_pending(result):
        is_real = not is_pending(frame)
        vars(result)["_index"] = [frame.index] if is_real else vars(frame).setdefault("_index", [])  # type: ignore[attr-defined]
        pending_table(result).names = frame.columns  # type: ignore[attr-defined]
    return result


def materialise(item: Any) -> None:
    """Give a pending object its real contents."""
    with context.lock:
        if not is_pending(item):
            return
        state = vars(item)
        with watcher.undone():
            table = pending_table(item).settled()
            real = table.real()
        if "_index" in state:
            cell = state.pop("_index")  # other objects may hold the same cell
            cell[:] = cell or [real.index]
            real.index = cell[0]
        if table.names is not None:
            real.columns, table.names = table.names, table.names.view()
        internals.move_contents(real, item)
        state.update(_table=table, _stamp=internals.stamp(item))
        if real.index.names != table.rows.index.names:
            forget(item)
        explainable(item)


def forget(item: Any) -> None:
    """Drop a real object's table, for whose sake pandas would otherwise copy whatever it writes."""
    state = vars(item)
    if "_stamp" in state:
        del state["_table"], state["_stamp"]
        _with_tables.pop(id(item), None)


def table_of(item: Any) -> Table:
    """Return the contents of a lazy object, or of a plain one that takes part in a fused call."""
    is_lazy = isinstance(item, Lazy)
    if not (is_lazy or type(item) in (pd.DataFrame, pd.Series)) or internals.has_metadata(item):
        raise Unfusable
    if not is_lazy:
        return snapshot(item if memory.is_private(item) else memory.trust(item.copy()))
    state = vars(item)
    if is_pending(item):
        table = pending_table(item)
        is_renamed = any(own.names != table.rows.index.names for own in state.get("_index", ()))
        if not is_renamed and not _is_small(table):
            return table
        materialise(item)
    if cached_table(item) is None:
        if not memory.is_private(item):
            if internals.length(item) < context.min_elements:
                return snapshot(memory.trust(item._real.copy(item)))
            raise Unfusable
        state.update(_table=snapshot(item), _stamp=internals.stamp(item))
        _with_tables[id(item)] = item
    return pending_table(item)


def _is_small(table: Table) -> bool:
    """A few rows that are scattered over a long file are not small, since each column must be decoded."""
    count = table.rows.known_count
    if count is None or count >= context.min_elements:
        return False
    return table.rows.node.scanned < context.min_elements or not table.needs_decoding


def become(item: Any, table: Table) -> None:
    """Replace an object's contents by a table. It gets its own column labels, which can change in place."""
    state = vars(item)
    internals.drop_contents(item)
    state.pop("_stamp", None)
    state.pop("_index", None)
    state.pop("_parts_taken", None)
    if max((expr.depth for expr in table.exprs), default=0) > _MAX_COLUMN_DEPTH:
        table = _shallower(table)
    is_frame = table.names is not None
    state["_table"] = Table(table.rows, table.exprs, table.names.view(), table.buffers) if is_frame else table
    _with_tables[id(item)] = item
    if table.rows.node.depth > _MAX_PLAN_DEPTH or _is_small(table):
        materialise(item)


def take_contents(item: Any, source: Any) -> None:
    """Replace a lazy object's contents by those of another object, which is not used again."""
    if is_pending(source):
        become(item, pending_table(source))
        return
    for name in ("_table", "_stamp", "_index"):
        vars(item).pop(name, None)
    _with_tables.pop(id(item), None)
    internals.move_contents(source, item)


def _shallower(table: Table) -> Table:
    """Return the table with its deepest columns computed."""
    exprs = list(table.exprs)
    for at, expr in enumerate(exprs):
        if expr.depth > _MAX_COLUMN_DEPTH:
            exprs[at] = Input(table.rows.node, expr.name, table.series(at).stored()[0])
    return Table(table.rows, exprs, table.names, table.buffers)


def pending(table: Table, name: Any = None) -> Any:
    """Return a new frame, or a Series of this name. It is a plain one if it is known to be small."""
    if _is_small(table):
        return explainable(table.real(name))
    is_series = table.names is None
    item = internals.without_contents(lazy_types[1 if is_series else 2], is_series, name)
    become(item, table)
    return item


def adopt(result: Any) -> Any:
    """Give a large plain frame or Series the lazy class, in place, and return it."""
    kind = type(result)
    if kind is pd.DataFrame or kind is pd.Series:
        if internals.length(result) >= context.min_elements:
            object.__setattr__(result, "__class__", lazy_types[result.ndim])
            memory.is_private(result)  # asked now, before an index or a group-by holds its memory too
    elif kind is tuple and len(result) == 2:
        adopt(result[0]), adopt(result[1])
    return result


def release_dropped() -> None:
    """Compute pending frames if they hold much memory that pandas would have freed by now.

    In a loop that keeps a few rows of each file, every file would otherwise stay in memory. It is called only
    when something may be about to allocate, so that `frame = frame[mask]` still fuses with what follows.
    """
    context.release_frames = None
    with context.lock:
        if memory.dropped.excess_bytes() > _MAX_DROPPED_BYTES:
            for item in objects_with_tables():
                if is_pending(item) and not pending_table(item).is_stored:
                    materialise(item)
            memory.give_back_freed()
            context.costs.note_memory_released()


def _note_drop() -> None:
    context.release_frames = release_dropped


memory.dropped.on_drop = _note_drop


def computed(result: Any) -> Any:
    """Return a result that has just been built from a program's outputs, lazy again if it is large."""
    return explainable(
        adopt(memory.trust(result)) if isinstance(result, pd.DataFrame | pd.Series) else result
    )


def size_of(item: Any) -> int:
    """Return a lazy object's number of rows, or about as many as would be read for it."""
    if internals.has_contents(item):
        return internals.length(item)
    rows = pending_table(item).rows
    return rows.node.scanned if rows.known_count is None else rows.known_count


def is_large(item: Any) -> bool:
    """Return True for a lazy object whose calls are worth recording."""
    return isinstance(item, Lazy) and (
        size_of(item) >= context.min_elements or (is_pending(item) and not _is_small(pending_table(item)))
    )


def may_take_part(item: Any) -> bool:
    """Return True if a call should compute only the rows that it picks of an object.

    It pays only while there is work to leave out, and a loop that picks again and again wants it all.
    """
    if not is_pending(item):
        return False
    state, table = vars(item), pending_table(item)
    state["_parts_taken"] = state.get("_parts_taken", 0) + 1
    is_loaded = table.is_stored and all(each.root.stored.is_loaded for each in table.buffers)  # type: ignore[union-attr]
    return not is_loaded and state["_parts_taken"] <= _MAX_PARTS


def make_plain(item: Any) -> None:
    """Give a lazy object pandas' own class again."""
    materialise(item)
    forget(item)
    object.__setattr__(item, "__class__", item._real)
