"""The hook for calls. It returns the call, ready to be made from the user's own frame with no arguments."""

import functools
import importlib
import operator
import os
import sys
from abc import ABCMeta
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from types import BuiltinFunctionType, FunctionType, MethodType, UnionType
from typing import Any

from gpuloom._array.api import call_sizes
from gpuloom._compat import cpython
from gpuloom._runtime.context import context
from gpuloom._runtime.cost_model import CALL_US
from gpuloom._runtime.report import name_of
from gpuloom._script import boundary
from gpuloom._script.boundary import (
    ARRAY,
    CONTAINER,
    FRAME,
    INERT,
    LAZY_ARRAY,
    LAZY_FRAME,
    arrays,
    is_large,
    kind,
)
from gpuloom._script.hooks.operators import Recorded
from gpuloom._script.hooks.signals import deferring
from gpuloom._script.hooks.sites import sites

Call = Callable[[], Any]
#: Given only inert arguments, a function from one of these can write to no array.
_PASSIVE_PACKAGES = frozenset(("builtins", "math", "cmath", "numpy", "time"))
#: Given only inert arguments, these allocate next to nothing, so a loop's pooled buffers can stay.
_SCALAR_PACKAGES = frozenset(("math", "cmath", "time"))
_SMALL_NAMES = frozenset(("range", "enumerate", "zip", "min", "max", "abs", "round", "append", "get", "pop"))
#: These run any code, wait for another process, or write to a file that may be mapped.
_ACTIVE_NAMES = frozenset(
    ("eval", "exec", "__import__", "breakpoint", "input", "sleep", "save", "savetxt", "tofile", "memmap")
)
#: These read an array through its own methods and keep nothing of it, so they can take a lazy one.
_READERS = frozenset(map(id, (len, print, str, repr, format, float, int, bool)))
#: A script that imports `gpuloom.numpy` may share GPU memory with these. Any other expects host memory.
_GPU_LIBRARIES = frozenset(("cupy", "torch"))
_GPU_CONVERSIONS = frozenset(("asarray", "as_tensor", "from_dlpack"))
#: These functions of gpuloom's own call nothing of the script's, and write to no array.
_OWN_PASSIVE_NAMES = frozenset(("evaluate", "explain", "_to_lazy_array"))
_TAKE_FUNCTIONS = ("apply", "map")
_MAX_INERT_ITEMS = 16
#: A smaller file is read by pandas, and gets the frame front end only if its frame turns out to be long.
_LARGE_CSV_BYTES = 16 << 20
_PLACEHOLDER = getattr(functools, "Placeholder", None)  # from Python 3.14 on
_FUNCTION_TYPES = (FunctionType, MethodType, BuiltinFunctionType, type)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Call:
    context.costs.balance_us -= CALL_US
    given = [*args, *kwargs.values()]
    if _PLACEHOLDER is not None and any(each is _PLACEHOLDER for each in given):
        return _call_without_partial(function, args, kwargs)
    if type(function) not in _FUNCTION_TYPES:
        function = _users_call_method(function) or function
    underlying = function.__func__ if type(function) is MethodType else function
    receiver = function.__self__ if type(function) in (MethodType, BuiltinFunctionType) else None
    if type(underlying) is FunctionType and cpython.HOOKS in underlying.__globals__:
        if (direct := sites.direct_version(underlying, given)) is not None:
            positional = args if underlying is function else (receiver, *args)
            if any(is_large(each) or kind(each) in (FRAME, LAZY_FRAME) for each in given):
                for each in given:
                    boundary.note_named(each)
                return _holding_no_arguments(direct, positional, kwargs)
            return partial(direct, *positional, **kwargs)
        return _call_with_real_arrays(function, args, kwargs, is_passive=False)
    has_arrays = is_large(receiver) or any(map(is_large, given))
    package = _package(underlying, receiver)
    if (compiled := _compiled_result(function, package, receiver, args, kwargs)) is not None:
        return Recorded(compiled)
    has_frames = package == "numpy" and any(kind(each) is LAZY_FRAME for each in given)
    is_bulk = has_arrays or (package == "numpy" and _has_many_elements(function, receiver, args, kwargs))
    is_deferred = is_bulk and boundary.is_deferred_call(function)
    if is_deferred:
        is_deferred = not boundary.may_record(function.__name__, [receiver, *given])
    may_record = (is_bulk or has_frames) and not context.defers_arrays
    if may_record and (recorded := arrays().call(function, args, kwargs)) is not None:
        return recorded  # type: ignore[no-any-return]
    is_reader = id(function) in _READERS and (len(given) == 1 or function.__name__ in ("print", "format"))
    if is_reader and all(kind(each) in (INERT, ARRAY, LAZY_ARRAY) for each in given):
        return partial(function, *map(boundary.refreshed, args), **kwargs)
    if (function is type and len(args) == 1) or (function is isinstance and _asks_for_class(args)):
        subject = arrays().stand_in(args[0]) if kind(args[0]) in (LAZY_ARRAY, LAZY_FRAME) else args[0]
        return partial(function, subject, *args[1:], **kwargs)
    if has_arrays:
        arrays().note_library_call(_name(function), [receiver, *given])
    if kind(receiver) is LAZY_ARRAY:
        function = getattr(boundary.real(receiver), function.__name__)
        package = "numpy"
    elif package == "pandas":
        function, package = _lazy_form(function, args)
    elif package == "signal" and function is sys.modules["signal"].signal and len(args) == 2:
        args = args[0], deferring(args[1])
    is_passive = _is_passive(function, package, receiver, given)
    if not is_passive:
        boundary.expose_named(cpython.caller_of(), given)
    if package == "gpuloom" or _shares_gpu_memory(function, package):
        if getattr(function, "__name__", "") in _OWN_PASSIVE_NAMES:
            context.guarded_thread = get_ident()
        else:
            boundary.leave()
        return partial(operator.call, function, *map(boundary.refreshed, args), **kwargs)
    if has_arrays and (function is id or package in ("weakref", "_weakref")):
        arrays().keep_identities(given)
    if context.release_frames is not None and not has_frames and _may_allocate(function, package):
        context.release_frames()
    prepared = _call_with_real_arrays(function, args, kwargs, is_passive)
    if (
        is_passive
        and package not in _SCALAR_PACKAGES
        and getattr(function, "__name__", "") not in _SMALL_NAMES
    ):
        boundary.make_room()
    is_fallback = has_arrays and not is_deferred and package not in ("builtins", "weakref", "_weakref")
    if is_fallback and not _is_users_class(function):
        context.count_fallback(_name(function))
    return prepared


