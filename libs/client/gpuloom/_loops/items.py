"""Describes what a `for` loop runs over, so that compiled code and the interpreter can take turns at it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple

from gpuloom._loops.iterators import inner_iterators


def elements(sequence: Any, start: int) -> Iterator[Any]:
    return islice(sequence, start, None)


class Items(NamedTuple):
    """A call of `range`, `enumerate`, `zip`, `reversed` or `elements`.

    An argument is other items, or else a key by which its value can be found.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def made(self, value_of: Callable[[Any], Any]) -> Any:
        given = (each.made(value_of) if type(each) is Items else value_of(each) for each in self.arguments)
        return self.function(*given)

    def after(self, count: int, value_of: Callable[[Any], Any]) -> Any:
        whole = self.made(value_of)
        return whole[count:] if type(whole) is range else islice(whole, count, None)


def described(iterator: Any, given: list[Any], leaves: list[Any]) -> Items | None:
    """Return what an iterator has left, with positions in `given` as its keys.

    The iterators at the bottom are added to `leaves`. A strict `zip` that is going to raise gives None.
    """

    def keys(*values: Any) -> tuple[int, ...]:
        given.extend(values)
        return tuple(range(len(given) - len(values), len(given)))

    class_ = type(iterator)
    if class_ is zip or class_ is enumerate:
        _, arguments, *is_strict = iterator.__reduce__()
        inner = [described(each, given, leaves) for each in inner_iterators(iterator)]
        if None in inner or (is_strict and len(set(map(length_hint, leaves))) > 1):
            return None
        return Items(class_, (*inner, *(keys(arguments[1]) if class_ is enumerate else ())))
    leaves.append(iterator)
    _, [sequence], *state = iterator.__reduce__()
    start = (state and state[0]) or 0
    if type(sequence) is range:
        rest = sequence[start:]
        return Items(range, keys(rest.start, rest.stop, rest.step))
    return Items(elements, keys(sequence, start))


def advanced(iterator: Any, count: int) -> Any:
    """Return an iterator that has been described, less so many items. Its leaves move on in place."""
    _, arguments, *state = iterator.__reduce__()
    if type(iterator) is enumerate:
        return enumerate(advanced(arguments[0], count), arguments[1] + count)
    if type(iterator) is zip:
        return zip(*(advanced(each, count) for each in arguments), strict=bool(state))
    if state:
        iterator.__setstate__((state[0] or 0) + count)
    return iterator
