"""Stands in for `arrays.py` until the script has done enough arithmetic to repay loading the front end.

NumPy does all the work meanwhile, with the bits that the front end would have given it. A private variable
holds a `DeferredArray` where it would have held a lazy array. Loading the front end turns each of those into
a lazy array in place, so an array that was made early is as private as one that was made late.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from gpuloom._array.api import call_sizes
from gpuloom._array.graph import bits, limits
from gpuloom._array.handle_slots import HandleSlots
from gpuloom._loops.operators import OPERATORS
from gpuloom._runtime.context import context
from gpuloom._script import boundary

#: NumPy's functions and methods that compute something, and that have a fused form. Ufuncs come on top.
FUSED_NAMES = frozenset((
    "sum", "prod", "mean", "var", "std", "min", "max", "amin", "amax", "argmin", "argmax", "all", "any",
    "count_nonzero", "norm", "clip", "round", "around", "where", "astype", "abs",
))  # fmt: skip
#: The calls whose fused forms have NumPy's bits at any size, with about NumPy's time for each element.
#: A call that gains too little to load the front end for has zero.
EXACT_CALLS_US = {
    **dict.fromkeys((
        "roll", "pad", "concatenate", "concat", "stack", "vstack", "hstack", "dstack", "column_stack",
        "append", "repeat", "tile", "diff", "outer", "kron", "conj", "conjugate", "take", "nonzero",
        "flatnonzero",
    ), 1e-3),
    **dict.fromkeys(("nanmin", "nanmax", "bincount", "flip", "flipud", "fliplr", "real", "imag"), 0.0),
    **dict.fromkeys((
        "gradient", "angle", "cumsum", "cumprod", "nancumsum", "nancumprod", "accumulate", "take_along_axis",
        "select", "isclose", "allclose", "polyval", "einsum", "nanargmin", "nanargmax", "at",
        "nansum", "nanprod", "nanmean", "nanvar", "nanstd", "average", "logaddexp",
    ), 4e-3),
    **dict.fromkeys((
        "sort", "argsort", "median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile",
        "histogram",
    ), 10e-3),
    **dict.fromkeys(("searchsorted", "digitize", "interp"), 30e-3),
}  # fmt: skip
#: These gain only by working on several lanes at once, and so never on a vector.
_ALONG_LANES = frozenset(("cumsum", "cumprod", "nancumsum", "nancumprod", "accumulate", "argsort"))
#: About what NumPy takes for each element in an operator or a reduction, and in a function such as `exp`.
_PASS_US, _FUNCTION_US = 1e-3, 5e-3
_FUSED_TYPE_CODES = "?bBhHiIlLfdFD"


class DeferredArray(HandleSlots):
    """Holds a real array for a private variable. Code that finds it in a frame can use it as that array."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    _real: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(real(self), name)


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(real(self), name)(*map(boundary.real, args))


_SPECIAL = ("bool", "len", "iter", "contains", "getitem", "setitem", "abs", "repr", "str", "reduce_ex")
for _name in (*_SPECIAL, *(side + name for name in OPERATORS.values() for side in ("", "r", "i"))):
    setattr(DeferredArray, f"__{_name}__", _forwarding(f"__{_name}__"))

#: Every deferred array, by its id.
_waiting: weakref.WeakValueDictionary[int, DeferredArray] = weakref.WeakValueDictionary()
#: Those whose real array no other code has seen.
_unseen: weakref.WeakValueDictionary[int, DeferredArray] = weakref.WeakValueDictionary()


def hold(array: Any, is_fresh: bool) -> Any:
    """Return what a private variable should hold for a large array. Nothing else holds one that is fresh."""
    if boundary.kind(array) is not boundary.ARRAY or not _is_plain(array):
        return array
    with context.lock:
        if not context.defers_arrays:  # another thread has loaded the front end
            return array
        held = DeferredArray()
        held._real, _waiting[id(held)] = array, held
        if is_fresh:
            _unseen[id(held)] = held
    return held


def _is_plain(array: Any) -> bool:
    """Return True for an array of numbers, or a view of one, that the front end is sure to take."""
    root = array if array.base is None else array.base
    dtype = array.dtype
    return (
        type(root) is type(array)
        and (dtype.char in _FUSED_TYPE_CODES and dtype.isbuiltin == 1 and root.dtype == dtype)
        and (root.flags.forc and root.flags.writeable and array.flags.aligned and array.flags.num >= 0)
        and 0 < array.ndim <= limits.MAX_RANK
    )


def make_all_lazy() -> None:
    """The caller holds the graph's lock."""
    for key, held in list(_waiting.items()):
        if type(held) is DeferredArray:
            boundary.front_end().become_lazy(held, held._real, is_fresh=key in _unseen)
    _waiting.clear()
    _unseen.clear()


def real(item: Any, is_fresh: bool = False) -> Any:
    with context.lock:
        if type(item) is DeferredArray:
            _unseen.pop(id(item), None)
            return item._real
    return boundary.front_end().real(item) if boundary.kind(item) is boundary.LAZY_ARRAY else item


lift = identity = stand_in = real


def is_fused_call(function: Any) -> bool:
    """Return True for a ufunc or a method of one, and for NumPy's other calls that have a fused form."""
    receiver = getattr(function, "__self__", None) if type(function).__name__.endswith("method") else None
    if "ufunc" in (type(function).__name__, type(receiver).__name__):
        return True
    is_numpys = function is abs or type(function).__module__ == "numpy" or boundary.is_large(receiver)
    name = getattr(function, "__name__", "") if is_numpys else ""
    return name in FUSED_NAMES or name in EXACT_CALLS_US


def repays_loading(name: str, operands: Sequence[Any]) -> bool:
    """Account for the operation of this name, and return True if the front end should take it."""
    if name == "matmul":  # a product of stored arrays is BLAS's in any case
        return False
    with context.lock:
        arrays = [each._real if type(each) is DeferredArray else each for each in operands]
    shapes = [each.shape[::-1] for each in arrays if boundary.kind(each) is boundary.ARRAY]
    if name in _ALONG_LANES and all(len(shape) < 2 for shape in shapes):
        library_us = 0.0
    elif name in EXACT_CALLS_US:
        args = [each for each in arrays if each is not None and type(each).__name__ != "ufunc"]
        library_us = (
            max(call_sizes.elements(name, args, {}), *map(math.prod, shapes), 0) * EXACT_CALLS_US[name]
        )
    else:
        elements = math.prod(map(max, zip_longest(*shapes, fillvalue=1)))
        if elements >= bits.LARGE:  # its bits may be a kernel's, and must not depend on when it runs
            return True
        is_cheap = name != "pow" and (name in FUSED_NAMES or name in OPERATORS.values())
        library_us = elements * (_PASS_US if is_cheap else _FUNCTION_US)
    if context.costs.should_load_front_end(library_us):
        return True
    context.count_unfused(1)
    return False


def note_last_use(item: Any) -> None:
    """Nothing is pending."""


def forget(item: Any) -> Any:
    return item


def _never(*_: Any) -> bool:
    """No work is pending, so there is none to ask about, to compute or to give NumPy's bits."""
    return False


is_pending = has_fused_method = takes_attribute = compute_together = _never
note_named = note_library_call = foresee_discrete_use = _never


def __getattr__(name: str) -> Any:
    """Every other hook needs the front end."""
    if name.startswith("__"):
        raise AttributeError(name)
    boundary.stop_deferring()
    return getattr(boundary.front_end(), name)
