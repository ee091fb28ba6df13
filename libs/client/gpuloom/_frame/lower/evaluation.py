"""Computes expressions on the rows of relations.

Numbers are recorded in the array graph, whose cost model runs them as a kernel, on a device, or with NumPy.
Everything else is a call on whole columns. What one plan computes is kept until that plan has run, and longer
only in the buffer of a column that the script holds, where pandas would have had it too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloom._array.graph import evaluation
from gpuloom._array.graph.values import View
from gpuloom._array.ops import columns as ir_columns
from gpuloom._frame.lower import calls
from gpuloom._frame.lower.kernels import columns
from gpuloom._frame.lower.kernels.columns import Coded, Column, Positions
from gpuloom._frame.lower.kernels.threads import map_items
from gpuloom._frame.lower.relations import Concatenated, Joined, Relation, Taken, taken
from gpuloom._frame.lower.stored import Stored, array_of, frozen_view
from gpuloom._frame.plan.expressions import (
    ArrayInput,
    Call,
    Expr,
    Field,
    IsIn,
    Linked,
    Map,
    Over,
    RowNumber,
    Stacked,
)

Key = tuple[Relation, Expr]
_QUICK_TESTS = frozenset(("isna", "equal", "not_equal"))


def fetch(*views: View) -> list[NDArray[Any]]:
    """Compute the views together and return their elements."""
    values = [ir_columns.whole(view).value if view.layout.shape else view.value for view in views]
    evaluation.compute(values)
    return [value.vector.fetch() for value in values if value.vector is not None]


class Evaluation:
    def __init__(self) -> None:
        self._columns: dict[Key, Column] = {}
        self._views: dict[Key, View] = {}
        self._positions: dict[tuple[Relation, Relation], Positions | None] = {}
        self._sides: dict[tuple[Relation, int], tuple[Relation, Positions | None]] = {}
        #: The arrays that were made here and that nothing outside holds yet, by id.
        self._unowned: dict[int, Column] = {}

    def columns(self, relation: Relation, exprs: Sequence[Expr]) -> list[Column]:
        """Return several columns, which share their reads and their kernel."""
        self.read(relation, exprs)
        keys = [self._resolve(relation, expr) for expr in exprs]
        maps = [key for key in dict.fromkeys(keys) if isinstance(key[1], Map) and self._is_due(*key)]
        views = [self.view(*key) for key in maps]
        for key, flat in zip(maps, fetch(*views), strict=True):
            self._keep(key, self._made(array_of(flat, key[1].dtype)))
        return [self.column(relation, expr) for expr in exprs]

    def column(self, relation: Relation, expr: Expr) -> Column:
        key = self._resolve(relation, expr)
        if key not in self._columns:
            self._keep(key, self._compute(*key))
        return self._columns[key]

    def view(self, relation: Relation, expr: Expr) -> View:
        """Return a column of numbers or times as a value of the array graph, which may be pending."""
        key = relation, expr = self._resolve(relation, expr)
        if key not in self._views:
            if isinstance(expr, Map) and self._is_due(relation, expr):
                inputs = [self.view(relation, e) if isinstance(e, Expr) else e for e in expr.inputs]
                self._views[key] = ir_columns.each_row(expr.op, inputs, relation.length)
            elif isinstance(expr, ArrayInput) and self.positions(relation, _owner(relation, expr)) is None:
                self._views[key] = expr.view
            else:
                stored = self.stored(relation, expr)
                column = None if stored else self.column(relation, expr)
                stored = stored or self.stored(relation, expr)  # computing it may have filled a buffer
                self._views[key] = stored.view if stored else frozen_view(columns.decoded(column))
        return self._views[key]

    def stored(self, relation: Relation, expr: Expr) -> Stored | None:
        """Return the stored column that has just these rows of an expression, if there is one."""
        relation, expr = self._resolve(relation, expr)
        source, found = self._source(relation, expr)
        return found if isinstance(found, Stored) and self.positions(relation, source) is None else None

    def remember(self, relation: Relation, expr: Expr, column: Column) -> None:
        """Take a column that was computed some other way."""
        self._keep((relation, expr), self._made(column))

    def own(self, column: Column) -> Column:
        """Return the column in memory that nothing else has, which takes no copy if it was just made."""
        if isinstance(column, Coded) or self._unowned.pop(id(column), None) is not None:
            return column
        return column.copy()

    def positions(self, relation: Relation, ancestor: Relation) -> Positions | None:
        """Return each row's position in a relation that it was taken from, or None if they are the same."""
        if relation is ancestor:
            return None
        if (relation, ancestor) not in self._positions:
            child = next(each for each in relation.lineage() if getattr(each, "parent", None) is ancestor)
            assert isinstance(child, Taken)
            self._positions[relation, ancestor] = _composed(child.positions, self.positions(relation, child))
        return self._positions[relation, ancestor]

    def read(self, relation: Relation, exprs: Sequence[Expr]) -> None:
        """Read from their files, side by side, the columns that the expressions need."""
        wanted: dict[Stored, tuple[Key, Positions | None]] = {}  # a column serves one thread at a time
        pending = [(relation, expr) for expr in exprs]
        seen = set()
        while pending:
            if (key := self._resolve(*pending.pop())) in seen:
                continue
            seen.add(key)
            source, found = self._source(*key)
            if isinstance(found, Stored) and found.is_slow:
                wanted[found] = key, self.positions(key[0], source)
            elif found is None and not _is_expanded(key[0]):
                pending += [(key[0], each) for each in key[1].operands]
        if len(wanted) > 1:
            read = map_items(lambda stored: stored.take(wanted[stored][1]), list(wanted))
            for (key, positions), column in zip(wanted.values(), read, strict=True):
                self._keep(key, column if positions is None else self._made(column))

    def _resolve(self, relation: Relation, expr: Expr) -> Key:
        """Follow a column through joins to the side that it comes from, unless that side has gaps."""
        while isinstance(expr, Linked) and self._source(relation, expr)[1] is None:
            side, gaps = self._side(relation, expr.side)
            if gaps is not None or vars(expr).get("dtype", expr.inner.dtype) != expr.inner.dtype:
                break
            relation, expr = side, expr.inner
        return relation, expr

    def _side(self, relation: Relation, at: int) -> tuple[Relation, Positions | None]:
        """Return the same rows as rows of one side of their join; or with gaps, the side and positions."""
        if (relation, at) not in self._sides:
            *_, join = relation.lineage()
            assert isinstance(join, Joined)
            positions = _composed(join.positions[at], self.positions(relation, join))
            has_gaps = positions is not None and positions.min(initial=0) < 0
            side = join.sides[at]
            self._sides[relation, at] = (side, positions) if has_gaps else (taken(side, positions), None)
        return self._sides[relation, at]

    def _source(self, relation: Relation, expr: Expr) -> tuple[Relation, Stored | Column | None]:
        """Return the nearest relation on which the column exists, with the column; or else None for it."""
        for each in relation.lineage():
            holder = each.identity.holder_of(expr) if each.identity and each.is_whole else None
            is_owner = isinstance(expr, Field) and expr.owner.identity is each.identity
            stored = (each.stored(expr) if is_owner else None) or (holder and holder.stored)  # type: ignore[arg-type]
            if stored is not None:
                return each, stored
            if (each, expr) in self._columns:
                return each, self._columns[each, expr]
        return relation, None

    def _is_due(self, relation: Relation, expr: Expr) -> bool:
        """Return True if an expression has yet to be computed, and is best computed on just these rows."""
        return self._source(relation, expr)[1] is None and not _is_expanded(relation)

    def _compute(self, relation: Relation, expr: Expr) -> Column:
        source, found = self._source(relation, expr)
        if found is None:
            if isinstance(expr, Linked):
                return self._made(self._with_gaps(relation, expr))
            source = _owner(relation, expr) if isinstance(expr, Field) else relation
            if isinstance(expr, RowNumber):
                positions = self.positions(relation, source)
                return self._made(
                    np.arange(relation.length) if positions is None else positions.astype(np.int64)
                )
            if source is relation and not (_is_expanded(relation) and not isinstance(expr, Field)):
                return self._compute_here(relation, expr)
            source = relation.parent if source is relation and isinstance(relation, Taken) else source
            found = self.column(source, expr)
        positions = self.positions(relation, source)
        if isinstance(found, Stored):
            return found.take(None) if positions is None else self._made(found.take(positions))
        return found if positions is None else self._made(columns.take(found, positions))

    def _compute_here(self, relation: Relation, expr: Expr) -> Column:
        match expr:
            case Map():
                return self._made(array_of(fetch(self.view(relation, expr))[0], expr.dtype))
            case ArrayInput():
                return fetch(expr.view)[0]
            case Call() if (column := self._for_quick_test(relation, expr)) is not None:
                return calls.apply(expr.function, [column])
            case Call():
                return calls.apply(expr.function, self.columns(relation, expr.operands))
            case IsIn():
                return self._made(expr.keys.contains(self.column(relation, expr.operands[0])))
            case Over():
                inputs = self.columns(relation, expr.reads)
                result = expr.function(relation.length, *inputs)
                expr.stored = Stored.of(result.copy() if calls.is_view(result, inputs) else result)
                return expr.stored.column
        assert isinstance(expr, Stacked) and isinstance(relation, Concatenated)
        parts = [self.column(*pair) for pair in zip(relation.parts, expr.parts, strict=True)]
        return self._made(calls.stacked(parts))

    def _for_quick_test(self, relation: Relation, call: Call) -> Column | None:
        """Return the text that a call reads as it is stored, if encoding it would cost more than the call."""
        if call.name not in _QUICK_TESTS or len(call.operands) != 1:
            return None
        stored = self.stored(relation, call.operands[0])
        return stored and stored.unencoded()

    def _with_gaps(self, relation: Relation, expr: Linked) -> Column:
        """Return a column of a side that some rows lack, or would have lacked without a later filter."""
        side, positions = self._side(relation, expr.side)
        if positions is None:
            return columns.decoded(self.column(side, expr.inner)).astype(expr.dtype)
        if 4 * len(positions) < side.length:  # a long side is then read only where it is needed
            is_found = positions >= 0
            side, positions = taken(side, positions[is_found]), np.where(is_found, is_found.cumsum() - 1, -1)
        column = self.column(side, expr.inner)
        if expr.otherwise is None:
            return columns.take_with_gaps(column, positions)
        other, others = self._side(relation, 1 - expr.side)
        both = calls.stacked([column, self.column(other, expr.otherwise)])
        others = np.arange(relation.length) if others is None else others
        return columns.take(both, np.where(positions < 0, len(column) + others.astype(np.int64), positions))

    def _made(self, column: Column) -> Column:
        self._unowned[id(column)] = column
        return column

    def _keep(self, key: Key, column: Column) -> None:
        relation, expr = key
        self._columns[key] = column
        holder = relation.identity.holder_of(expr) if relation.identity and relation.is_whole else None
        if holder is not None and holder.takes_results and self.stored(relation, expr) is None:
            holder.fill(Stored.of(self.own(column)), 8 * relation.length)


def _owner(relation: Relation, field: Field) -> Relation:
    owner = relation.owner_of(field)
    assert owner is not None, "the plan was made without this field"
    return owner


def _is_expanded(relation: Relation) -> bool:
    """Return True if the rows repeat those of a shorter relation, as a join's do those of a small table."""
    return isinstance(relation, Taken) and relation.length > relation.parent.length


def _composed(outer: Positions | None, inner: Positions | None) -> Positions | None:
    return inner if outer is None else outer if inner is None else columns.gather(outer, inner)
