"""Where a loop finds what it reads from outside: in variables, attributes and items, or as it is given."""

from __future__ import annotations

import builtins
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

#: What a place holds if it is empty.
MISSING: Any = object()


class Fixed:
    """One particular object. It serves as a key, and as the kind of a value that is known when compiling."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, value if type(value) is str else id(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Place(NamedTuple):
    """`fetch(what the parent holds, key)` gives its object, and runs none of the script's code."""

    parent: Place | None
    fetch: Callable[[Any, Any], Any]
    key: Any


class Roots(NamedTuple):
    """What one run of a loop starts from. Places with no parent fetch from this."""

    locals: Mapping[str, Any]
    globals: dict[str, Any]
    given: Sequence[Any]


def local(roots: Roots, name: str) -> Any:
    return roots.locals.get(name, MISSING)


def given(roots: Roots, at: int) -> Any:
    return roots.given[at]


def fixed(_: Roots, key: Fixed) -> Any:
    return key.value


def _globals(roots: Roots, _: None) -> Any:
    return roots.globals


GLOBALS = Place(None, _globals, None)


def global_(namespace: Any, name: str) -> Any:
    if type(namespace) is not dict:
        return MISSING
    found = namespace.get(name, MISSING)
    return vars(builtins).get(name, MISSING) if found is MISSING else found


def item(container: Any, key: Any) -> Any:
    if type(container) is dict:
        return container.get(key, MISSING)
    is_inside = issubclass(type(container), tuple) and -tuple.__len__(container) <= key < tuple.__len__(
        container
    )
    return tuple.__getitem__(container, key) if is_inside else MISSING


def attribute(owner: Any, key: tuple[type, str]) -> Any:
    """Return an attribute that `is_plain_attribute` has passed for this class. A method comes unbound."""
    class_, name = key
    if type(owner) is not class_:
        return MISSING
    if class_ is ModuleType:  # its `__getattr__` must not run
        return vars(owner).get(name, MISSING)
    try:
        found = getattr(owner, name)
    except (AttributeError, ValueError):  # a closure's cell can be empty
        return MISSING
    return getattr(found, "__func__", found) if is_method(owner, name, found) else found


def is_method(owner: Any, name: str, found: Any) -> bool:
    return (
        type(found).__name__ == "method"
        and found.__self__ is owner
        and name not in getattr(owner, "__dict__", ())
    )


def class_member(class_: type, name: str) -> Any:
    return next((vars(each)[name] for each in class_.__mro__ if name in vars(each)), MISSING)


def _is_of_plain_class(hook: Any) -> bool:
    """Other built-in classes, such as a proxy's, may look for an attribute in another object."""
    plain = object, tuple, FunctionType, CellType, SimpleNamespace
    return type(hook) is WrapperDescriptorType and hook.__objclass__ in plain


def is_plain_attribute(class_: type, name: str, is_stored: bool = False) -> bool:
    """Return True if reading or setting this attribute of an instance runs nobody's code."""
    if class_ is ModuleType:
        return True
    hooks = ("__getattribute__", "__getattr__", *["__setattr__"] * is_stored)
    found = (class_member(class_, hook) for hook in hooks)
    if not all(each is MISSING or _is_of_plain_class(each) for each in found):
        return False
    member = type(class_member(class_, name))
    is_field = member is MemberDescriptorType or (member.__name__ == "_tuplegetter" and not is_stored)
    return is_field or not hasattr(member, "__get__") or member.__name__ in ("function", "staticmethod")


def put(place: Place, parent: Any, value: Any) -> None:
    """Store into a place that is no local variable, given what its parent holds."""
    if place.fetch is attribute:
        setattr(parent, place.key[1], value)
    else:
        parent[place.key] = value


def storage_of(parent: Any) -> Any:
    """Return what holds the attributes or items of an object. Two places that share it and a name are one."""
    try:
        return object.__getattribute__(parent, "__dict__")
    except AttributeError:
        return parent


def name_of(place: Place) -> Any:
    return place.key[1] if place.fetch is attribute else place.key


def has_own(parent: Any, name: str) -> bool:
    """Return True if storing under this name only replaces a value, and so can wait until the loop stops."""
    member = class_member(type(parent), name)
    if type(member) is MemberDescriptorType and type(parent) is not dict:
        return "__slots__" in vars(member.__objclass__) and hasattr(parent, name)
    storage = storage_of(parent)
    return type(storage) is dict and name in storage and storage is not vars(builtins)


def is_watched(item: Any) -> bool:
    """Return True if the script could tell the moment at which this object is freed."""
    has_finaliser = class_member(type(item), "__del__") is not MISSING
    return has_finaliser or (type(item) is not type and weakref.getweakrefcount(item) > 0)


class Reader:
    """Fetches a list of places, in which each comes after its parent."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.positions = {place: at for at, place in enumerate(places, 1)}
        self._steps = [(self.position_of(each.parent), each.fetch, each.key) for each in places]

    def position_of(self, place: Place | None) -> int:
        return 0 if place is None else self.positions[place]

    def read(self, roots: Roots) -> list[Any]:
        """Return the roots, and then the object in each place."""
        found: list[Any] = [roots]
        for parent, fetch, key in self._steps:
            found.append(fetch(found[parent], key))
        return found


def fetch(place: Place, roots: Roots) -> Any:
    return place.fetch(roots if place.parent is None else fetch(place.parent, roots), place.key)
