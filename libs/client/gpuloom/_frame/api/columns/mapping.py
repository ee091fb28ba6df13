"""The calls that look each value up: `map`, `apply`, `replace`, `cut` and `qcut`."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._array.graph.limits import Unfusable
from gpuloom._compat.pandas import values_of
from gpuloom._frame.api.columns import pure_functions
from gpuloom._frame.api.contents.missing import holds_anywhere
from gpuloom._frame.api.contents.operands import require
from gpuloom._frame.api.contents.rows import Rows
from gpuloom._frame.api.contents.state import Function, Lazy, pending, table_of
from gpuloom._frame.api.methods.delegation import (
    computed_now,
    constants,
    deferred,
    immediate,
    on_arrays,
    row_by_row,
)
from gpuloom._frame.api.methods.elementwise import each_column, of_series
from gpuloom._frame.api.methods.membership import is_in
from gpuloom._frame.lower.kernels.columns import series_of
from gpuloom._frame.lower.kernels.lookups import by_value
from gpuloom._frame.plan.expressions import FLOAT64, Expr, is_text, kind_of
from gpuloom._loops.rows import method_result


def _map(series: Any, func: Any, na_action: Any = None) -> Any:
    require(na_action is None or (type(na_action) is str and na_action == "ignore"))
    if type(func) is dict or isinstance(func, pd.Series):
        return each_column(series, partial(_looked_up, func, na_action))
    return each_column(series, partial(_mapped, func, lambda s, pure: s.map(pure, na_action), na_action))


def _apply(series: Any, func: Any) -> Any:
    return each_column(series, partial(_mapped, func, lambda s, pure: s.apply(pure), None))


def _looked_up(mapper: Any, na_action: Any, rows: Rows, expr: Expr) -> Expr:
    require(expr.dtype != object)
    if type(mapper) is not dict:
        require(isinstance(mapper, Lazy) or type(mapper) is pd.Series)
        mapper = mapper.to_pandas() if isinstance(mapper, Lazy) else mapper
        holds_missing = kind_of(mapper.dtype) in "fsM"  # a key that is not found then changes no dtype
        if holds_missing and expr.kind == kind_of(mapper.index.dtype) == "i" and mapper.index.is_unique:
            take = partial(_taken, mapper.index.copy(deep=True), values_of(mapper).copy())
            return row_by_row(rows, "map", take, expr, by_value)
    return immediate(rows, "map", lambda series: series.map(mapper, na_action), expr)


def _taken(index: Any, values: Any, keys: Any) -> Any:
    return series_of(pd.api.extensions.take(values, index.get_indexer(keys), allow_fill=True))


def _mapped(function: Any, method: Function, na_action: Any, rows: Rows, expr: Expr) -> Expr:
    require(expr.kind in "biuf" or is_text(getattr(expr.dtype, "categories", expr).dtype))
    pure = pure_functions.as_pure(function)
    if expr.dtype == FLOAT64 and na_action is None:
        with suppress(Unfusable):
            return pure_functions.traced(rows, pure, expr)

    def apply(series: Any) -> Any:
        if (result := method_result(series, "map", (function, na_action), {})) is not None:
            return result
        result = method(series, pure)
        if result.dtype == object and len(result) < rows.count:  # rows must not come to share a list
            require(set(map(type, result)) <= set(pure_functions.PLAIN))
        return result

    return immediate(rows, "map", apply, expr)


def _replace(item: Any, to_replace: Any, *value: Any, **options: Any) -> Any:
    require(len(value) <= 1, options.keys() <= {"value", "regex"}, type(options.get("regex", False)) is bool)
    given, options = constants((to_replace, *value)), constants(options)
    if "value" in options:
        require(not value)
        given = (*given, options.pop("value"))
    require(item.ndim == 1 or not _has_none(given))  # pandas would make objects of the column's whole block
    is_nested = type(to_replace) is dict and any(type(each) is dict for each in to_replace.values())
    if item.ndim == 1 or not is_nested:
        require(item.ndim == 1 or len(given) == 1 or dict not in map(type, given))
        return each_column(item, partial(_replaced, given, options), is_edit=True)
    require(len(given) == 1, all(type(each) is dict and each for each in to_replace.values()))
    table = table_of(item)
    exprs = list(table.exprs)
    for name, own in given[0].items():
        exprs[table.place(name)] = _replaced((own,), options, table.rows, table.column(name))
    return pending(table.edited(exprs))


def _has_none(given: Any) -> bool:
    parts = given.values() if type(given) is dict else given if type(given) in (list, tuple) else ()
    return given is None or any(map(_has_none, parts))


def _replaced(given: tuple[Any, ...], options: dict[str, Any], rows: Rows, expr: Expr) -> Expr:
    require(expr.dtype != object)

    def function(series: Any) -> Any:
        return series.replace(*given, **options)

    is_mapping = type(given[0]) is dict
    old = _as_list(given[0])
    new = list(given[0].values()) if is_mapping else _as_list(given[-1])
    if not options.get("regex") and _holds_none_of(rows, expr, old):
        deferred("replace", function, expr)  # this finds any error in the arguments
        return expr
    if expr.kind == "s":
        keeps_dtype = all(type(each) is str or each is np.nan for each in new)
    else:
        keeps_dtype = all(type(each) is float or (type(each) is int and abs(each) < 2**53) for each in new)
        keeps_dtype &= expr.dtype == FLOAT64
    if keeps_dtype and not options.get("regex"):
        return deferred("replace", function, expr)
    return immediate(rows, "replace", function, expr)


def _as_list(given: Any) -> list[Any]:
    return list(given) if type(given) in (dict, list, tuple) else [given]


def _holds_none_of(rows: Rows, expr: Expr, values: list[Any]) -> bool:
    """Return True if `replace` surely finds nothing in a column, as in most columns of a frame."""
    numbers = [each for each in values if type(each) in (int, float) and abs(each) < 2**53]
    infinities = sum(type(each) is float and math.isinf(each) for each in values)
    words = sum(type(each) is str for each in values)
    if expr.kind == "s":
        return len(numbers) + infinities == len(values)
    if expr.kind == "f":
        return words == len(values)
    if expr.kind in "biu" and len(numbers) + infinities + words == len(values):
        return not (numbers and holds_anywhere(rows, is_in(expr, numbers)))
    return expr.dtype.kind in "biuM" and infinities == len(values)


def _options(options: dict[str, Any]) -> dict[str, Any]:
    require(not options.get("retbins"))
    return {name: _sequence(each) for name, each in options.items()}


def _sequence(given: Any) -> Any:
    is_array = type(given) is np.ndarray and given.dtype != object
    return given.copy() if is_array else given if type(given) is range else constants(given)


def _cut(x: Any, bins: Any, **options: Any) -> Any:
    options = _options({"bins": bins, **options})

    def change(rows: Rows, expr: Expr) -> Expr:
        function = partial(pd.cut, **options)
        if expr.kind in "iuf" and not pd.api.types.is_scalar(bins) and options.get("labels") is not False:
            return row_by_row(rows, "cut", function, expr, by_value)
        return immediate(rows, "cut", function, expr)

    return of_series(x, change)


def _qcut(x: Any, q: Any, **options: Any) -> Any:
    function = partial(on_arrays, partial(pd.qcut, **_options({"q": q, **options})))
    return of_series(x, lambda rows, expr: computed_now(rows, "qcut", function, [expr]))


SHARED: dict[str, Function] = {"replace": _replace}
SERIES: dict[str, Function] = {"apply": _apply, "map": _map}
FUNCTIONS: dict[str, Any] = {"cut": _cut, "qcut": _qcut}
