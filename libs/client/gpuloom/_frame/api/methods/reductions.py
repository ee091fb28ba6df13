"""The methods that reduce a column to a scalar or to its distinct values. They run at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._frame.api.contents.operands import is_columns, is_rows, require
from gpuloom._frame.api.contents.rows import running
from gpuloom._frame.api.contents.state import Function, computed, table_of
from gpuloom._frame.api.contents.table import Table
from gpuloom._frame.api.methods.delegation import or_unfusable
from gpuloom._frame.api.methods.measures import aggregated
from gpuloom._frame.api.methods.nullable import is_nullable
from gpuloom._frame.api.methods.ordering import is_sortable
from gpuloom._frame.api.methods.statistics import across_columns, numbers_of
from gpuloom._frame.lower import aggregates, costs
from gpuloom._frame.lower.kernels import keys
from gpuloom._frame.lower.kernels.columns import Array, decoded, series_of
from gpuloom._frame.plan.expressions import is_text, walk
from gpuloom._frame.plan.nodes import Measure
from gpuloom._frame.plan.scalars import is_present


def _reduce(name: str, item: Any, numeric_only: Any, options: dict[str, Any]) -> Any:
    """Return a statistic of a Series, or of each column of a frame."""
    table = numbers_of(table_of(item)) if numeric_only else table_of(item)
    require(table.exprs, all(expr.dtype != object for expr in table.exprs))
    if item.ndim == 2 and name != "count":
        if all(is_nullable(expr.dtype) for expr in table.exprs):
            return _reduce_nullable(name, table, options)
        # pandas reduces a frame block by block, and only these dtypes then give what each Series would.
        dtypes = {str(expr.dtype) for expr in table.exprs}
        require(dtypes <= {"int64", "float64"} or dtypes == {"bool"}, table.rows.count > 1)
    measures = [
        Measure("sum", (is_present(e),))
        if name == "count" and e.kind == "s"
        else Measure(name, (e,), options)
        for e in table.exprs
    ]
    with running(len(walk(table.exprs))) as execution:
        rows, mask = execution.masked_rows(table.rows.node, table.exprs)
        execution.read(rows, table.exprs if mask is None else [])
        with or_unfusable():
            results = aggregates.over_all(execution, rows, mask, measures)
    costs.gain(rows.length * len(walk(table.exprs)))
    return computed(results[0] if item.ndim == 1 else pd.Series(np.array(results), table.names.view()))


def _reduce_nullable(name: str, table: Table, options: dict[str, Any]) -> Any:
    """Have pandas reduce nullable or Arrow columns and choose the result's dtype. It needs no row labels."""
    columns = table.rows.columns(table.exprs)
    with running(is_evaluation=False), or_unfusable():
        frame = pd.DataFrame(dict(enumerate(map(series_of, columns))), copy=False)
        result = getattr(frame, name)(**options)
    return computed(result.set_axis(table.names.view()))


def _reduction(name: str) -> Function:
    def fused(item: Any, axis: Any = 0, *, skipna: Any = True, numeric_only: Any = False, **rest: Any) -> Any:
        """Reduce as the method does. `rest` has `ddof`, and the `dtype` and `out` that NumPy passes."""
        options = {"ddof": rest.pop("ddof")} if "ddof" in rest and name in ("var", "std") else {}
        require(item.ndim == 1 or axis is not None, skipna is True, type(numeric_only) is bool)
        require(all(key in ("dtype", "out") and value is None for key, value in rest.items()))
        require(name != "median" or not rest)
        require(name not in ("any", "all", "min", "max") or "dtype" not in rest)
        require(name not in ("any", "all") or numeric_only is False)
        if is_columns(axis) and item.ndim == 2:
            return across_columns(name, numbers_of(table_of(item)) if numeric_only else table_of(item))
        require(is_rows(axis))
        return _reduce(name, item, numeric_only, options)

    return fused


def _count(item: Any, **options: Any) -> Any:
    if item.ndim == 2 and options.keys() == {"axis"} and is_columns(options["axis"]):
        return across_columns("count", table_of(item))
    require(not options)
    return _reduce("count", item, False, {})


def _on_values(series: Any, method: str, *args: Any) -> Any:
    """Have pandas call a method on a Series' values, for which it needs no labels."""
    table = table_of(series)
    require(table.exprs[0].dtype.kind in "biufmM" or is_text(table.exprs[0].dtype))
    [column] = table.rows.columns(table.exprs)
    with running(is_evaluation=False), or_unfusable():
        own = series_of(column)
        own.name = series.name
        return getattr(own, method)(*args)


def _quantile(series: Any, q: Any = 0.5, interpolation: str = "linear") -> Any:
    return computed(_on_values(series, "quantile", q, interpolation))


def _label_of(method: str, series: Any) -> Any:
    """Do `idxmax` or `idxmin`. The class of the whole index decides whether the label is a Python `int`."""
    position = int(_on_values(series, method))
    return table_of(series).rows.index[position]


def _grouped(table: Table, measures: Sequence[Measure], sort: bool, dropna: bool) -> list[Array]:
    """Return the distinct values of a Series, and measures of the rows that have each."""
    [expr] = table.exprs
    require(is_sortable(expr.dtype), expr.kind != "?" or expr.dtype.kind in "iU")
    node, outputs = aggregated(table.rows, table.exprs, measures, sort, dropna)
    with running(len(outputs)) as execution:
        return [
            decoded(execution.own(each)) for each in execution.columns(execution.rows(node, outputs), outputs)
        ]


def _unique(series: Any) -> Any:
    return computed(_grouped(table_of(series), [], sort=False, dropna=False)[0])


def _nunique(series: Any, dropna: bool = True) -> int:
    table = table_of(series)
    require(is_sortable(table.exprs[0].dtype))
    [column] = table.rows.columns(table.exprs)
    with running(is_evaluation=False):
        return keys.count_distinct(column, bool(dropna))


def _value_counts(
    series: Any, normalize: bool = False, sort: bool = True, ascending: bool = False, *, dropna: bool = True
) -> Any:
    """Do `value_counts`. Equal counts keep the order of the categories, or of each value's first row."""
    table = table_of(series)
    [expr] = table.exprs
    if expr.kind == "?":  # the counts of nullable and Arrow values have a dtype of that family
        return computed(_on_values(series, "value_counts", normalize, sort, ascending, None, dropna))
    values, sizes = _grouped(table, [Measure("size", ())], sort=expr.kind == "c", dropna=bool(dropna))
    require(len(values))
    if expr.kind == "c":
        codes = np.arange(len(expr.dtype.categories) + (values.codes[-1] < 0))
        every = np.zeros(len(codes), np.int64)
        every[values.codes] = sizes
        codes[len(expr.dtype.categories) :] = -1
        values, sizes = pd.Categorical.from_codes(codes, dtype=expr.dtype), every
    counts = pd.Series(sizes, pd.Index(values, name=series.name), name="count")
    counts = counts.sort_values(ascending=ascending, kind="stable") if sort else counts
    return computed((counts / counts.sum()).rename("proportion") if normalize else counts)


SHARED: dict[str, Function] = {
    **{
        name: _reduction(name) for name in ("sum", "mean", "min", "max", "median", "var", "std", "any", "all")
    },
    "count": _count,
}
SERIES: dict[str, Function] = {
    "idxmax": partial(_label_of, "argmax"),
    "idxmin": partial(_label_of, "argmin"),
    "quantile": _quantile,
    "nunique": _nunique,
    "unique": _unique,
    "value_counts": _value_counts,
}
