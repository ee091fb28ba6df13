"""The hooks for operators, subscripts and attributes. `compiler/expressions.py` shows their calls."""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from threading import get_ident
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
)
from typing import Any

from gpuloom._compat import cpython
from gpuloom._loops.operators import OPERATORS
from gpuloom._runtime.context import context
from gpuloom._runtime.cost_model import HOOK_US
from gpuloom._script.boundary import (
    ARRAY,
    CONTAINER,
    FRAME,
    INERT,
    LAZY_ARRAY,
    LAZY_FRAME,
    OTHER,
    arrays,
    front_end,
    handover,
    is_large,
    kind,
    leave,
    lift,
    make_room,
    may_record,
    real,
    refreshed,
)

_NUMERIC = (INERT, ARRAY, LAZY_ARRAY)
#: A lazy array answers these without its elements, and with nothing that could keep it.
_LAZY_ATTRIBUTES = frozenset(("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "T"))
#: Reading or setting an attribute through one of these runs nobody's code.
_PASSIVE_DESCRIPTORS = (
    FunctionType, MemberDescriptorType, MethodDescriptorType, GetSetDescriptorType, classmethod, staticmethod,
)  # fmt: skip


class Recorded:
    """Stands for the left operand of an operation that has been recorded, and gives its result."""

    __slots__ = ("result",)

    def __init__(self, result: Any) -> None:
        self.result = result

    def __call__(self, _: object = None) -> Any:
        return self.result


for _name in (*OPERATORS.values(), "getitem"):
    setattr(Recorded, f"__{_name}__", Recorded.__call__)


def second() -> Any:
    """Return the right operand that the hook before this one has set aside."""
    return handover.operands.pop()


def _operate(name: str, *operands: Any, temporaries: tuple[bool, bool] = (False, False)) -> Any:
    """Record the operator of this name. Return its result, or None if NumPy must compute it."""
    if not may_record(name, operands):
        return None
    return arrays().operate(name, *map(lift, operands), temporaries=temporaries)


def _broadcast_size(left: Any, right: Any) -> int:
    return math.prod(map(max, zip_longest(left.shape[::-1], right.shape[::-1], fillvalue=1)))


def binary(name: str, left: Any, right: Any) -> Any:
    context.costs.balance_us -= HOOK_US
    left_kind, right_kind = kind(left), kind(right)
    if left_kind in _NUMERIC and right_kind in _NUMERIC:
        if (
            is_large(left)
            or is_large(right)
            or (
                left_kind is right_kind is ARRAY
                and left.size * right.size >= context.min_elements
                and name != "matmul"
                and _broadcast_size(left, right) >= context.min_elements
            )
        ):
            sole = cpython.SOLE_ARGUMENT
            temporaries = cpython.references(left) <= sole, cpython.references(right) <= sole
            if (recorded := _operate(name, left, right, temporaries=temporaries)) is not None:
                left, right = Recorded(recorded), None
            else:
                left, right = real(left), real(right)
                make_room()
        elif ARRAY in (left_kind, right_kind):
            make_room()
    elif LAZY_FRAME not in (left_kind, right_kind) or OTHER in (left_kind, right_kind):
        left, right = real(left), real(right)
        if OTHER in (left_kind, right_kind):
            leave()
        else:
            make_room()
    else:
        left, right = refreshed(left), refreshed(right)
    handover.operands.append(right)
    return left


def unary(name: str, operand: Any) -> Any:
    if is_large(operand) and (recorded := _operate(name, operand)) is not None:
        return Recorded(recorded)
    if kind(operand) is OTHER:
        leave()
    return real(operand)


def identities(left: Any, right: Any) -> Any:
    """Prepare `left is right`. A lazy array that has shown its real array counts as that one."""
    left, right = (arrays().identity(each) if kind(each) is LAZY_ARRAY else each for each in (left, right))
    handover.operands.append(right)
    return left


def in_place(name: str, target: Any, operand: Any) -> Callable[[], Any]:
    """Return the call that does `target += operand`, or the like, and gives the new value."""
    context.costs.balance_us -= HOOK_US
    recorded, is_temporary = None, cpython.references(operand) <= cpython.SOLE_ARGUMENT
    if is_large(target) and kind(operand) in _NUMERIC and may_record(name, (target, operand)):
        lifted = lift(target)
        if is_temporary and kind(operand) is LAZY_ARRAY:
            arrays().note_last_use(operand)
        recorded = arrays().operate(name, lifted, lift(operand), out=lifted)
    elif kind(target) is INERT and is_large(operand):  # as in a sum that starts from zero
        recorded = _operate(name, target, operand)
    if recorded is not None:
        return Recorded(recorded)
    is_passive = kind(target) in (INERT, CONTAINER) and kind(operand) is not OTHER
    if kind(target) is not LAZY_FRAME:
        target, operand = real(target), real(operand)
    if not is_passive:
        leave()
    return partial(getattr(operator, f"i{name}"), target, operand)


def _may_record_indexing(key: Any) -> bool:
    """Return True if the front end should see a read or a write of a real array at this key."""
    indices = list(filter(is_large, key if type(key) is tuple else (key,)))
    return bool(indices) and may_record("take", indices)


def subscript(container: Any, key: Any) -> Any:
    context.costs.balance_us -= HOOK_US
    found = kind(container)
    if found is LAZY_ARRAY or (found is ARRAY and kind(key) is LAZY_ARRAY):
        if is_large(key):
            may_record("getitem", [key])
        container, key = lift(container), refreshed(key)
    elif is_large(container) and _may_record_indexing(key):
        container = lift(container)
    is_table = kind(container) is ARRAY and kind(key) is LAZY_ARRAY
    is_grid = found is OTHER and type(container).__name__ == "MGridClass"
    if (
        (is_table or is_grid)
        and not context.defers_arrays
        and (recorded := arrays().get_item(container, key))
    ):
        handover.operands.append(None)
        return recorded
    if found in (FRAME, LAZY_FRAME, OTHER) or kind(key) is OTHER:
        leave()
    if kind(container) is LAZY_ARRAY:
        context.guarded_thread = get_ident()
        try:
            container, key = Recorded(container[key]), None
        except (IndexError, TypeError, ValueError):  # NumPy raises it again, from the script's own frame
            container, key = real(container), real(key)
    elif found is not LAZY_FRAME:
        key = real(key)
        if found is ARRAY and kind(key) is ARRAY:
            make_room()
    handover.operands.append(key)
    return container


def store(value: Any, container: Any, key: Any) -> Callable[[], Any]:
    """Return the call that does `container[key] = value`."""
    context.costs.balance_us -= HOOK_US
    is_temporary = cpython.references(value) <= cpython.SOLE_ARGUMENT
    has_lazy = LAZY_ARRAY in (kind(container), kind(key), kind(value))
    if has_lazy or (is_large(container) and _may_record_indexing(key)):
        container, key, value = lift(container), refreshed(key), refreshed(value)
    found = kind(container)
    if is_temporary and found is kind(value) is LAZY_ARRAY and _is_basic(key):
        arrays().note_last_use(value)
    if found is LAZY_ARRAY and kind(value) in _NUMERIC and arrays().set_item(container, key, value):
        return Recorded(None)
    if found is not LAZY_FRAME:
        container, key, value = real(container), real(key), real(value)
    if found is not CONTAINER:
        leave()
    return partial(operator.setitem, container, key, value)


def _is_basic(key: Any) -> bool:
    return all(kind(item) is INERT for item in (key if type(key) is tuple else (key,)))


def updated(container: Any) -> Any:
    """Return the container of `container[key] += value`."""
    context.costs.balance_us -= HOOK_US
    if kind(container) in (FRAME, LAZY_FRAME, OTHER):
        leave()
    return lift(container)


def update_with(value: Any, container: Any) -> Any:
    """Return the value of `container[key] += value`. The container is None if it is not known."""
    if kind(lift(container)) is LAZY_ARRAY and kind(value) in _NUMERIC:
        context.guarded_thread = get_ident()
        if kind(value) is LAZY_ARRAY and cpython.references(value) <= cpython.SOLE_ARGUMENT:
            arrays().note_last_use(value)
        return refreshed(value)
    value = real(value)
    leave()
    return value


def owner(item: Any, name: str) -> Any:
    """Return the object whose attribute is about to be read."""
    if kind(item) is LAZY_ARRAY:
        return lift(item) if name in _LAZY_ATTRIBUTES or arrays().takes_attribute(name) else real(item)
    return receiver(item, name)


def receiver(item: Any, name: str) -> Any:
    """Return the object whose attribute is about to be read or called."""
    context.costs.balance_us -= HOOK_US
    found = kind(item)
    if found is LAZY_ARRAY:
        if arrays().has_fused_method(name):
            return lift(item)
        arrays().note_library_call(name, [item])
        return real(item)
    if found is LAZY_FRAME and name in ("values", "to_numpy"):
        front_end()
        context.guarded_thread = get_ident()
    elif found is not ARRAY and _is_watching() and _runs_code(item, name, "__getattr__"):
        leave()
    return item


def store_owner(item: Any, name: str) -> Any:
    """Return the object whose attribute is about to be set or deleted."""
    item = real(item)
    if _is_watching() and (kind(item) is not OTHER or _runs_code(item, name, "__setattr__")):
        leave()
    return item


def _is_watching() -> bool:
    return context.reads_shared_memory or context.guarded_thread is not None


def _runs_code(item: Any, name: str, special_method: str) -> bool:
    """Return True if using this attribute may call a property, or a method that intercepts attributes."""
    if issubclass(type(item), ModuleType):
        return False
    for class_ in type(item).__mro__:
        members = vars(class_)
        if any(type(members.get(each)) is FunctionType for each in (special_method, "__getattribute__")):
            return True
        if name in members:
            member = members[name]
            return hasattr(type(member), "__get__") and not isinstance(member, _PASSIVE_DESCRIPTORS)
    return False