def call_on_lists(function: Any, /, *args: Any, **kwargs: Any) -> Call:
    """As `call`, where lists among the arguments may hold lazy arrays. Only a fused form gets those."""
    is_numpys = type(function).__name__ == "_ArrayFunctionDispatcher" and type(function).__module__ == "numpy"
    has_lazy = any(LAZY_ARRAY in map(kind, each) for each in args if type(each) in (list, tuple))
    if is_numpys and has_lazy and not context.defers_arrays:
        given = [type(e)(map(boundary.refreshed, e)) if type(e) in (list, tuple) else e for e in args]
        if (recorded := arrays().call(function, given, kwargs)) is not None:
            return recorded  # type: ignore[no-any-return]
    if not is_numpys:
        boundary.expose_named(cpython.caller_of(), [*args, *kwargs.values()])
    return call(
        function, *(boundary.real_items(e) if type(e) in (list, tuple) else e for e in args), **kwargs
    )


def _compiled_result(
    function: Any, package: str, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Return the result of a call that applies the script's function to each row, or None to make it."""
    is_vectorized = package == "numpy" and type(function).__name__ == "vectorize"
    is_method = package == "pandas" and type(function) is MethodType and function.__name__ in _TAKE_FUNCTIONS
    if not (is_vectorized or is_method):
        return None
    given = boundary.real_items([*args, *kwargs.values()])
    args, kwargs = given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))
    boundary.leave()
    rows = importlib.import_module("gpuloom._loops.rows")
    if is_vectorized:
        return rows.vectorized_result(function, args, kwargs)
    return rows.method_result(receiver, function.__name__, args, kwargs)


