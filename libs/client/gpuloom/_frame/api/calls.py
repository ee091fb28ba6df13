"""Routes a call on a lazy frame: to its fused form if it has one and that can pay, or else to pandas."""

import inspect
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, wraps
from typing import Any

import pandas as pd
from pandas import Series  # a script may mock this name later

from gpuloom._array.api import dispatch
from gpuloom._array.api.dispatch import DECLINED
from gpuloom._array.graph import identities
from gpuloom._array.graph.handle import Handle
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.interop.fallback import made_real
from gpuloom._compat import cpython
from gpuloom._compat import pandas as internals
from gpuloom._frame.api import chained, in_place
from gpuloom._frame.api.call_sites import is_left_to_pandas
from gpuloom._frame.api.contents import sharing
from gpuloom._frame.api.contents.state import Function, Lazy, adopt, is_large, is_pending, make_plain, size_of
from gpuloom._frame.api.patches import watcher
from gpuloom._frame.lower import costs
from gpuloom._loops import rows
from gpuloom._runtime.context import context

#: These change the frame without `inplace`.
_WRITERS = frozenset(("__setitem__", "__delitem__", "insert", "isetitem", "pop", "update"))
#: These can take a list of columns.
_PICKERS = frozenset(("__getitem__", "filter", "get", "reindex", "take"))
#: The position and keyword of each argument that a method calls with the object if it is a function.
_TAKE_FUNCTIONS = {
    "__getitem__": [(1, "key")],
    "__setitem__": [(1, "key")],
    "mask": [(1, "cond"), (2, "other")],
    "where": [(2, "other"), (1, "cond")],
}
#: After this many subscripts in a row, or one for so many rows, an object is in a loop over its elements.
_MAX_SUBSCRIPTS, _ROWS_PER_SUBSCRIPT = 256, 2000


def is_called_by_pandas() -> bool:
    """Return True if pandas called the asking function. pandas gets its own methods, on the real contents."""
    module = cpython.module_of(cpython.caller_of(1))
    return module.startswith("pandas.") and module != internals.EXPRESSION_MODULE


def attempt(
    fused: Function, item: Any, args: tuple[Any, ...], kwargs: dict[str, Any], real: Function | None = None
) -> Any:
    """Return the fused form's result, or DECLINED. `item` is the object that it works on."""
    lazy = [each for each in (item, *args, *kwargs.values()) if isinstance(each, Lazy)]
    if (lazy and not any(map(is_large, lazy))) or watcher.finds_any():
        return DECLINED
    costs.spend(costs.CALL_US)
    return dispatch.record(fused, args, kwargs, real)


def note_subscript(item: Any, key: Any) -> None:
    """Make an object plain once it is in a loop over rows, which then costs only what it does in pandas."""
    if isinstance(key[0] if type(key) is tuple and key else key, Series):  # a mask reads every row
        context.costs.bulk_calls += 1
    state = vars(item)
    since, count = state.get("_subscripts", (None, 0))
    state["_subscripts"] = context.costs.bulk_calls, count + 1 if since == context.costs.bulk_calls else 0
    if count >= _MAX_SUBSCRIPTS and count * _ROWS_PER_SUBSCRIPT >= size_of(item) and not is_pending(item):
        del state["_subscripts"]
        make_plain(item)


def count_fallback(name: str, items: Iterable[Any]) -> None:
    """Report a call that pandas takes, if any of the items is large."""
    if any(map(is_large, items)):
        context.count_fallback(name)


def call_pandas(function: Function, args: Any, kwargs: dict[str, Any], reads_variables: bool = False) -> Any:
    """Call pandas with real arrays, as if from the script's own line, and make a large result lazy."""
    return adopt(call_plainly(function, args, kwargs, reads_variables))


def call_plainly(function: Function, args: Any, kwargs: dict[str, Any], reads_variables: bool = False) -> Any:
    """Do what `call_pandas` does, but leave the result as it is."""
    if context.release_frames is not None:
        context.release_frames()
    if any(isinstance(each, Handle) for each in (*args, *kwargs.values())):
        args, kwargs = [*map(_real, args)], {name: _real(each) for name, each in kwargs.items()}
    if context.arrays_escape:  # only then can a container hold a lazy array
        args, kwargs = made_real(args), made_real(kwargs)
    caller, depth = cpython.first_caller_outside("gpuloom.")
    if reads_variables:  # `query` and `eval` find `@name` so many frames further out
        kwargs = {**kwargs, "level": kwargs.get("level", 0) + depth + 2}
    return cpython.call_from(caller, function, args, kwargs)


def _real(item: Any) -> Any:
    """Under `gpuloom run` an array has one real form, which a callback must get too."""
    return identities.real(item) if isinstance(item, Handle) and not context.arrays_escape else item


def evaluated(value: Any, item: Any) -> Any:
    """Return what a function or a `pd.col` expression gives for an object, and any other value as it is."""
    if isinstance(value, pd.api.typing.Expression):
        return internals.evaluate_expression(value, item)
    return value(item) if callable(value) else value


def resolved(argument: Any, item: Any) -> Any:
    """Return an argument that means the same to pandas, with the script's function called if it is one."""
    if not callable(argument) or watcher.finds_any():
        return argument
    value = evaluated(argument, item)
    return (lambda _: value) if callable(value) or isinstance(value, tuple | Iterator) else value


