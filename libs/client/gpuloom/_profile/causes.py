"""Works out why a call or a line was not fused, from the values that it was given.

Nothing here may compute a lazy value, keep a reference, or run code of the script's.
"""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

_CO_OPTIMIZED = 0x01
#: How far above the report's own frames the frame with a fallback's arguments can be.
_MAX_DEPTH = 7


class Why(Enum):
    NO_FUSED_FORM = auto()
    KEYWORD = auto()
    DTYPE = auto()
    WARNINGS = auto()
    ARGUMENTS = auto()


class Cause(NamedTuple):
    why: Why
    #: The keyword or the dtype.
    detail: str = ""


class Operands(NamedTuple):
    """The arrays and frames that a line names."""

    #: The most elements or rows of any. It is `sys.maxsize` for a lazy one, whose length may be unknown.
    size: int
    has_frame: bool
    #: A dtype among them that kernels do not take.
    odd_dtype: str


def of_declined(form: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Cause:
    """Return why a fused form did not take these arguments."""
    from gpuloom._runtime.float_errors import float_errors_matter  # it imports NumPy

    if float_errors_matter():
        return Cause(Why.WARNINGS)
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(form).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if not takes_any and (unknown := [name for name in kwargs if name not in parameters]):
            return Cause(Why.KEYWORD, unknown[0])
    if dtype := _odd_dtype([*args, *kwargs.values()]):
        return Cause(Why.DTYPE, dtype)
    return Cause(Why.ARGUMENTS, ", ".join(f"{name}=" for name in kwargs if name != "out"))


def of_untried(frame: FrameType | None) -> Cause:
    """Return why no fused form was tried for the call that gpuloom's frames above this one are making."""
    for _ in range(_MAX_DEPTH):
        if frame is None or not str(frame.f_globals.get("__name__")).startswith("gpuloom"):
            break
        if "args" in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            found = _variables(frame, ("args", "function", "receiver", "route", "self"))
            given = [*found.get("args", ()), found.get("receiver")]
            if (accessor := found.get("self")) is not None:
                given.append(getattr(accessor, "__dict__", {}).get("_item"))
            if found.get("route") is None and not _has_fused_form(found.get("function"), accessor):
                break
            return Cause(Why.DTYPE, dtype) if (dtype := _odd_dtype(given)) else Cause(Why.ARGUMENTS)
        frame = frame.f_back
    return Cause(Why.NO_FUSED_FORM)


def _has_fused_form(function: Any, accessor: Any) -> bool:
    if accessor is not None:
        return getattr(accessor, "__dict__", {}).get("_name") in ("str", "dt", "loc", "iloc")
    dispatch = sys.modules.get("gpuloom._array.api.dispatch")
    if dispatch is None or type(function).__module__ not in ("numpy", "builtins"):
        return False
    is_bound = _class_name(getattr(function, "__self__", None)) == "numpy.ndarray"
    if is_bound or type(function).__name__ == "method_descriptor":
        return function.__name__ in dispatch.METHODS
    return type(function).__name__ == "ufunc" or dispatch.has_fused_form(function)


def operands_named(frame: FrameType, names: Iterable[str]) -> Operands | None:
    """Describe the arrays and frames that these variables hold, or return None if they hold none."""
    code = frame.f_code
    if not {"locals", "vars"}.isdisjoint(code.co_names):  # the script may be holding its own dictionary
        return None
    names = list(names)
    found = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
    if code.co_flags & _CO_OPTIMIZED:
        found |= _variables(frame, names)
    sizes = [size for item in found.values() if (size := _size(item)) is not None]
    has_frame = any(_is_pandas(item) for item in found.values())
    arrays = [item for item in found.values() if not _is_pandas(item)]
    return Operands(max(sizes), has_frame, _odd_dtype(arrays)) if sizes else None


def _variables(frame: FrameType, names: Iterable[str]) -> dict[str, Any]:
    """Return some of a function's variables, and drop the copies that Python makes of them all."""
    code, variables = frame.f_code, frame.f_locals
    found = {name: variables[name] for name in names if name in variables}
    if type(variables) is dict and sys.gettrace() is None:  # a debugger writes the dictionary back
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            variables.pop(name, None)
    return found


def _class_name(item: Any) -> str:
    return f"{type(item).__module__}.{type(item).__name__}"


def _is_pandas(item: Any) -> bool:
    return any(
        each.__name__ == "NDFrame" and each.__module__ == "pandas.core.generic" for each in type(item).__mro__
    )


def _is_lazy(item: Any) -> bool:
    return any(str(each.__module__).startswith("gpuloom._array.") for each in type(item).__mro__)


def _size(item: Any) -> int | None:
    if _is_lazy(item):
        return sys.maxsize
    if _class_name(item) == "numpy.ndarray":
        return int(item.size)
    return len(item) if _class_name(item).startswith("pandas.") and _is_pandas(item) else None


def _dtype_of(item: Any) -> Any:
    """Return the dtype of a real array, or the one that an argument such as `np.float16` stands for."""
    if _class_name(item) == "numpy.ndarray":
        return item.dtype
    if type(item) is type and item.__module__ == "numpy":
        with suppress(TypeError):  # it is abstract
            return sys.modules["numpy"].dtype(item)
    return item if type(item).__module__ == "numpy.dtypes" else None


def _odd_dtype(items: Iterable[Any]) -> str:
    """Return the first dtype that is not one of a kernel's. Of pandas' dtypes only `object` counts."""
    for item in items:
        if (dtype := _dtype_of(item)) is not None:
            if dtype.char not in "?bBhHiIlLqQfd" or not dtype.isnative:
                return str(dtype)
        elif _is_pandas(item) and _is_lazy(item) and item.ndim == 1 and str(item.dtype) == "object":
            return "object"
    return ""
