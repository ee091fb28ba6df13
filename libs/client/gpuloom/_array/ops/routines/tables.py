"""The fused forms of NumPy's routines for indexing, ordering and statistics, in tables for the dispatch.

A form takes NumPy's own arguments, whose arrays may be lazy or real, and raises `Unfusable` to decline.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuloom._array.ops.routines import composite, creators, einsum, ranges, statistics
from gpuloom._array.ops.threaded import counting, gathers, quantiles, scans, scatters, searches, sorting
from gpuloom_compiler import unpatched as np

Form = Callable[..., Any]

METHODS: dict[str, Form] = {
    "take": gathers.take,
    "nonzero": gathers.nonzero,
    "cumsum": partial(scans.cumulative, np.add),
    "cumprod": partial(scans.cumulative, np.multiply),
    "argsort": sorting.argsort,
    "searchsorted": searches.searchsorted,
}
_BY_NAME: dict[str, Form] = {
    **METHODS,
    **{name: partial(statistics.without_nans, name) for name in statistics.NAN_REDUCTIONS},
    "take_along_axis": gathers.take_along_axis,
    "flatnonzero": gathers.flatnonzero,
    "bincount": counting.bincount,
    "histogram": counting.histogram,
    "digitize": searches.digitize,
    "interp": searches.interp,
    "nancumsum": partial(scans.cumulative_without_nans, np.add),
    "nancumprod": partial(scans.cumulative_without_nans, np.multiply),
    "sort": sorting.sort,
    "median": partial(quantiles.median, False),
    "nanmedian": partial(quantiles.median, True),
    "quantile": partial(quantiles.quantile, False, 1),
    "nanquantile": partial(quantiles.quantile, True, 1),
    "percentile": partial(quantiles.quantile, False, 100),
    "nanpercentile": partial(quantiles.quantile, True, 100),
    "average": statistics.average,
    "select": composite.select,
    "isclose": composite.isclose,
    "allclose": composite.allclose,
    "polyval": composite.polyval,
    "einsum": einsum.einsum,
    "arange": ranges.arange,
    "linspace": ranges.linspace,
    "ones": creators.ones,
    "full": creators.full,
    "meshgrid": creators.meshgrid,
}
FUNCTIONS: dict[Form, Form] = {getattr(np, name): form for name, form in _BY_NAME.items()}
#: Each of these takes the ufunc first.
UFUNC_METHODS: dict[str, Form] = {"accumulate": scans.accumulate, "at": scatters.at}
