"""The part of the hooks that needs the array front end. Until that pays, `deferred.py` stands in for it."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from threading import get_ident
from typing import Any

from gpuloom._array.api import dispatch
from gpuloom._array.api.dispatch import DECLINED
from gpuloom._array.api.lazy_array import OPERATOR_UFUNCS, LazyArray
from gpuloom._array.graph import identities
from gpuloom._array.graph.backlog import backlog, make_room, settle
from gpuloom._array.graph.buffers.shared_reads import shared_reads
from gpuloom._array.graph.handle import Handle, Labelled, is_array
from gpuloom._array.graph.identities import forget, identity, lift, real
from gpuloom._array.graph.operations import expanded
from gpuloom._array.graph.storage import has_storage
from gpuloom._array.graph.writes import note_last_use
from gpuloom._array.handle_slots import HandleSlots
from gpuloom._array.interop.fallback import note_library_call
from gpuloom._array.ops.routines import creators
from gpuloom._array.ops.threaded import gathers
from gpuloom._runtime.context import context
from gpuloom._runtime.report import name_of
from gpuloom._script.hooks.operators import Recorded
from gpuloom_compiler import unpatched as np

__all__ = [
    "forget",
    "has_storage",
    "identity",
    "lift",
    "make_room",
    "note_last_use",
    "note_library_call",
    "real",
    "settle",
]

_EMPTY = np.empty(0)
#: From this size on, NumPy's operators overwrite an operand that nothing else holds.
_ELIDED_BYTES = 256 << 10
forget_shared_copies, release_dropped = shared_reads.forget_copies, shared_reads.release_dropped


def become_lazy(held: Any, array: Any, is_fresh: bool) -> None:
    """Turn a deferred array into the lazy array that stands for its real one."""
    model = lift(array, is_fresh)
    if model is array:  # other code has given it a form that the engine cannot address
        model = lift(np.empty(2, np.uint8))
        model._identity, model._storage.pinned = lambda: array, True
    for name in HandleSlots.__slots__[1:]:
        setattr(held, name, getattr(model, name))
    held.__class__ = LazyArray


def operate(
    name: str, *operands: Any, out: Any = None, temporaries: tuple[bool, bool] = (False, False)
) -> Any:
    """Record the operator of this name. Return its result, or None if NumPy must compute it.

    `temporaries` says of each operand whether only the interpreter's stack holds it.
    """
    ufunc = OPERATOR_UFUNCS[name]
    if not any(isinstance(operand, Handle) for operand in operands):
        operands = _broadcast(operands)
    if not any(isinstance(operand, Handle) for operand in operands):
        return None
    if name == "mul" and temporaries[1] and _holds_product(*operands[::-1]):
        if not (temporaries[0] and _holds_product(*operands)):
            operands = operands[::-1]
    elif name == "pow" and type(operands[1]) is int and operands[1] == 2 and operands[0].dtype.kind == "c":
        ufunc, operands = np.square, operands[:1]
    context.guarded_thread = get_ident()
    result = dispatch.record_ufunc(ufunc, "__call__", operands, {} if out is None else {"out": (out,)})
    if result is DECLINED:
        note_library_call(ufunc.__name__, operands)
        context.count_fallback(name_of(ufunc))
    return None if result is DECLINED else result


def _broadcast(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return two small arrays with the first as a lazy view of their result's shape, if they have one."""
    if len(operands) != 2 or not all(map(is_array, operands)) or operands[0].size >= context.min_elements:
        return operands
    try:
        shape = np.broadcast(*operands).shape
    except ValueError:
        return operands
    if context.holds_spare_memory:  # no dropped input can lend the result its memory
        make_room()
    return lift(expanded(operands[0].copy("K"), shape)), operands[1]


