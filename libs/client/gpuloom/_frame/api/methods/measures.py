"""Builds a group-by's node, with the dtype of each of its outputs and the labels of its rows."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._frame.api.contents.rows import Labels, Rows, running
from gpuloom._frame.api.methods.delegation import or_unfusable, sample_of
from gpuloom._frame.api.methods.ordering import is_sortable
from gpuloom._frame.lower import costs
from gpuloom._frame.lower.groups import foresee_use_of_sums, sums_exactly
from gpuloom._frame.lower.kernels import aggregates, keys
from gpuloom._frame.lower.kernels.columns import Groups, decoded
from gpuloom._frame.plan.expressions import FLOAT64, INT64, Expr, Output, is_text
from gpuloom._frame.plan.nodes import Aggregate, Measure

#: The methods of a group-by that give one value for each group.
MEASURES = frozenset((
    "size", "count", "nunique", "sum", "prod", "mean", "median", "var", "std", "sem", "min", "max", "first",
    "last", "any", "all", "quantile", "skew", "kurt", "idxmin", "idxmax",
))  # fmt: skip
#: These only count or pick values, and so work on any dtype that can be sorted.
_PICKS = frozenset(("count", "nunique", "first", "last"))


def aggregated(
    rows: Rows, by: Sequence[Expr], measures: Sequence[Measure], sort: bool, dropna: bool
) -> tuple[Aggregate, list[Expr]]:
    """Return the node and its outputs. It runs at once if the values can decide a dtype or raise an error.

    The caller must know that the keys can be sorted with no error.
    """
    node = Aggregate(rows.node, tuple(by), tuple(measures), sort, dropna, rows.node.identity)
    foresee_use_of_sums(node.source)
    if rows.known_count is not None:
        sums_exactly(node.source, rows.known_count)
    costs.gain(rows.node.estimate * (len(by) * costs.GROUP_NS + len(measures) * costs.TAKE_NS))
    names = [
        *(key.name for key in by),
        *(f"{m.name}({', '.join(e.name for e in m.inputs)})" for m in measures),
    ]
    if all(map(is_predictable, measures)):
        dtypes = [*(key.dtype for key in by), *map(_dtype_of, measures)]
    else:
        with running(len(names)) as execution, or_unfusable():
            dtypes = [each.dtype for each in execution.rows(node).outputs]  # type: ignore[attr-defined]
    return node, [Output(node, at, *pair) for at, pair in enumerate(zip(names, dtypes, strict=True))]


def is_predictable(measure: Measure) -> bool:
    """Return True if a measure can raise no error, and if its dtype follows from those of its columns."""
    if measure.name in ("argmin", "argmax"):
        return False
    for dtype in (each.dtype for each in measure.inputs):
        if not measure.options.keys() <= {"ddof", "q", "dropna"} and dtype != FLOAT64:
            return False
        if measure.name in _PICKS:
            is_known = is_sortable(dtype)
        elif measure.name in ("min", "max"):
            is_known = dtype.kind in "biufmM" or is_text(dtype)
        else:  # a narrow sum is widened only if it overflows
            is_known = dtype.kind == "b" or (dtype.kind in "iuf" and dtype.itemsize == 8)
        if not is_known or isinstance(dtype, pd.SparseDtype):
            return False
    return True


def _dtype_of(measure: Measure) -> Any:
    if not measure.inputs:
        return INT64
    dtype = measure.inputs[0].dtype
    if isinstance(dtype, pd.CategoricalDtype) and measure.name in ("first", "last"):
        return dtype
    return _probed_dtype(measure.name, dtype, str(dtype), tuple(measure.options.items()))


@lru_cache(maxsize=256)
def _probed_dtype(name: str, dtype: Any, dtype_name: str, options: tuple[Any, ...]) -> Any:
    sample = sample_of(dtype)
    with or_unfusable():
        one_group = Groups(np.zeros(len(sample), np.int32), 1, [])
        return aggregates.aggregate(one_group, [(sample, name, dict(options))])[0].dtype


def labelled_by_keys(node: Aggregate, levels: Sequence[Expr], names: Sequence[Any]) -> Rows:
    return Rows(node, Labels(node, names, partial(_index, node, levels, names), levels))


def _index(node: Aggregate, levels: Sequence[Expr], names: Sequence[Any]) -> Any:
    with running(is_evaluation=node.memo.result is None) as execution:
        relation = execution.rows(node, levels)
        values = [decoded(execution.own(each)) for each in execution.columns(relation, levels)]
        return keys.index_of(Groups(np.arange(0), relation.length, values), names, node.sort)
