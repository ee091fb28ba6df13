"""NumPy's namespaces, with each function wrapped so that it takes and gives lazy arrays."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpuloom._array.api import dispatch
from gpuloom._array.api.lazy_array import LazyArray
from gpuloom._array.interop.fallback import adopt, as_lazy, fall_back
from gpuloom._array.ops.routines import creators
from gpuloom._compat.cpython import is_called_by_library
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np

_PREFIX = "gpuloom."
#: For each module and name, the real object that it had when last asked, and that object's mirror.
_mirrors: dict[tuple[str, str], tuple[Any, Any]] = {}


class _ArrayType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, np.ndarray | LazyArray)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, np.ndarray | LazyArray)

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        """A class derived from the stand-in derives from the real `ndarray` instead."""
        if not any(isinstance(base, _ArrayType) for base in bases):
            return super().__new__(cls, name, bases, namespace)
        return type(
            name, tuple(np.ndarray if isinstance(base, _ArrayType) else base for base in bases), namespace
        )


class ndarray(np.ndarray, metaclass=_ArrayType):  # type: ignore[type-arg,unused-ignore]
    """Stands for `numpy.ndarray`, and counts lazy arrays as instances too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return adopt(np.ndarray.__new__(np.ndarray if cls is ndarray else cls, *args, **kwargs))


def _function(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return dispatch.call_function(real, args, kwargs)

    wrapper.__module__ = _PREFIX + (getattr(real, "__module__", None) or "numpy")
    return wrapper


def _asarray(a: Any, *args: Any, **kwargs: Any) -> Any:
    """As `numpy.asarray`, but a large real array becomes a lazy one on the same memory."""
    result = dispatch.call_function(np.asarray, (a, *args), kwargs)
    is_large = type(result) is np.ndarray and result.size >= context.min_elements
    return as_lazy(result) if is_large else result


class _Ufunc:
    """Real ufuncs find lazy arrays by themselves; this adopts the results of those that saw none."""

    def __init__(self, real: np.ufunc) -> None:
        self.__wrapped__, self.__doc__ = real, real.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return adopt(self.__wrapped__(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return functools.partial(self._call_method, name) if callable(found) else found

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "outer" and all(type(arg) is np.ndarray for arg in args):  # the result may be large
            result = (
                dispatch.record_ufunc(self.__wrapped__, name, args, {}) if not kwargs else dispatch.DECLINED
            )
            if result is not dispatch.DECLINED:
                return result
        return adopt(getattr(self.__wrapped__, name)(*args, **kwargs))

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is getattr(other, "__wrapped__", other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return getattr, (_NumPy(), self.__wrapped__.__name__)


class _Maker:
    """`r_`, `c_` or `mgrid`, which make arrays when they are indexed."""

    def __init__(self, name: str, real: Any) -> None:
        self._name, self._real, self.__doc__ = name, real, real.__doc__

    def __getitem__(self, key: Any) -> Any:
        if (
            self._real is np.mgrid
            and (grid := dispatch.record(creators.mgrid, (key,), {})) is not dispatch.DECLINED
        ):
            return grid
        return fall_back(self._name, self._real.__getitem__, (key,), {})


class _NumPy:
    """Unpickles as the real module."""

    def __reduce__(self) -> Any:
        return importlib.import_module, ("numpy",)


@functools.cache
def _generator_class(real: type) -> type:
    """A random generator whose draws are lazy for the user's code, and real for a library's."""

    def method(name: str) -> Callable[..., Any]:
        function = getattr(real, name)

        def draw(*args: Any, **kwargs: Any) -> Any:
            if is_called_by_library():
                return function(*args, **kwargs)
            return fall_back(f"numpy.random.{real.__name__}.{name}", function, args, kwargs)

        return functools.wraps(function)(draw)

    names = [name for name in dir(real) if not name.startswith("_") and callable(getattr(real, name))]
    return _GeneratorType(real.__name__, (real,), {name: method(name) for name in names})


class _GeneratorType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        base = cls.__mro__[1]
        return (
            super().__instancecheck__(instance)
            if isinstance(base, _GeneratorType)
            else isinstance(instance, base)
        )


def _default_rng(seed: Any = None) -> Any:
    """As `numpy.random.default_rng`, with large draws that are lazy."""
    real = np.random.default_rng(seed)
    return real if real is seed else _generator_class(np.random.Generator)(real.bit_generator)


def mirrored(real: Any) -> Any:
    if isinstance(real, ModuleType):
        return module(real.__name__) if real.__name__.startswith("numpy.") else real
    if isinstance(real, np.ufunc):
        return _Ufunc(real)
    if real is np.ndarray:
        return ndarray
    for name in ("r_", "c_", "mgrid"):
        if real is getattr(np, name):
            return _Maker(f"numpy.{name}", real)
    if real is np.asarray:
        return _asarray
    if getattr(real, "__module__", None) == "numpy.random":
        if real is np.random.default_rng:
            return _default_rng
        if real is np.random.Generator or real is np.random.RandomState:
            return _generator_class(real)
    is_function = (
        inspect.isroutine(real) or type(real) is type(np.sum) or type(real).__name__.startswith("cython_")
    )
    return _function(real) if is_function else real


def attribute(module_name: str, name: str) -> Any:
    """Return the mirror of whatever a real module has under this name now, which may be a script's patch."""
    if name in ("__file__", "__wrapped__"):  # tools that scan all modules must not import them
        raise AttributeError(name)
    real = getattr(sys.modules.get(module_name) or importlib.import_module(module_name), name)
    known = _mirrors.get((module_name, name))
    if known is None or known[0] is not real:
        known = _mirrors[module_name, name] = real, mirrored(real)
    return known[1]


def module(name: str) -> ModuleType:
    """The mirror of a NumPy submodule, which is imported when something in it is first used."""
    if _PREFIX + name not in sys.modules:
        mirror = ModuleType(_PREFIX + name)
        vars(mirror).update(
            __getattr__=lambda key: attribute(name, key),
            __dir__=lambda: dir(importlib.import_module(name)),
            __path__=[],
        )
        sys.modules[mirror.__name__] = mirror
    return sys.modules[_PREFIX + name]