def _has_many_elements(function: Any, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Return True for a call of NumPy's that has large arrays in a list, or makes one from small ones."""
    name = getattr(function, "__name__", "")
    if name not in call_sizes.RULES or kind(receiver) is ARRAY:
        return False
    if name == "select" and args and type(args[0]) is list and LAZY_FRAME in map(kind, args[0]):
        return True
    return call_sizes.elements(name, args, kwargs) >= context.min_elements


def _may_allocate(function: Any, package: str) -> bool:
    """Return False for the calls that a script makes between the steps of a query on frames."""
    if package == "builtins":
        return function in (bytearray, bytes, list, tuple, dict, set, sorted)
    return package not in (*_SCALAR_PACKAGES, "datetime", "functools", "logging") and not (
        package == "pandas" and getattr(function, "__name__", "") in ("pipe", "Timestamp", "Timedelta", "col")
    )


def _holding_no_arguments(direct: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """Return the call in a form that lets the function free an argument by rebinding it, as in Python.

    A `partial` would hold the arguments until the call returns. They become the defaults of this copy of
    the function instead, and `DirectCalls.begin` clears those.
    """
    code, defaults = direct.__code__, direct.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    values = dict(zip(reversed(names), reversed(defaults), strict=False)) | kwargs
    rest, nameable = names[len(args) :], names[max(len(args), code.co_posonlyargcount) :]
    if len(args) > len(names) or not (values.keys() >= set(rest) and kwargs.keys() <= set(nameable)):
        return partial(direct, *args, **kwargs)
    direct.__defaults__ = (*args, *[values[name] for name in rest])
    boundary.handover.callee = direct
    return direct


def named_after(function: Any) -> Callable[..., Call]:
    """Return `call` for this function, under the name that errors about `*` and `**` arguments give."""
    named = partial(call, function)
    if _has_own_name(function):
        for name in ("__qualname__", "__module__"):
            setattr(named, name, getattr(function, name, None))
    return named


def _name(function: Any) -> str:
    return name_of(function if _has_own_name(function) else type(function))


def _has_own_name(function: Any) -> bool:
    """Return True for a function or class. Any other object may answer an attribute with code of its own."""
    return type(function) in _FUNCTION_TYPES or type(function).__module__ == "numpy" or _is_class(function)


def _users_call_method(item: Any) -> MethodType | None:
    """Return an object's bound `__call__`, if the script defines it."""
    for class_ in type(item).__mro__:
        if (method := vars(class_).get("__call__")) is not None:
            is_users = type(method) is FunctionType and cpython.HOOKS in method.__globals__
            return MethodType(method, item) if is_users else None
    return None


def _asks_for_class(args: Sequence[Any]) -> bool:
    """Return True if `isinstance` needs only the subject's type. A metaclass may look at the subject."""
    if len(args) != 2:
        return False
    classes = (
        args[1] if type(args[1]) is tuple else args[1].__args__ if type(args[1]) is UnionType else args[1:]
    )
    return all(
        type(each) in (type, ABCMeta) or type(each).__module__.startswith("gpuloom.") for each in classes
    )


def _is_class(item: Any) -> bool:
    """Unlike `isinstance`, this never asks the object for its `__class__`."""
    return issubclass(type(item), type)


def _call_with_real_arrays(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_passive: bool
) -> Call:
    given = boundary.real_items([*args, *kwargs.values()])
    if not is_passive:
        boundary.leave()
    return partial(
        operator.call, function, *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))
    )


def _call_without_partial(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """A `partial` would take a placeholder among the arguments for one of its own."""
    kwargs = {name: boundary.real(each) for name, each in kwargs.items()}
    caller = operator.methodcaller("call", function, *boundary.real_items(args), **kwargs)
    boundary.leave()
    return partial(caller, operator)


def _package(function: Any, receiver: Any) -> str:
    """Return the top-level package whose code a call runs, without running any code of the callee's."""
    if type(function) is FunctionType:
        module = function.__globals__.get("__name__")
    elif _is_class(function) or (type(function) is BuiltinFunctionType and function.__module__):
        module = function.__module__
    else:
        module = type(function if receiver is None else receiver).__module__
        if module == "builtins" and receiver is None:  # such as a generator's method, or a slot's wrapper
            return ""
    return module.partition(".")[0] if isinstance(module, str) else ""


def _is_users_class(function: Any) -> bool:
    return _is_class(function) and hasattr(sys.modules.get(function.__module__), cpython.HOOKS)


def _is_passive(function: Any, package: str, receiver: Any, given: Sequence[Any]) -> bool:
    """Return True if the call can neither write to a large array nor run code that might."""
    if package not in _PASSIVE_PACKAGES or getattr(function, "__name__", "") in _ACTIVE_NAMES:
        return False
    if type(receiver) in (list, dict, set) and function.__name__ in ("append", "get", "add", "items", "pop"):
        return True
    owner = "" if receiver is None else type(receiver).__name__
    if owner not in ("", "module", "Generator", "RandomState") and not _is_inert(receiver):
        return False
    return type(function).__name__ != "vectorize" and all(map(_is_inert, given))


def _is_inert(item: Any) -> bool:
    found = kind(item)
    if found is CONTAINER:
        return type(item) is range or (
            len(item) <= _MAX_INERT_ITEMS and all(kind(each) is INERT for each in item)
        )
    if found is ARRAY and item.base is None and item.size < context.min_elements:
        return not (context.reads_shared_memory and arrays().has_storage(item))  # as it has once broadcast
    return found is INERT


def _lazy_form(function: Any, args: Sequence[Any]) -> tuple[Any, str]:
    """Return a pandas function, or gpuloom's form of it if it has one, and the package of whichever it is."""
    name = getattr(function, "__name__", "")
    if type(name) is not str:  # every attribute of a `pd.col` expression is another expression
        return function, "pandas"
    is_worth_loading = name == "read_parquet" or boundary.frames.cache_info().currsize
    if name == "read_csv" and args and isinstance(args[0], str | os.PathLike) and os.path.isfile(args[0]):
        is_worth_loading = is_worth_loading or os.path.getsize(args[0]) >= _LARGE_CSV_BYTES
    front_end = boundary.frames() if is_worth_loading else None
    if front_end is not None and name in front_end.NAMES and function is getattr(sys.modules["pandas"], name):
        return front_end.mirrored(function), "gpuloom"
    return function, "pandas"


def _shares_gpu_memory(function: Any, package: str) -> bool:
    is_conversion = package in _GPU_LIBRARIES and getattr(function, "__name__", "") in _GPU_CONVERSIONS
    return is_conversion and "gpuloom.numpy" in sys.modules
