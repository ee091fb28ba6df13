"""The boundary of instrumented code: arrays become lazy on their way in, and real on their way out.

NumPy may not be loaded yet, and most scripts never make a large array. This module therefore knows objects
only by the names of their types, and imports the hooks for arrays and frames when it first meets a large one.
"""

import gc
import importlib
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache, partial
from types import FrameType, FunctionType, ModuleType
from typing import Any

from gpuloom._compat import cpython
from gpuloom._runtime.context import context


class Kind(Enum):
    #: A number, text, type or the like, whose use runs nobody's code and writes to no array.
    INERT = auto()
    #: A built-in container or range, which is read without running anybody's code.
    CONTAINER = auto()
    ARRAY = auto()
    LAZY_ARRAY = auto()
    FRAME = auto()
    #: A lazy frame or Series, or one of its indexers or group-bys. These take lazy arrays as they are.
    LAZY_FRAME = auto()
    OTHER = auto()


INERT, CONTAINER, ARRAY, LAZY_ARRAY, FRAME, LAZY_FRAME, OTHER = Kind
_KINDS_BY_NAME = {
    **dict.fromkeys(
        ("int", "float", "complex", "bool", "str", "bytes", "NoneType", "slice", "ellipsis"), INERT
    ),
    **dict.fromkeys(("type", "numpy.errstate"), INERT),
    **dict.fromkeys(("list", "tuple", "dict", "set", "frozenset", "range"), CONTAINER),
    "numpy.ndarray": ARRAY,
    "pandas.DataFrame": FRAME,
    "pandas.Series": FRAME,
}
#: A longer tuple or list that a call returns holds no lazy array, and its frames are not made lazy.
MAX_SEARCHED_ITEMS = 32
#: A longer text is data, and names no variable.
_MAX_QUERY_LENGTH = 20_000
#: By the type's id, because a lazy frame's class equals pandas' own. An entry dies with its type.
_kinds: dict[int, tuple[Kind, object]] = {}
#: Restarts each loop or function that has gone over to its version as written.
stopped_sites: dict[object, Callable[[], None]] = {}


class _Handover(threading.local):
    """What one hook passes to the next. None of the script's own code runs between the two."""

    def __init__(self) -> None:
        self.operands: list[Any] = []
        #: The remaining items of a loop that has just given up.
        self.rest: Iterable[Any] | None = None
        #: The function that is about to be called with its arguments as its defaults.
        self.callee: FunctionType | None = None


handover = _Handover()


def kind(item: Any) -> Kind:
    known = _kinds.get(id(type(item)))
    return known[0] if known is not None else _classify(type(item))


def _classify(class_: type) -> Kind:
    names = [f"{each.__module__}.{each.__name__}".removeprefix("builtins.") for each in class_.__mro__]
    if any(name.startswith("gpuloom._array.graph.") for name in names):  # a library has made it
        stop_deferring()
    if "gpuloom._array.handle_slots.HandleSlots" in names:
        found = LAZY_ARRAY
    elif "gpuloom._array.graph.handle.TakesLazyArrays" in names:
        found = LAZY_FRAME
    elif names[0].startswith("numpy.") and (
        "numpy.number" in names or names[0] == "numpy.bool" or "numpy.dtype" in names
    ):
        found = INERT
    else:
        found = _KINDS_BY_NAME.get(names[0].replace("core.frame.", "").replace("core.series.", ""), OTHER)
    _kinds[id(class_)] = found, weakref.ref(class_, partial(_kinds.pop, id(class_)))
    return found


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off the garbage collector, whose passes over a new syntax tree or module would find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def front_end() -> ModuleType:
    with context.lock, collector_paused():  # a signal handler waits, or it would find half a module
        return importlib.import_module("gpuloom._script.hooks.arrays")


@cache
def _deferred() -> ModuleType:
    with context.lock:
        return importlib.import_module("gpuloom._script.hooks.deferred")


def arrays() -> ModuleType:
    """Return the hooks for large arrays: the front end's, or their stand-ins while it is not needed."""
    return _deferred() if context.defers_arrays else front_end()


def stop_deferring() -> None:
    """Make large arrays lazy from now on, including those that private variables hold already."""
    with context.lock:
        if context.defers_arrays and _deferred.cache_info().currsize:
            _deferred().make_all_lazy()
        context.defers_arrays = False


def may_record(name: str, operands: Sequence[Any]) -> bool:
    """Return True if the front end should see this operation, which has a large operand."""
    if context.defers_arrays and _deferred().repays_loading(name, operands):
        stop_deferring()
    return not context.defers_arrays


def is_deferred_call(function: Any) -> bool:
    """Return True for a call that the front end would record, had it been loaded."""
    return context.defers_arrays and _deferred().is_fused_call(function)


@cache
def frames() -> ModuleType | None:
    """Return the lazy forms of pandas' functions, or None if this pandas cannot be made lazy."""
    stop_deferring()
    front_end()
    with collector_paused():
        return importlib.import_module("gpuloom._frame").front_end()  # type: ignore[no-any-return]


def is_large(item: Any) -> bool:
    """Return True for a lazy array, and for a real one that is worth making lazy."""
    found = kind(item)
    return found is LAZY_ARRAY or (found is ARRAY and item.size >= context.min_elements)


def lift(item: Any, is_fresh: bool = False) -> Any:
    """Return a large real array as a lazy one on the same memory, and anything else as it is."""
    if not is_large(item):
        return item
    _note_size(item)
    return arrays().lift(item, is_fresh)


