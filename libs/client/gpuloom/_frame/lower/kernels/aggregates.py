"""Reduces each group of a column to one value, as the methods of pandas' group-by do."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpuloom._compat import pandas_groupby
from gpuloom._frame.lower.kernels.columns import Array, Coded, Column, Groups, decoded, part
from gpuloom._frame.lower.kernels.grouped import by_pandas, exact_sums, moments, order_statistics, totals
from gpuloom._frame.lower.kernels.grouped.blocks import Blocks, not_a_number, value_blocks, without
from gpuloom._frame.lower.kernels.grouped.correlation import correlation
from gpuloom._frame.lower.kernels.integer_keys.encoding import ordinals_of
from gpuloom._frame.lower.kernels.integer_keys.integers import Unusual
from gpuloom._frame.lower.kernels.integer_keys.ordinals import is_ascending, stored
from gpuloom._frame.lower.kernels.sorting import by_group
from gpuloom._frame.lower.kernels.threads import filled, map_items

__all__ = ["aggregate", "correlation"]

#: A column, the name of a group-by's method, and the method's keyword arguments.
Wanted = tuple[Column | None, str, Mapping[str, Any]]
_METHODS = {"argmin": "idxmin", "argmax": "idxmax"}
_NULLABLE = frozenset(("count", "sum", "mean", "median", "min", "max", "var", "std"))
#: These arguments change nothing for the columns that have a fast path.
_DEFAULTS = {
    "numeric_only": False, "skipna": True, "engine": None, "engine_kwargs": None, "interpolation": "linear",
}  # fmt: skip


def aggregate(groups: Groups, wanted: Sequence[Wanted], is_exact: bool | None = None) -> list[Array]:
    """Return one value for each group, for each wanted aggregate. What pandas refuses raises its error.

    `size` needs no column. `argmin` and `argmax` are `idxmin` and `idxmax` with row numbers for labels.
    Sums of floats have pandas' last digits unless `is_exact`, which by default holds for long columns.
    """
    shared = _Aggregator(groups, len(groups.codes) > moments.EXACT_ROWS if is_exact is None else is_exact)
    if not len(groups.codes) or (by_pandas.is_short(len(groups.codes)) and not shared.is_exact):
        return [shared.by_pandas(*item) for item in wanted]
    results = [shared.fast(*item) for item in wanted]  # each of these shares its own work among the threads
    left = [at for at, result in enumerate(results) if result is None]
    if left:
        shared.grouper()
        for at, result in zip(left, map_items(lambda at: shared.by_pandas(*wanted[at]), left), strict=True):
            results[at] = result
    return results


class _Aggregator:
    """Computes aggregates over one grouping, and keeps what several of them can use."""

    def __init__(self, groups: Groups, is_exact: bool) -> None:
        self.groups, self.is_exact = groups, is_exact
        self._known: dict[tuple[str, int], tuple[Any, Any]] = {}

    def _once(self, what: str, source: Any, compute: Callable[[], Any]) -> Any:
        if (what, id(source)) not in self._known:
            self._known[what, id(source)] = source, compute()  # holding the source keeps its id unique
        return self._known[what, id(source)][1]

    def grouper(self) -> Any:
        return self._once(
            "grouper", None, lambda: pandas_groupby.grouper(self.groups.codes, self.groups.count)
        )

    def sizes(self) -> Any:
        return self._once("sizes", None, lambda: totals.sizes(self.groups))

    def missing(self, values: NDArray[Any]) -> Any:
        return self._once("missing", values, lambda: not_a_number(values))

    def by_pandas(self, column: Column | None, name: str, kwargs: Mapping[str, Any]) -> Array:
        if column is None:
            return self.sizes().copy()
        if name in _METHODS and not self.sizes().all():
            raise ValueError(f"Can't get {_METHODS[name]} of an empty group due to unobserved categories.")
        return by_pandas.call(self.grouper(), column, _METHODS.get(name, name), kwargs)

    def fast(self, column: Column | None, name: str, kwargs: Mapping[str, Any]) -> Array | None:
        """Return the aggregate, or None if it has no fast path."""
        if column is None:
            return self.sizes().copy()
        options = {key: value for key, value in kwargs.items() if not _is_default(name, key, value)}
        if name == "nunique" and options.keys() <= {"dropna"}:
            return self._distinct(column, bool(options.get("dropna", True)))
        if name == "count" and not options and not hasattr(column.dtype, "numpy_dtype"):
            return self._count(column)
        if name in ("min", "max", "first", "last") and isinstance(column, Coded) and not options:
            return self._pick_text(column, name)
        if not isinstance(column.dtype, np.dtype):
            return self._nullable(column, name, kwargs)
        if column.dtype.kind not in "biuf":
            return None
        values = self._once("decoded", column, partial(decoded, column))
        if name == "quantile" and options.keys() <= {"q"}:
            q = options.get("q", 0.5)
            return self._quantile(values, q) if isinstance(q, float) and 0 <= q <= 1 else None
        if name in ("var", "std", "sem") and options.keys() <= {"ddof"}:
            return self._spread(values, name, options.get("ddof", 1))
        match None if options else name:
            case "median":
                return self._quantile(values, None)
            case "sum":
                return self._sum_in_own_dtype(values)
            case "mean":
                return self._mean(values)
            case "min" | "max" if values.dtype.kind in "iu":
                result = totals.integer_extremes(self.groups, values, name == "max")
                may_be_empty = np.isin(result, (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)).any()
                return None if may_be_empty and not self.sizes().all() else result
        return None

    def _nullable(self, column: Column, name: str, kwargs: Mapping[str, Any]) -> Array | None:
        """Aggregate nullable or Arrow numbers as NumPy's, and give the result the dtype that pandas does."""
        if name not in _NULLABLE or getattr(column.dtype, "numpy_dtype", None) not in (np.int64, np.float64):
            return None
        if (values := self._once("plain", column, lambda: _as_numpy(decoded(column)))) is None:
            return None
        if (result := self.fast(values, name, kwargs)) is None:
            return None
        # A NaN that arithmetic has made, unlike that of a group with too few rows, may not count as missing.
        if result.dtype.kind == "f" and np.isnan(result).any() and np.isinf(values).any():
            return None
        one_group = pandas_groupby.grouper(np.zeros(1, np.intp), 1)
        dtype = by_pandas.call(one_group, part(column, slice(1)), name, kwargs).dtype
        if isinstance(dtype, pd.ArrowDtype):
            return pd.array(pa.array(result, dtype.pyarrow_dtype, from_pandas=True), dtype)
        return dtype.construct_array_type()(result, np.isnan(result))

    def _count(self, column: Column) -> Array | None:
        values: Array = column.values if isinstance(column, Coded) else column
        if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
            missing = self.missing(column)
        elif isinstance(values.dtype, np.dtype | pd.StringDtype | pd.CategoricalDtype | pd.DatetimeTZDtype):
            missing = pd.isna(values)
            if not missing.any():
                missing = None
            elif isinstance(column, Coded):
                missing = decoded(Coded(column.codes, missing))
        else:
            return None  # the counts have a nullable dtype
        return self.sizes() - (0 if missing is None else totals.count_where(self.groups, missing))

    def _sums_and_counts(self, values: NDArray[Any]) -> Any:
        """Return the exact sums as floats, and what gives the counts. Return None to leave both to pandas."""
        return self._once("moments", values, lambda: self._exact_sums(values)) if self.is_exact else None

    def _exact_sums(self, values: NDArray[Any]) -> Any:
        if (found := moments.sums_and_counts(self.groups, values)) is not None:
            return found[0], lambda: found[1]
        counts = partial(self._count, values)
        if values.dtype.kind != "f" and totals.adds_exactly(values):
            return totals.integer_sums(self.groups, values).astype(np.float64), counts
        values, groups = values.astype(np.float64, copy=False), self.groups
        is_finite = filled(lambda rows: np.isfinite(values[rows]), len(values), bool)
        terms = values if (is_whole := is_finite.all()) else np.where(is_finite, values, 0)
        if self._has_tiny_groups():
            sums = totals.sums_of_few(groups, terms, self.sizes(), self._exact_sums_of)
        else:
            sums = self._exact_sums_of(groups, terms)
        if sums is not None and not is_whole and (is_infinite := np.isinf(values)).any():
            left = totals.count_where(groups, is_infinite) > 0
            sums[left] = self.by_pandas(values, "sum", {})[left]
        return None if sums is None else (sums, counts)

    def _exact_sums_of(self, groups: Groups, values: NDArray[Any]) -> Any:
        return exact_sums.sums(groups, values, int(self.sizes().max(initial=0)))

    def _has_tiny_groups(self) -> bool:
        return 4 * self.groups.count >= 3 * len(self.groups.codes)

    def _sum_in_own_dtype(self, values: NDArray[Any]) -> Array | None:
        """Sums of narrow integers keep their dtype if all of them fit it."""
        if values.dtype.kind != "i":
            return self._sum(values) if values.dtype in (np.float64, np.bool_) else None
        sums = totals.integer_sums(self.groups, values)
        narrow = sums.astype(values.dtype, copy=False)
        return narrow if narrow is sums or np.array_equal(narrow, sums) else sums

    def _sum(self, values: NDArray[Any]) -> Array | None:
        if values.dtype != np.float64:
            return totals.integer_sums(self.groups, values)
        if (found := self._sums_and_counts(values)) is not None:
            return found[0].copy()
        if totals.are_small_whole_numbers(values):
            return totals.integer_sums(self.groups, values).astype(np.float64)
        if not self._has_tiny_groups() or self.missing(values) is not None:
            return None
        if is_ascending(stored(self.groups.codes, self.groups.count)):
            return None  # pandas has a faster way of its own, with other roundings, for rows in order
        return totals.sums_of_few(self.groups, values, self.sizes(), totals.compensated_sums)

    def _mean(self, values: NDArray[Any]) -> Array | None:
        if values.dtype.kind == "f" and values.dtype != np.float64:
            return None
        if (found := self._sums_and_counts(values)) is not None:
            sums, counts = found[0], found[1]()
        else:
            sums = self._sum(values) if values.dtype.kind == "f" or totals.adds_exactly(values) else None
            if sums is None or not np.isfinite(sums).all():
                return None
            counts = self.sizes()
        with np.errstate(invalid="ignore"):
            return sums / counts

    def _spread(self, values: NDArray[Any], name: str, ddof: Any) -> Array | None:
        if (values.dtype != np.float64 and values.dtype.kind not in "iu") or ddof not in (0, 1):
            return None
        if (spread := self._once("spread", values, lambda: moments.spread(self.groups, [values]))) is None:
            return None
        divisors = np.where(spread.counts > ddof, spread.counts - ddof, np.nan)
        variances = np.maximum(spread.products[0], 0) / divisors
        if name == "var":
            return variances
        return np.sqrt(variances if name == "std" else variances / spread.counts)

    def _quantile(self, values: NDArray[Any], q: float | None) -> Array | None:
        if values.dtype != np.float64 and values.dtype.kind not in "iu":
            return None
        present = partial(without, self.groups, self.missing(values))
        blocks = self._once("blocks", values, lambda: value_blocks(present(), values))
        return order_statistics.quantiles(blocks, q)

    def _pick_text(self, column: Coded, name: str) -> Array | None:
        """Choose among the texts' ranks, which spares decoding the column."""
        if not isinstance(column.dtype, pd.StringDtype) or 8 * len(column.values) > len(column):
            return None
        ranks, texts = column.values.factorize()
        order = texts.argsort()
        ranks = np.append(order.argsort(), np.nan)[ranks]
        picked = self.by_pandas(Coded(column.codes, ranks), name, {})
        return texts.take(
            np.append(order, -1)[np.nan_to_num(picked, nan=-1).astype(np.intp)], allow_fill=True
        )

    def _distinct(self, column: Column, dropna: bool) -> Array | None:
        with suppress(Unusual):
            key, _ = ordinals_of(column, ordered=False)
            return order_statistics.distinct_counts(
                self.groups, lambda: Blocks(*by_group(self.groups)), key, dropna
            )
        return None


def _as_numpy(array: Array) -> NDArray[Any] | None:
    """Return nullable numbers as NumPy's, or None if NumPy's could not tell which of them are missing."""
    missing = int(np.count_nonzero(array.isna()))
    if array.dtype.kind != "f":
        return None if missing else array.to_numpy(array.dtype.numpy_dtype)
    values: NDArray[Any] = array.to_numpy(np.float64, na_value=np.nan)
    return values if np.count_nonzero(np.isnan(values)) == missing else None


def _is_default(name: str, key: str, value: Any) -> bool:
    default = (0 if name == "sum" else -1) if key == "min_count" else _DEFAULTS.get(key, ...)
    return type(value) is type(default) and bool(value == default)
