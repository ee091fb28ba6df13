"""Running totals, shifts, ranks and `transform`: a value for each row, within groups or over all rows."""

import datetime
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gpuloom._frame.api.contents.operands import require
from gpuloom._frame.api.contents.rows import Rows
from gpuloom._frame.api.contents.state import Function, pending, table_of
from gpuloom._frame.api.contents.table import Table
from gpuloom._frame.api.groupby.aggregation import options_of
from gpuloom._frame.api.groupby.grouping import Grouping
from gpuloom._frame.api.groupby.over import over
from gpuloom._frame.api.groupby.selection import Selection
from gpuloom._frame.api.groupby.tracing import forms as traced
from gpuloom._frame.api.methods.indexing import like
from gpuloom._frame.api.methods.measures import is_predictable
from gpuloom._frame.lower.groups import foresee_use_of_sums, sums_exactly
from gpuloom._frame.lower.kernels import aggregates, windows
from gpuloom._frame.lower.kernels.columns import Array, Column, Groups
from gpuloom._frame.plan.expressions import Expr
from gpuloom._frame.plan.nodes import Measure

_SCALARS = (bool, int, float, str, type(None), np.number, np.bool_, datetime.date, datetime.timedelta)
#: The keyword arguments that each method may have.
KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("cumsum", "cumprod", "cummin", "cummax"), ("skipna",)),
    **dict.fromkeys(("ffill", "bfill"), ("limit",)),
    "diff": ("periods",),
    "pct_change": ("periods", "fill_method"),
    "rank": ("method", "ascending", "na_option", "pct"),
    "shift": ("periods", "fill_value"),
}


def running_column(
    rows: Rows,
    grouping: Grouping | None,
    column: Expr,
    name: str,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Expr:
    """Return a method such as `shift` of a column, within the groups if there are any."""
    keywords = KEYWORDS[name]
    require(len(args) <= (keywords[0] == "periods" and "periods" not in kwargs))
    options = {**dict(zip(keywords, args, strict=False)), **kwargs}
    require(options.keys() <= set(keywords), all(isinstance(each, _SCALARS) for each in options.values()))
    require(type(options.get("periods", 1)) is int)
    may_overflow = name in ("diff", "pct_change") and column.kind not in "if"

    def kernel(groups: Groups | None, own: Column) -> Array:
        return windows.transform(groups, own, name, options)

    return over(rows, grouping, name, kernel, [column], not may_overflow and "fill_value" not in options)


def broadcast_column(rows: Rows, grouping: Grouping, measure: Measure) -> Expr:
    """Return a column in which each row has its group's measure."""
    foresee_use_of_sums(identity := rows.node.identity)

    def kernel(groups: Groups, *columns: Column) -> Array:
        wanted = columns[0] if columns else None, measure.name, measure.options
        is_exact = sums_exactly(identity, len(groups.codes)) if groups.keys else False  # or it is a sample
        return windows.broadcast(groups, aggregates.aggregate(groups, [wanted], is_exact)[0])

    return over(rows, grouping, measure.name, kernel, measure.inputs, is_predictable(measure))


def _within_groups(name: str, selection: Selection, /, *args: Any, **kwargs: Any) -> Any:
    values, rows = selection.values(), selection.rows
    columns = map(selection.column, values)
    results = [running_column(rows, selection.grouping, column, name, args, kwargs) for column in columns]
    return selection.row_by_row(results, values)


def _numbered(name: str, selection: Selection, ascending: Any = True) -> Any:
    require(type(ascending) is bool, name == "cumcount" or selection.grouping.has_only_observed)
    kernel = partial(windows.transform, column=None, name=name, kwargs={"ascending": ascending})
    return pending(Table(selection.rows, [over(selection.rows, selection.grouping, name, kernel)]))


def _transform(selection: Selection, func: Any, *args: Any, **kwargs: Any) -> Any:
    if type(func) is not str:
        require(not args, not kwargs)
        return traced.transform(selection, func)
    if func in KEYWORDS or func in ("cumcount", "ngroup"):
        return METHODS[func](selection, *args, **kwargs)
    options, values = options_of(func, args, kwargs), selection.values()
    require(func not in ("idxmin", "idxmax"))
    broadcast = partial(broadcast_column, selection.rows, selection.grouping)
    if func == "size":
        is_nullable = selection.is_series and selection.column(None).kind == "?"
        sizes = broadcast(Measure(func, (selection.column(None),) if is_nullable else ()))
        return pending(Table(selection.rows, [sizes]), values[0] if selection.is_series else None)
    if options.pop("numeric_only", False):
        values = selection.numeric_values()
    results = [broadcast(Measure(func, (selection.column(value),), options)) for value in values]
    return selection.row_by_row(results, values)


def _over_all_rows(name: str, item: Any, /, *args: Any, **kwargs: Any) -> Any:
    table = table_of(item)
    require(table.exprs, args[:1] != (0,), kwargs.get("periods") != 0)  # no shift at all gives a view
    require(item.ndim == 1 or (name != "rank" and all(expr.kind in "fi" for expr in table.exprs)))
    results = [running_column(table.rows, None, column, name, args, kwargs) for column in table.exprs]
    is_idle = name in ("ffill", "bfill") and all(expr.kind in "biu" for expr in table.exprs)
    return like(item, table.view() if is_idle else table.on(table.rows, results))


METHODS: dict[str, Function] = {
    **{name: partial(_within_groups, name) for name in KEYWORDS},
    **{name: partial(_numbered, name) for name in ("cumcount", "ngroup")},
    "transform": _transform,
}
SHARED: dict[str, Function] = {name: partial(_over_all_rows, name) for name in KEYWORDS}
