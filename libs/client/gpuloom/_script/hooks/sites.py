"""The object that instrumented code knows as `__gpuloom__`. It holds the hooks, and every site by name."""

import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from gpuloom._script.boundary import LAZY_ARRAY, arrays, is_large, kind
from gpuloom._script.loops.candidates import is_resumable
from gpuloom._script.loops.hot_loops import HotLoop
from gpuloom._script.loops.loop_profiler import DirectCalls, FunctionSite, LoopSite
from gpuloom._script.source import Source

#: A function with `*args` or `**kwargs` would put lazy arrays into a tuple or a dict.
_GATHERS_ARGUMENTS = 0x04 | 0x08


class Namespace:
    def __reduce__(self) -> tuple[Any, ...]:
        """A function that is pickled whole runs as it was written, and so loads without gpuloom."""
        return SimpleNamespace, (), self.switched_off()

    def as_written(self, function: Any) -> Any:
        """Lazy frames reach this through a function's globals, to see what the function does."""
        return as_written(function)

    def definition_of(self, function: FunctionType) -> tuple[Any, CodeType] | None:
        """Return the syntax and the code as written of a function that the loop compiler may inline."""
        code = as_written(function).__code__
        source = sites.source_of(function.__code__)
        definition = None if source is None else source.definition_of(code)
        if definition is None:
            return None
        body = definition.body if type(definition.body) is list else [definition.body]
        return (definition, code) if is_resumable(body, set()) else None

    def switched_off(self) -> dict[str, Any]:
        """Return the attributes that make every function run as it was written."""
        switches = {name: False for name in list(vars(self)) if name.endswith("_fuses")}
        return {**switches, "has_compiled": False, "context": SimpleNamespace(reads_shared_memory=False)}


class Sites:
    def __init__(self) -> None:
        self.namespace = Namespace()
        self._names = vars(self.namespace)
        #: By the id of a function's code: that code, its site, and its code for direct calls.
        self._known: dict[int, tuple[CodeType, FunctionSite | None, CodeType | None]] = {}
        self._sources: dict[Source, None] = {}

    def add(self, source: Source, name: str) -> None:
        """Make a site of this module. Its name starts with "loop", "hot", "function" or "generator"."""
        if name in self._names:  # the same code is loaded again
            return
        name, self._sources[source] = sys.intern(name), None
        if name.startswith("loop"):
            self._names[name] = LoopSite(self._names, name)
        elif name.startswith("hot"):
            self._names[name] = HotLoop(self._names, name, source)
        else:
            self._names[name] = FunctionSite(self._names, name, name.startswith("function"), source)

    def stop(self) -> None:
        """Run all functions as written from now on. Finalisers at exit may outlive gpuloom's modules."""
        self._names.update(self.namespace.switched_off())

    def site_of(self, code: CodeType) -> FunctionSite | None:
        return self._look_up(code)[1]

    def source_of(self, code: CodeType) -> Source | None:
        """Return the module that defines a function. One with nothing to instrument has no site."""
        if (site := self.site_of(code)) is not None:
            return site.source
        files = (each for each in reversed(self._sources) if each.code.co_filename == code.co_filename)
        return next((each for each in files if code in _within(each.code)), None)

    def direct_version(self, function: FunctionType, given: Sequence[Any]) -> FunctionType | None:
        """Return the function as one that takes and gives lazy arrays, or None if it should get real ones."""
        _, site, code = self._look_up(function.__code__)
        if site is None or code is None or function.__globals__["__gpuloom__"] is not self.namespace:
            return None
        large = [item for item in given if is_large(item)]
        has_pending = any(kind(item) is LAZY_ARRAY and arrays().is_pending(item) for item in large)
        size = 0 if has_pending else max((item.size for item in large), default=0)
        if (large and code.co_flags & _GATHERS_ARGUMENTS) or not site.takes_direct_call(size, has_pending):
            return None
        direct = FunctionType(
            code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        direct.__kwdefaults__, direct.__qualname__ = function.__kwdefaults__, function.__qualname__
        return direct

    def _look_up(self, code: CodeType) -> tuple[CodeType, FunctionSite | None, CodeType | None]:
        if id(code) not in self._known:
            own = (name for name in code.co_names if f"{name}_fuses" in code.co_names)
            name = next((name for name in own if type(self._names.get(name)) is FunctionSite), "")
            site, direct = self._names.get(name), None
            if site is not None and name.startswith("function"):
                self._names.update({f"direct_{name}": DirectCalls(site), f"direct_{name}_fuses": True})
                renamed = (
                    f"direct_{each}" if each in (name, f"{name}_fuses") else each for each in code.co_names
                )
                direct = code.replace(co_names=tuple(renamed))
            self._known[id(code)] = code, site, direct
        return self._known[id(code)]


sites = Sites()


def as_written(function: Any) -> Any:
    """Return the function with no instrumentation in it, or in the functions that it defines."""
    parts = list(_within(function.__code__)) if type(function) is FunctionType else []
    site = next(filter(None, map(sites.site_of, parts)), None)
    if site is None:
        return function
    own, positions = parts[0], set(parts[0].co_positions())
    place = own.co_qualname, own.co_firstlineno
    found = [code for code in _within(site.source.code) if (code.co_qualname, code.co_firstlineno) == place]
    # Two lambdas can share a line, but not their columns.
    code = max(found, key=lambda each: len(positions.intersection(each.co_positions())))
    cells = dict(zip(own.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    code = code.replace(co_filename=own.co_filename)
    plain = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    plain.__kwdefaults__ = function.__kwdefaults__
    plain.__qualname__, plain.__module__ = function.__qualname__, function.__module__
    vars(plain).update(vars(function))
    return plain


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)
