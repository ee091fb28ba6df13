"""Sizes up the NumPy calls that can work on many elements although no argument is a large array.

Their arrays are in a list, or their result is far larger than their arguments. The script's hooks ask this
before the array front end is loaded, so it imports nothing of it. A call with wrong arguments has size zero.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

#: In a longer list, only this many items are looked at.
_MAX_ITEMS = 64
_ARRAY_TYPES = ("ndarray", "LazyArray")


def _size(item: Any) -> int:
    if type(item) in (list, tuple):
        return sum(each.size if _is_array(each) else 1 for each in item[:_MAX_ITEMS])
    return item.size if _is_array(item) else 1


def _is_array(item: Any) -> bool:
    return type(item).__name__ in _ARRAY_TYPES


def _count(item: Any) -> int:
    """Return the product of a shape, which may be one number."""
    extents = item if type(item) in (list, tuple) else (item,)
    return math.prod(int(each) if _is_number(each) else 0 for each in extents[:_MAX_ITEMS])


def _is_number(item: Any) -> bool:
    is_numpys = type(item).__module__ == "numpy" and type(item).__name__.startswith(("int", "uint", "float"))
    return (type(item) in (int, float) or is_numpys) and abs(
        item if type(item) is int else float(item)
    ) < 1e18


def _listed(args: Sequence[Any]) -> int:
    return max(map(_size, args[:2]))


def _crossed(args: Sequence[Any]) -> int:
    return math.prod(map(_size, args))


def _repeated(args: Sequence[Any]) -> int:
    return _size(args[0]) * _count(args[1]) if len(args) > 1 else 0


def _stepped(args: Sequence[Any]) -> int:
    if not all(map(_is_number, args[:3])):
        return 0
    start, stop, step = map(float, (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3])
    return int(min((stop - start) / step, 1e18)) if step and (stop > start) == (step > 0) else 0


#: These make an array from numbers alone, which costs NumPy one pass and is no reason to load the front end.
CREATORS: dict[str, Callable[[Sequence[Any]], int]] = {
    **dict.fromkeys(("ones", "full"), lambda args: _count(args[0])),
    "arange": _stepped,
    "linspace": lambda args: _count(args[2]) if len(args) > 2 else 0,
    "meshgrid": _crossed,
}
RULES: dict[str, Callable[[Sequence[Any]], int]] = {
    **CREATORS,
    **dict.fromkeys(
        ("concatenate", "concat", "stack", "vstack", "hstack", "dstack", "column_stack"), _listed
    ),
    **dict.fromkeys(("select", "at"), _listed),
    **dict.fromkeys(("outer", "kron"), _crossed),
    **dict.fromkeys(("tile", "repeat"), _repeated),
}


def elements(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """Return about how many elements a call of this name makes or reads, or zero if no rule covers it."""
    if not args or name not in RULES:
        return 0
    return RULES[name]([*args, *(kwargs[key] for key in ("num", "reps", "repeats") if key in kwargs)])
