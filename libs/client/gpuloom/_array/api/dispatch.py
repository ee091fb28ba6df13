"""Routes a NumPy call: to the graph if it can be recorded, or else to real NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, TracebackType
from typing import Any

from gpuloom._array.api import call_sizes
from gpuloom._array.checking.repeat import checked
from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.handle import Handle, is_array, is_worth_fusing, unlabelled
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.interop.fallback import fall_back
from gpuloom._array.interop.gpu_sharing import borrowed, is_gpu_array
from gpuloom._array.ops import elementwise, reductions, shaping, views
from gpuloom._array.ops.routines import composite
from gpuloom._array.ops.routines import tables as routines
from gpuloom._array.ops.threaded import gathers
from gpuloom._runtime.context import context
from gpuloom._runtime.float_errors import float_errors_matter
from gpuloom._runtime.report import name_of
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import Fold

Function = Callable[..., Any]

_NUMPYS_OWN_TYPES = ("_ArrayFunctionDispatcher", "builtin_function_or_method")


def _is_numpys(function: Any) -> bool:
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__")).startswith("numpy.")
    return type(function).__name__ in _NUMPYS_OWN_TYPES


#: Both a function and a method, with the same arguments after the array.
_SHARED: dict[str, Function] = {
    "sum": reductions.sum_,
    "prod": reductions.prod,
    "mean": reductions.mean,
    "var": partial(reductions.spread, False),
    "std": partial(reductions.spread, True),
    "min": partial(reductions.extreme, Fold.MIN),
    "max": partial(reductions.extreme, Fold.MAX),
    "argmin": partial(reductions.extreme, Fold.ARGMIN),
    "argmax": partial(reductions.extreme, Fold.ARGMAX),
    "all": partial(reductions.truth, Fold.MIN),
    "any": partial(reductions.truth, Fold.MAX),
    "dot": reductions.dot,
    "clip": elementwise.clip,
    "round": elementwise.round_,
    "ravel": views.ravel,
    "swapaxes": views.swapaxes,
}
METHODS: dict[str, Function] = {
    **_SHARED,
    "astype": elementwise.astype,
    "copy": views.copy,
    "fill": views.fill,
    "flatten": views.flatten,
    "reshape": views.reshape,
    "transpose": views.transpose,
    **shaping.METHODS,
    **routines.METHODS,
}
ATTRIBUTES = shaping.ATTRIBUTES
#: These forms check all their arguments themselves, so their arrays may be real, in lists, or absent.
_FREE_FORMS: dict[Function, Function] = {**shaping.FUNCTIONS, **routines.FUNCTIONS}
FUNCTIONS: dict[Function, Function] = {
    **{getattr(np, name): function for name, function in _SHARED.items()},
    np.amin: _SHARED["min"],
    np.amax: _SHARED["max"],
    np.clip: elementwise.clip_function,
    np.around: elementwise.round_,
    np.where: elementwise.where,
    np.count_nonzero: reductions.count_nonzero,
    np.linalg.norm: reductions.norm,
    np.astype: lambda x, dtype, /, *, copy=True: elementwise.astype(x, dtype, copy=copy),
    np.copy: lambda a, order="K": views.copy(a, order),
    np.array: views.array,
    np.asarray: views.as_array,
    np.asanyarray: views.as_array,
    np.from_dlpack: lambda x, /: views.get_item(x, ...),
    np.ascontiguousarray: views.as_contiguous,
    np.reshape: lambda a, /, shape: views.reshape(a, shape),
    np.transpose: lambda a, axes=None: views.transpose(a, axes),
    np.expand_dims: views.expand_dims,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.zeros_like: partial(views.like, np.zeros),
    np.ones_like: partial(views.like, np.ones),
    np.empty_like: partial(views.like, np.empty),
    np.full_like: partial(views.like, np.full),
    **_FREE_FORMS,
}
# A script may have replaced one of NumPy's functions before this module was loaded. Its own must be called.
FUNCTIONS = {real: fused for real, fused in FUNCTIONS.items() if _is_numpys(real)}
#: These take other libraries' GPU arrays too.
_CONVERSIONS = frozenset((np.array, np.asarray, np.asanyarray, np.from_dlpack))
#: What `record` gives when NumPy must take the call.
DECLINED = object()
#: In a longer list, only this many items are looked at for a large array.
_MAX_LISTED = 64


def record(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], real: Function | None = None
) -> Any:
    """Return the fused function's result, or DECLINED. `real` is the library's own form, for `run --check`.

    Fused code raises no floating-point flags, so a script that acts on them runs eagerly.
    """
    if float_errors_matter():
        return DECLINED
    with context.lock:
        backlog.cut_long_chains()
        try:
            if context.is_checking and real is not None:
                return checked(function, real, args, kwargs)
            return function(*args, **kwargs)
        except Unfusable:
            return DECLINED
        except TypeError as error:
            if not _is_from_the_call(error.__traceback__):
                raise
            return DECLINED  # it has arguments that the fused version does not take


def _is_from_the_call(entry: TracebackType | None) -> bool:
    """Return True if an error came before the fused function had a frame."""
    inner = entry and entry.tb_next
    if inner is not None and inner.tb_frame.f_code is checked.__code__:
        inner = inner.tb_next
    return inner is None


def has_fused_form(function: Function) -> bool:
    return function in FUNCTIONS


def record_method(array: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    fused = METHODS.get(name)
    if fused is None or not isinstance(array, Handle) or not is_worth_fusing(array):
        return DECLINED
    return record(fused, (array, *args), kwargs, getattr(np.ndarray, name))


def record_attribute(array: Handle, name: str) -> Any:
    fused = ATTRIBUTES.get(name)
    return DECLINED if fused is None else record(fused, (array,), {})


def _is_large_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    items = (item for arg in args for item in (arg[:_MAX_LISTED] if type(arg) in (list, tuple) else (arg,)))
    return any(map(is_worth_fusing, items)) or call_sizes.elements(name, args, kwargs) >= context.min_elements


def record_function(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    fused = FUNCTIONS.get(function)
    if fused is not None and function is np.select and len(args) > 1:
        args = [list(map(unlabelled, arg)) if type(arg) is list else unlabelled(arg) for arg in args]
    if function is np.where and len(args) == 1 and is_worth_fusing(args[0]):
        return record(gathers.nonzero, args, kwargs, function)
    if fused is not None and function in _FREE_FORMS:
        return (
            record(fused, args, kwargs, function)
            if _is_large_call(function.__name__, args, kwargs)
            else DECLINED
        )
    if function is np.where:
        args = [unlabelled(arg) for arg in args]
    if fused is None or not args or not (is_array(args[0]) or function is np.where):
        return DECLINED
    if not any(isinstance(arg, Handle) for arg in args) or not any(map(is_worth_fusing, args)):
        return DECLINED
    return record(fused, args, kwargs, function)


def call_function(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in _CONVERSIONS and args and is_gpu_array(args[0]):
        args = (borrowed(args[0]), *args[1:])
    result = record_function(function, args, kwargs)
    return fall_back(name_of(function), function, args, kwargs) if result is DECLINED else result


def record_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if method == "outer" and _is_large_call(method, args, kwargs):
        return record(partial(shaping.ufunc_outer, ufunc), args, kwargs, ufunc.outer)
    if method in routines.UFUNC_METHODS and _is_large_call(method, args, kwargs):
        return record(partial(routines.UFUNC_METHODS[method], ufunc), args, kwargs, getattr(ufunc, method))
    if not any(map(is_worth_fusing, (*args, *kwargs.get("out", ())))):
        return DECLINED
    if method == "reduce" and is_array(args[0]):
        return record(partial(reductions.reduce_ufunc, ufunc), args, kwargs, ufunc.reduce)
    if method != "__call__":
        return DECLINED
    if ufunc is np.logaddexp:
        return record(composite.logaddexp, args, kwargs, ufunc)
    if ufunc is np.matmul:
        return record(reductions.dot, args, kwargs, ufunc)
    return record(partial(elementwise.call_ufunc, ufunc), args, kwargs, ufunc)
