"""The methods that compute each row by itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._frame.api.contents.buffers import Buffer
from gpuloom._frame.api.contents.operands import mask, operand, require
from gpuloom._frame.api.contents.rows import Rows
from gpuloom._frame.api.contents.state import Function, Lazy, become, pending, share_axes, table_of
from gpuloom._frame.api.contents.table import Table
from gpuloom._frame.api.methods import edits, formulas, nullable
from gpuloom._frame.api.methods.formulas import ARITHMETIC
from gpuloom._frame.api.methods.indexing import like
from gpuloom._frame.api.methods.membership import is_in
from gpuloom._frame.plan.expressions import BOOL, Expr, is_text
from gpuloom._frame.plan.scalars import call, is_missing, is_present

_ROUND_COPIES_INTEGERS = np.lib.NumpyVersion(np.__version__) >= "2.4.0"


def each_column(item: Any, change: Callable[[Rows, Expr], Expr], is_edit: bool = False) -> Any:
    """Apply `change` to every column. The result of an edit shares the columns that stay as they were."""
    table = table_of(item)
    require(table.exprs)
    exprs = [change(table.rows, expr) for expr in table.exprs]
    return like(item, table.edited(exprs) if is_edit else table.on(table.rows, exprs))


def of_series(item: Any, change: Callable[[Rows, Expr], Expr], is_edit: bool = False) -> Any:
    """Do as `each_column` does, for one of pandas' functions, which may be given anything."""
    require(isinstance(item, Lazy) and isinstance(item, pd.Series))
    return each_column(item, change, is_edit)


def _common_name(*items: Any) -> Any:
    names = [item.name for item in items if isinstance(item, pd.Series)]
    require(all(name is None or isinstance(name, str | int) for name in names))
    return names[0] if all(name == names[0] for name in names) else None


def binary(ufunc: np.ufunc, is_reflected: bool, item: Any, other: Any) -> Any:
    require(not isinstance(other, pd.DataFrame), item.ndim == 1 or pd.api.types.is_scalar(other))
    table = table_of(item)
    second = operand(table.rows, other)
    pairs = [(second, expr) if is_reflected else (expr, second) for expr in table.exprs]
    require(pairs)
    result = table.on(table.rows, [formulas.operate(table.rows, ufunc, a, b, len(pairs)) for a, b in pairs])
    return pending(result, _common_name(item, other)) if item.ndim == 1 else share_axes(pending(result), item)


def _in_place(ufunc: np.ufunc, series: Any, other: Any) -> Any:
    table = table_of(series)
    result = formulas.operate(table.rows, ufunc, table.exprs[0], operand(table.rows, other))
    become(series, Table(table.rows, [result]))
    return series


def array_ufunc(series: Any, ufunc: np.ufunc, method: str, *items: Any) -> Any:
    require(method == "__call__", ufunc.nout == 1, not any(isinstance(i, pd.DataFrame) for i in items))
    if ufunc in formulas.COMPARISONS or ufunc in ARITHMETIC.values():  # pandas makes these its operators
        return binary(ufunc, items[0] is not series, series, items[items[0] is series])
    require(ufunc is not np.positive)
    rows = table_of(series).rows
    result = call(ufunc, *(operand(rows, item) for item in items))
    return pending(Table(rows, [result]), _common_name(*items))


def _where(keeps: bool, series: Any, cond: Any, other: Any = np.nan) -> Any:
    def change(rows: Rows, expr: Expr) -> Expr:
        chosen = nullable.as_numpy(rows, mask(rows, cond))
        require(chosen.dtype == BOOL)
        chosen = call(np.invert, chosen) if keeps else chosen
        return edits.replaced(expr, chosen, operand(rows, other), rows)

    return each_column(series, change, is_edit=True)


def _clip(series: Any, lower: Any = None, upper: Any = None) -> Any:
    return each_column(series, lambda rows, expr: edits.clip(rows, expr, lower, upper), is_edit=True)