def _note_size(array: Any) -> None:
    if kind(array) is ARRAY and array.size > 2 * context.costs.largest_array:
        context.costs.largest_array = array.size
        while stopped_sites:
            stopped_sites.popitem()[1]()


def hold(item: Any, is_fresh: bool = False) -> Any:
    """As `lift`, for what goes into a private variable."""
    if not (context.defers_arrays and is_large(item)):
        return lift(item, is_fresh)
    _note_size(item)
    return _deferred().hold(item, is_fresh)


def defer(item: Any) -> Any:
    """As `hold`, for a result that would be lazy already if the front end were loaded."""
    return hold(item) if context.defers_arrays else item


def adopt(item: Any) -> Any:
    """As `hold`, for a result that nothing else may have seen."""
    is_fresh = cpython.references(item) <= cpython.SOLE_ARGUMENT
    if kind(item) is not ARRAY:
        return note_named(item)
    return hold(item, is_fresh and not weakref.getweakrefcount(item))


def note_named(item: Any) -> Any:
    """Return an item that a variable is about to hold. A lazy array is told, since that fixes its bits."""
    if kind(item) is LAZY_ARRAY:
        arrays().note_named(item)
    elif context.defers_arrays:
        is_fresh = cpython.references(item) <= cpython.SOLE_ARGUMENT
        return hold(item, is_fresh and not weakref.getweakrefcount(item))
    return item


def begin_exact() -> bool:
    """An expression begins whose result goes to `exact`. Return whether it lies within another.

    If it raises, the flag stays set, which errs towards the libraries' own digits.
    """
    was_inside, context.foresees_discrete_use = context.foresees_discrete_use, True
    return was_inside


def exact(was_inside: bool, item: Any) -> Any:
    """Return a result that the script will compare, round or the like. A lazy one gets NumPy's functions."""
    context.foresees_discrete_use = was_inside
    if kind(item) is LAZY_ARRAY:
        arrays().foresee_discrete_use(item)
    return item


def refreshed(item: Any) -> Any:
    """As `lift`, but a real array stays real. Other code may have reshaped a lazy one's real array."""
    return arrays().lift(item) if kind(item) is LAZY_ARRAY else item


def real(item: Any) -> Any:
    """Return a lazy array's one real array, and anything else as it is."""
    return arrays().real(item) if kind(item) is LAZY_ARRAY else item


def real_items(items: Any) -> Any:
    """Return a tuple or list with real arrays for its lazy ones, which are computed together."""
    lazy = [item for item in items if kind(item) is LAZY_ARRAY]
    if not lazy:
        return items
    arrays().compute_together(lazy)
    return type(items)(map(real, items))


def result(item: Any) -> Any:
    """Return a call's result with a large frame made lazy, and with no lazy array inside a tuple or list."""
    found = kind(item)
    if found is FRAME:
        if len(item) >= context.min_elements and (lazy_forms := frames()) is not None:
            lazy_forms.adopt(item)
    elif found is CONTAINER and type(item) in (tuple, list) and len(item) <= MAX_SEARCHED_ITEMS:
        return real_items(unpacked(item))
    return item


def unpacked(items: Any) -> Any:
    """Return what is about to be unpacked into private variables."""
    found = kind(items)
    if found is CONTAINER and type(items) in (tuple, list) and len(items) <= MAX_SEARCHED_ITEMS:
        for item in items:
            if kind(item) is FRAME:
                result(item)
    return hand_over(items)


def leave() -> None:
    """Other code is about to run, so compute whatever reads memory that it could write."""
    context.guarded_thread = None
    if context.reads_shared_memory:
        arrays().settle()
    if context.holds_spare_memory:
        arrays().make_room()


def make_room() -> None:
    """NumPy or a built-in is about to run and may allocate, so free what the script has dropped."""
    if context.holds_spare_memory or context.reads_shared_memory:
        arrays().make_room()


def interrupt() -> bool:
    """As `leave`, but only return False in the midst of gpuloom's own work, where a finaliser can run."""
    if cpython.holds_lock(context.lock):
        return False
    leave()
    return True


def forget(item: Any) -> Any:
    """Return what a dead variable should hold: a mark in place of a pending array, or else what it holds."""
    return arrays().forget(item) if kind(item) is LAZY_ARRAY else item


def abandon() -> None:
    """A function returns to other code. Its pending work dies with its variables, so none is computed."""
    context.guarded_thread = None
    if context.reads_shared_memory:
        arrays().forget_shared_copies()


def hand_over(item: Any) -> Any:
    """Return the real object, which is about to be iterated, entered or matched."""
    item = real(item)
    if kind(item) not in (INERT, CONTAINER, ARRAY):
        leave()
    return item


def suspend(item: Any) -> Any:
    """Return the real object, after which other code runs, as at a `yield`."""
    item = real(item)
    leave()
    return item


def expose_named(frame: FrameType | None, arguments: Iterable[Any]) -> None:
    """Give a real array to each variable that a text names, since `query` and DuckDB look those up."""
    if frame is not None and (front_end.cache_info().currsize or _deferred.cache_info().currsize):
        for text in arguments:
            if type(text) is str and len(text) <= _MAX_QUERY_LENGTH:
                cpython.replace_variables(frame, set(re.findall(r"\w+", text)), real)


def named(item: Any) -> Any:
    """Return the real form of one argument of a call to other code."""
    expose_named(cpython.caller_of(), [item])
    return suspend(item)