def _holds_product(array: Any, other: Any) -> bool:
    """Return True if NumPy would multiply in this complex array, were it a temporary.

    It then takes that array as the first factor, and the order of complex factors can change a last digit.
    """
    if not isinstance(array, LazyArray) or array.dtype.kind != "c":
        return False
    if not array._is_owner or array.nbytes < _ELIDED_BYTES:
        return False
    other = other if is_array(other) else np.asarray(other)
    is_alike = not other.ndim or other.shape == array.shape
    return is_alike and np.can_cast(other.dtype, array.dtype)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Recorded | None:
    """Record a call of NumPy's. Return what gives its result, or None if it must be made as written."""
    if function is abs:
        function = np.absolute
    elif str(type(function).__module__).startswith("gpuloom.") or _is_mirrored(function):
        function = getattr(function, "__wrapped__", function)
    receiver = getattr(function, "__self__", None) if type(function).__name__.endswith("method") else None
    context.guarded_thread = get_ident()
    if type(function) is np.ufunc or type(receiver) is np.ufunc:
        if "out" in kwargs or any(issubclass(type(arg), Labelled) for arg in args):
            kwargs = dict(kwargs)
            out = kwargs.get("out")
            if not is_array(out):
                return None
            kwargs["out"] = (_lifted(out),)
        ufunc, method = (function, "__call__") if receiver is None else (receiver, function.__name__)
        result = dispatch.record_ufunc(ufunc, method, list(map(_lifted, args)), kwargs)
    elif is_array(receiver):
        result = dispatch.record_method(
            _lifted(receiver), function.__name__, list(map(_lifted, args)), kwargs
        )
    elif type(function).__module__ in ("numpy", "builtins") and dispatch.has_fused_form(function):
        result = dispatch.record_function(function, list(map(_lifted, args)), kwargs)
    else:
        return None
    return None if result is DECLINED else Recorded(result)


def get_item(container: Any, key: Any) -> Recorded | None:
    """Record a subscript of `np.mgrid`, or of a small array by a lazy one. Return None to leave it."""
    context.guarded_thread = get_ident()
    result = DECLINED
    with suppress(IndexError, TypeError, ValueError):  # NumPy raises it again, from the script's own frame
        if container is np.mgrid:
            result = dispatch.record(creators.mgrid, (key,), {}, container.__getitem__)
        elif type(container) is np.ndarray:
            result = dispatch.record(gathers.get_item, (container, key), {}, operator.getitem)
    return None if result is DECLINED else Recorded(result)


def set_item(array: LazyArray, key: Any, value: Any) -> bool:
    """Do `array[key] = value` and return True, unless it must raise or warn from the script's own frame."""
    is_complex = (
        value.dtype.kind == "c" if is_array(value) else isinstance(value, complex | np.complexfloating)
    )
    if is_complex and array.dtype.kind != "c":
        return False
    context.guarded_thread = get_ident()
    try:
        array[key] = value
    except (IndexError, TypeError, ValueError, OverflowError):
        return False
    return True


def _is_mirrored(function: Any) -> bool:
    return type(function).__name__ == "function" and str(function.__module__).startswith("gpuloom.numpy")


def _lifted(item: Any) -> Any:
    is_large = type(item) is LazyArray or (type(item) is np.ndarray and item.size >= context.min_elements)
    return lift(item) if is_large else item


def has_fused_method(name: str) -> bool:
    return name in dispatch.METHODS and name != "fill"


def takes_attribute(name: str) -> bool:
    """Return True if a lazy array should answer for this attribute, which may record work."""
    if name in dispatch.ATTRIBUTES:
        context.guarded_thread = get_ident()
    return name in dispatch.ATTRIBUTES


def note_named(array: Handle) -> None:
    array._storage.value.lineage.name()


def foresee_discrete_use(array: Handle) -> None:
    array._storage.value.lineage.foresee_discrete_use()


def is_pending(array: Handle) -> bool:
    return array._storage.value.vector is None


def compute_together(lazy: Sequence[Handle]) -> None:
    with context.lock:
        backlog.compute(array._storage.value for array in lazy if not array._storage.value.is_traced)


def keep_identities(items: Sequence[Any]) -> None:
    for item in items:
        if type(item) is LazyArray:
            identities.keep(item)


def stand_in(item: Any) -> Any:
    """Return an object of the type that a lazy array or frame has without gpuloom."""
    if isinstance(item, Labelled):
        return object.__new__(item._real)  # type: ignore[attr-defined]
    return _EMPTY if type(item) is LazyArray else item
