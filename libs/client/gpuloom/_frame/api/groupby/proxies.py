"""Stands in for one of pandas' group-by or window objects, so that its methods can fuse or be counted."""

from __future__ import annotations

import operator
from functools import partial, wraps
from types import MethodType
from typing import Any, ClassVar

from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from gpuloom._array.api.dispatch import DECLINED
from gpuloom._frame.api.calls import attempt_compiled, call_pandas
from gpuloom._frame.api.contents.state import Function
from gpuloom._runtime.context import context
from gpuloom._runtime.report import name_of


class Proxy:
    """Passes for an instance of `_class`. `_real` is pandas' own object, which a subclass may make late."""

    _own_attributes: ClassVar[frozenset[str]] = frozenset(("_real",))
    _real: Any

    @property
    def _class(self) -> type:
        return type(self._real)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._class

    def __setattr__(self, name: str, value: Any) -> None:
        """An object whose attribute the script sets is pandas' own from then on."""
        if name in self._own_attributes:
            vars(self)[name] = value
        else:
            setattr(self._real, name, value)
            object.__dict__["__class__"].__set__(self, Counted)

    def __repr__(self) -> str:
        if issubclass(self._class, _GROUP_BYS):
            return f"<{name_of(self._class)} object at {id(self):#x}>"
        return repr(self._real)

    def __str__(self) -> str:
        return repr(self) if issubclass(self._class, _GROUP_BYS) else str(self._real)

    def __dir__(self) -> Any:
        return dir(self._class)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self._real], 0)


_GROUP_BYS = (SeriesGroupBy, DataFrameGroupBy)


class Counted(Proxy):
    """pandas' own object, whose methods count as fallbacks and give lazy results."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, selection: Any) -> Any:
        return counted(call_pandas(operator.getitem, (self._real, selection), {}))

    def __getattr__(self, name: str) -> Any:
        if "_real" not in vars(self):
            raise AttributeError(name)
        found = call_pandas(getattr, (self._real, name), {})
        if type(found) is MethodType and found.__self__ is self._real:
            return method_like(found, partial(self._fall_back, name))
        return counted(found)

    def _fall_back(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "apply" and (result := attempt_compiled(self._real, name, args, kwargs)) is not DECLINED:
            return result
        context.count_fallback(f"pandas.{type(self._real).__name__}.{name}")
        return call_pandas(getattr(self._real, name), args, kwargs)

    def __iter__(self) -> Any:
        return self._fall_back("__iter__")

    def __len__(self) -> int:
        return len(self._real)


def counted(result: Any) -> Any:
    return Counted(result) if type(result) in _GROUP_BYS else result


def method_like(real: Any, call: Function) -> Function:
    """Return a function that has the name and the documentation of pandas' method."""

    @wraps(real, updated=())
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    return method