def _by_place(item: Any, table: Table, given: Any) -> dict[int, Any]:
    """Return `given` for every column, or for some of a frame's if it is a dictionary by column name."""
    require(table.exprs)
    if type(given) is not dict or item.ndim == 1:
        return dict.fromkeys(range(len(table.exprs)), given)
    return {table.place(name): own for name, own in given.items()}


def _by_name(item: Any, given: Any, change: Callable[[Rows, Expr, Any], Expr]) -> Any:
    table = table_of(item)
    exprs = list(table.exprs)
    for at, own in _by_place(item, table, given).items():
        exprs[at] = change(table.rows, exprs[at], own)
    return like(item, table.edited(exprs))


def _fillna(item: Any, value: Any) -> Any:
    def change(rows: Rows, expr: Expr, own: Any) -> Expr:
        require(pd.api.types.is_scalar(own) or (item.ndim == 1 and isinstance(own, pd.Series)))
        return edits.fill_missing(expr, operand(rows, own))

    return _by_name(item, value, change)


def _between(series: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    require(inclusive in ("both", "neither", "left", "right"))
    above = binary(np.greater_equal if inclusive in ("both", "left") else np.greater, False, series, left)
    return above & binary(np.less_equal if inclusive in ("both", "right") else np.less, False, series, right)


def _unary(ufunc: np.ufunc, item: Any) -> Any:
    return each_column(item, partial(formulas.unary, ufunc))


def _round(item: Any, decimals: Any = 0) -> Any:
    """pandas copies each column that it rounds, even if no value changes."""
    table = table_of(item)
    exprs, buffers = list(table.exprs), table.view().buffers
    for at, own in _by_place(item, table, decimals).items():
        require(type(own) is int)
        if item.ndim == 1 or not (is_text(exprs[at].dtype) or exprs[at].kind == "c"):
            exprs[at] = edits.rounded(table.rows, exprs[at], own)
            if exprs[at] is not table.exprs[at] or _ROUND_COPIES_INTEGERS:
                buffers[at] = Buffer(buffers[at].block, is_copy=True)
    return like(item, Table(table.rows, exprs, table.names, buffers))


def _elementwise(formula: Function) -> Function:
    return lambda item: each_column(item, lambda _, expr: formula(expr))


_UNARY = {"__neg__": np.negative, "__invert__": np.invert, "__abs__": np.absolute, "abs": np.absolute}
SHARED: dict[str, Function] = {
    **{f"__{name}__": partial(binary, ufunc, False) for name, ufunc in ARITHMETIC.items()},
    **{f"__r{name}__": partial(binary, ufunc, True) for name, ufunc in ARITHMETIC.items()},
    **{name: partial(binary, ufunc, False) for name, ufunc in list(ARITHMETIC.items())[:7]},
    **{name: partial(binary, ufunc, False) for ufunc, name in formulas.COMPARISONS.items()},
    **{name.strip("_"): partial(binary, ufunc, False) for ufunc, name in formulas.COMPARISONS.items()},
    **{name: partial(_unary, ufunc) for name, ufunc in _UNARY.items()},
    **dict.fromkeys(("isna", "isnull"), _elementwise(is_missing)),
    **dict.fromkeys(("notna", "notnull"), _elementwise(is_present)),
    "astype": lambda item, dtype: _by_name(item, dtype, edits.as_type),
    "div": partial(binary, np.divide, False),
    "fillna": _fillna,
    "round": _round,
}
SERIES: dict[str, Function] = {
    **{f"__i{name}__": partial(_in_place, ufunc) for name, ufunc in ARITHMETIC.items()},
    "__array_ufunc__": array_ufunc,
    "between": _between,
    "clip": _clip,
    "isin": lambda s, values: each_column(s, lambda _, expr: is_in(expr, values)),
    "mask": partial(_where, False),
    "where": partial(_where, True),
}