def _with_functions_called(name: str, item: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Call the functions among a method's arguments, in the order in which pandas does."""
    args, kwargs = list(args), dict(kwargs)
    for at, keyword in _TAKE_FUNCTIONS[name]:
        if at < len(args):
            args[at] = resolved(args[at], item)
        elif keyword in kwargs:
            kwargs[keyword] = resolved(kwargs[keyword], item)
    return tuple(args), kwargs


def attempt_composites(forms: Sequence[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the result of the first composite form that takes the call, or DECLINED."""
    if not forms or not any(map(is_large, (*args, *kwargs.values()))) or watcher.finds_any():
        return DECLINED
    for form in forms:
        try:
            return form(*args, **kwargs)
        except Unfusable:
            continue
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # or else the form does not take these arguments
    return DECLINED


def attempt_compiled(item: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the result of a method that takes the script's function, from compiled code; or DECLINED."""
    if isinstance(item, Lazy) and not is_pending(item):
        item = internals.plain_alias(item)
    result = None if watcher.finds_any() else rows.method_result(item, name, args, kwargs)
    return DECLINED if result is None else adopt(result)


class Route:
    """The ways to make one of pandas' calls without computing everything."""

    def __init__(self, real: Function, fused: Function | None, composites: Sequence[Function] = ()) -> None:
        self.real, self.fused, self.composites = real, fused, composites

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the call's result, or DECLINED."""
        if "inplace" in kwargs or "copy" in kwargs:
            return self._attempt_without(args, kwargs, "inplace" if "inplace" in kwargs else "copy")
        if self.fused is not None:
            result = attempt(self.fused, args[0] if args else None, args, kwargs, self.real)
            if result is not DECLINED:
                return result
        return attempt_composites(self.composites, args, kwargs)

    def _attempt_without(self, args: tuple[Any, ...], kwargs: dict[str, Any], keyword: str) -> Any:
        """Make the call without `inplace` or `copy`, and then do what that keyword adds."""
        item, name, value = args[0] if args else None, self.real.__name__, kwargs[keyword]
        warn = internals.deprecation_of(self.real, keyword, item, value)
        is_taken = warn is not None or (keyword == "inplace" and keyword in _parameters(self.real))
        if type(value) is not bool or not is_taken:
            return DECLINED
        is_in_place = keyword == "inplace" and value
        if is_in_place and not in_place.is_possible(item, name, kwargs):
            return DECLINED
        result = None
        try:
            result = self.attempt(args, {key: each for key, each in kwargs.items() if key != keyword})
            if result is DECLINED or (is_in_place and not in_place.fits(item, name, result)):
                return (result := DECLINED)
        finally:
            if warn is not None and result is not DECLINED:  # pandas warns even if the call then fails
                call_pandas(warn, (), {})
        return in_place.take_over(item, name, result) if is_in_place else result


@cache
def _parameters(function: Function) -> Collection[str]:
    return inspect.signature(function).parameters


def wrapper(
    full_name: str, real: Function, fused: Function | None, composites: Sequence[Function] = ()
) -> Function:
    """Return the function that stands for one of pandas' functions or methods."""
    name = full_name.rpartition(".")[2]
    is_subscript, reads_variables = name.endswith("item__"), name in ("query", "eval")
    is_writer, may_warn = name in _WRITERS, name in chained.IN_PLACE_METHODS
    route = Route(real, fused, composites) if fused or composites else None
    takes_functions = name in _TAKE_FUNCTIONS

    @wraps(real)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_checked = name == "update" or (may_warn and kwargs.get("inplace") is True)
        if is_checked and cpython.references(args[0]) <= chained.IN_METHOD:
            chained.warn(args[0], name)
        item = args[0] if args else None
        if takes_functions and (any(map(callable, args)) or any(map(callable, kwargs.values()))):
            args, kwargs = _with_functions_called(name, item, args, kwargs)
        is_left = route is not None and isinstance(item, Lazy) and is_left_to_pandas(item)
        if is_left and name == "__getitem__":  # a plain object spares pandas the lazy class's descriptors
            sharing.before_picking_columns(item, *args[1:])
            result = call_plainly(real, (internals.plain_alias(item), *args[1:]), kwargs)
        else:
            result = DECLINED if route is None or is_left else route.attempt(args, kwargs)
        if result is DECLINED and name in rows.METHODS and isinstance(item, Lazy):
            result = attempt_compiled(item, name, args[1:], kwargs)
        if result is DECLINED:
            if not is_left:
                count_fallback(full_name, (*args, *kwargs.values()))
            if (is_writer or "inplace" in kwargs) and isinstance(item, Lazy):
                sharing.before_write(item)
            elif name in _PICKERS:
                sharing.before_picking_columns(item, *args[1:], *kwargs.values())
            result = (call_plainly if is_left else call_pandas)(real, args, kwargs, reads_variables)
            if isinstance(item, Lazy) and not is_pending(item) and not is_large(item):
                make_plain(item)
        if is_subscript and isinstance(item, Lazy):
            note_subscript(item, args[1] if len(args) > 1 else None)
        return result

    return call
