"""Computes measures, by group or over all rows: in one kernel if that pays, or else column by column."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpuloom._array.graph.execution.eager import exact_sum
from gpuloom._array.graph.limits import Unfusable
from gpuloom._frame.lower import calls, filters, fused_aggregates
from gpuloom._frame.lower.evaluation import Evaluation
from gpuloom._frame.lower.filters import Mask
from gpuloom._frame.lower.groups import groups_of, sums_exactly
from gpuloom._frame.lower.kernels import aggregates, columns
from gpuloom._frame.lower.kernels.columns import Array, Column, Groups
from gpuloom._frame.lower.kernels.grouped.moments import EXACT_ROWS
from gpuloom._frame.lower.kernels.keys import GroupKeys
from gpuloom._frame.lower.kernels.threads import map_slices
from gpuloom._frame.lower.relations import Relation
from gpuloom._frame.lower.stored import Stored
from gpuloom._frame.plan.expressions import FLOAT64, Expr, kind_of
from gpuloom._frame.plan.nodes import Aggregate, Measure
from gpuloom._runtime.context import context
from gpuloom_compiler.runtime.errors import CompilerUnavailable


def by_groups(
    evaluation: Evaluation, rows: Relation, mask: Mask | None, node: Aggregate
) -> list[Stored | None]:
    """Return a group-by's keys and then its measures."""
    measures = [each for each in node.measures if each is not None]
    adds = any(each.name in ("sum", "mean") for each in measures)
    is_exact = adds and sums_exactly(
        node.source, rows.length if mask is None else int(np.count_nonzero(mask))
    )
    try:
        if adds and not (is_exact or (context.costs.always_fuse and not node.source.has_discrete_use)):
            raise Unfusable
        arrays: list[Column] = fused_aggregates.by_groups(evaluation, rows, mask, node, measures)
    except (Unfusable, CompilerUnavailable):
        arrays = _by_groups(evaluation, filters.kept(rows, mask), node, measures, is_exact)
    stored = map(Stored.of, arrays)
    return [None if each is None else next(stored) for each in (*node.keys, *node.measures)]


def _by_groups(
    evaluation: Evaluation, rows: Relation, node: Aggregate, measures: Sequence[Measure], is_exact: bool
) -> list[Column]:
    exprs = [*node.keys, *(expr for each in measures for expr in each.inputs)]
    found = dict(zip(exprs, evaluation.columns(rows, exprs), strict=True))
    by = [found[key] for key in node.keys]
    groups = groups_of(rows.identity if rows.is_whole else None, node.keys, by, node.sort, node.dropna)
    assert isinstance(groups.keys, GroupKeys)
    levels = []
    for at, key in enumerate(node.keys):
        is_whole = groups.count == rows.length and not node.sort and key.dtype.kind != "f"
        stored = evaluation.stored(rows, key) if is_whole else None  # each row is a group of its own
        levels.append(groups.keys.column(at) if stored is None else stored.column.copy())
    return [*levels, *of_groups(groups, found, measures, is_exact)]


def of_groups(
    groups: Groups, found: Mapping[Expr, Column], measures: Sequence[Measure], is_exact: bool | None = None
) -> list[Array]:
    """Return each measure, given the columns that they read."""
    wanted = [(found[each.inputs[0]] if each.inputs else None, each.name, each.options) for each in measures]
    return _separate(aggregates.aggregate(groups, wanted, is_exact), list(found.values()))


def _separate(arrays: Sequence[Array], inputs: list[Any]) -> list[Array]:
    """Return the arrays in memory of their own, since one may be an input, or serve two measures."""
    separate: list[Array] = []
    for array in arrays:
        separate.append(array.copy() if calls.is_view(array, [*inputs, *separate]) else array)
    return separate


def over_all(
    evaluation: Evaluation, rows: Relation, mask: Mask | None, measures: Sequence[Measure]
) -> list[Any]:
    """Return a scalar for each measure, as the method of a Series does."""
    with suppress(Unfusable, CompilerUnavailable):
        return fused_aggregates.over_all(evaluation, rows, mask, measures)
    found = evaluation.columns(filters.kept(rows, mask), [each.inputs[0] for each in measures])
    return list(map(_of_column, found, measures))


def _of_column(column: Column, measure: Measure) -> Any:
    """A long column's sum is exact, as it is in a kernel, so that it has the same bits on either path."""
    is_number = column.dtype == FLOAT64 or (measure.name == "mean" and kind_of(column.dtype) in "iu")
    if measure.name in ("sum", "mean") and is_number and not measure.options and len(column) > EXACT_ROWS:
        values = columns.decoded(column)
        with np.errstate(all="ignore"):
            if np.isnan(total := exact_sum(values, FLOAT64)):
                values = np.concatenate(map_slices(lambda rows: _present(values[rows]), len(values)))
                total = exact_sum(values, FLOAT64)
        if np.isfinite(total) and len(values):
            return np.float64(total / len(values) if measure.name == "mean" else total)
    return getattr(columns.series_of(column), measure.name)(**measure.options)


def _present(values: Array) -> Array:
    return values[~np.isnan(values)]
