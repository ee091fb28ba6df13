"""Finds the pending frames that depend on some memory, and computes those and as few others as it can."""

from typing import Any

from gpuloom._compat import pandas as internals
from gpuloom._frame.api.contents import state
from gpuloom._frame.api.contents.buffers import Buffer
from gpuloom._frame.api.contents.table import Table
from gpuloom._frame.lower.stored import series_in_use
from gpuloom._frame.plan.nodes import Filter


def compute_possible_sharers(item: Any) -> None:
    """Compute the pending filters and edits of a real object, before its table goes.

    One that turns out to change nothing shares the object's memory, and finds it through that table.
    """
    if (table := state.cached_table(item)) is not None:
        buffers = {buffer.root for buffer in table.buffers}
        for other in state.objects_with_tables():
            if state.is_pending(other) and _may_share(buffers, state.pending_table(other)):
                state.materialise(other)


def _may_share(buffers: set[Buffer], table: Table) -> bool:
    if any(own.root.unchanged and own.root.unchanged.buffer() in buffers for own in table.buffers):
        return True
    node = table.rows.node
    while isinstance(node, Filter):
        node = node.input
        if not buffers.isdisjoint(map(node.identity.holder_of, table.exprs)):
            return True
    return False


def drop_tables_on(item: Any) -> None:
    """Leave no table, and so no pending frame, that shares or reads a real object's memory.

    Plans do not list what they read. Pending frames are therefore computed until nothing of ours is left on
    the memory: the newest first, and last those that only share stored columns.
    """
    owners = set(map(id, internals.memory_owners(item)))
    sharers = [other for other in state.objects_with_tables() if _shares(owners, other)]
    for other in sharers:
        state.materialise(other)
    for other in sharers:  # only now, since an edit shares a column only while its buffer lives
        state.forget(other)
    suspects = list(filter(state.is_pending, state.objects_with_tables()))
    suspects.sort(key=lambda other: not state.pending_table(other).is_stored)
    while suspects and any(_lies_in(owners, series) for series in series_in_use()):
        state.materialise(other := suspects.pop())
        if _lies_in(owners, other):
            state.forget(other)


def _shares(owners: set[int], item: Any) -> bool:
    if (table := state.cached_table(item)) is None:
        return False
    if not state.is_pending(item):
        return _lies_in(owners, item)
    return any(_may_lie_in(owners, buffer.root) for buffer in table.buffers)


def _may_lie_in(owners: set[int], buffer: Buffer) -> bool:
    """An unfilled buffer may turn out to be a slice of another, or an edit of it that changed nothing."""
    if buffer.stored is not None:
        return buffer.stored.is_loaded and _lies_in(owners, buffer.stored.series)
    source = buffer.unchanged or buffer.whole
    return source is not None and (earlier := source.buffer()) is not None and _may_lie_in(owners, earlier)


def _lies_in(owners: set[int], real: Any) -> bool:
    return not owners.isdisjoint(map(id, internals.memory_owners(real)))
