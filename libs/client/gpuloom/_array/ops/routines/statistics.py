"""The `nan*` reductions and `average`.

They follow the rule for sums in `bits.py`. Where that gives them NumPy's bits they run in blocks on our
threads, and otherwise they are folds in the IR, fused with the work behind them.
"""

from typing import Any

from gpuloom._array.graph.handle import Handle, dtype_of, is_array, peek
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.ops import reductions
from gpuloom._array.ops.elementwise import astype, call_ufunc, where
from gpuloom._array.ops.threaded import passes, sums
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import Fold

_EXTREMES = {"nanmin": Fold.MIN, "nanmax": Fold.MAX, "nanargmin": Fold.ARGMIN, "nanargmax": Fold.ARGMAX}
NAN_REDUCTIONS = ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", *_EXTREMES)


def _axis(a: Any, axis: Any, keepdims: Any, kinds: str) -> int | None:
    if not is_array(a) or not passes.numbers(a, kinds).ndim or type(keepdims) is not bool:
        raise Unfusable
    return None if axis is None else passes.one_axis(axis, a.ndim)


def _elements(result: Any) -> Any:
    return peek(result) if isinstance(result, Handle) else result


def without_nans(name: str, a: Any, axis: Any = None, *, keepdims: Any = False, ddof: Any = None) -> Any:
    axis = _axis(a, axis, keepdims, "f")
    if ddof is not None and (
        name not in ("nanvar", "nanstd") or type(ddof) is not int or not 0 <= ddof < 2**62
    ):
        raise Unfusable
    if reductions.is_for_library(a):
        if name in ("nanmin", "nanmax"):  # NumPy makes one pass, with no temporary
            raise Unfusable
        return sums.without_nans(name, a, axis, keepdims, ddof or 0)
    is_nan = call_ufunc(np.isnan, a)
    if name in _EXTREMES:
        return _extreme(_EXTREMES[name], a, is_nan, axis, keepdims)
    if name in ("nansum", "nanprod"):
        total = reductions.sum_ if name == "nansum" else reductions.prod
        return total(where(is_nan, int(name == "nanprod"), a), axis, keepdims=keepdims)
    return reductions.moment_without_nans(name, a, axis, keepdims, ddof or 0)


def _extreme(fold: Fold, a: Any, is_nan: Any, axis: int | None, keepdims: bool) -> Any:
    """NumPy decides what a lane with nothing finite gives, and which zero is an extreme."""
    is_least = fold in (Fold.MIN, Fold.ARGMIN)
    filled = where(is_nan, np.inf if is_least else -np.inf, a)
    best = reductions.extreme(Fold.MIN if is_least else Fold.MAX, filled, axis, None, keepdims)
    if not np.isfinite(_elements(best)).all() or not (fold.is_indexed or _elements(best).all()):
        raise Unfusable
    return reductions.extreme(fold, filled, axis, None, keepdims) if fold.is_indexed else best


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    axis = _axis(a, axis, keepdims, "biuf")
    if weights is None:
        return reductions.mean(a, axis, keepdims=keepdims)
    weights = passes.numbers(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise Unfusable
        weights = _elements(weights).reshape([-1 if at == axis else 1 for at in range(a.ndim)])
    dtype = np.result_type(dtype_of(a), dtype_of(weights), *([] if dtype_of(a).kind == "f" else [np.float64]))
    is_for_library = reductions.is_for_library(a, weights)
    if is_for_library or not isinstance(weights, Handle):
        scale = _elements(weights).sum(axis, dtype, keepdims=keepdims)
    else:
        scale = _elements(reductions.sum_(weights, axis, dtype, None, keepdims))
    if not scale.all():
        raise Unfusable
    if is_for_library:
        return sums.weighted(a, weights, dtype, axis, keepdims) / scale
    products = call_ufunc(np.multiply, astype(a, dtype, copy=False), weights)
    return reductions.sum_(products, axis, keepdims=keepdims) / scale
