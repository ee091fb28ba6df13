"""Compiles the script and the modules beside it with their instrumentation, and finds those modules."""

import ast
import builtins
import copy
import importlib
import itertools
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from gpuloom._runtime.context import context
from gpuloom._script import boundary, bytecode_cache
from gpuloom._script.compiler.rewriting import rewrite
from gpuloom._script.compiler.scopes import Scopes
from gpuloom._script.hooks.registry import give_hooks
from gpuloom._script.hooks.sites import sites
from gpuloom._script.source import Source

#: `-m` does not make these the user's code.
_NEVER_REWRITTEN = sys.stdlib_module_names | {"numba", "numpy", "pandas"}
_COMPILER = bytecode_cache.compiler_version()
_unkept_modules = itertools.count()


class _Needs(NamedTuple):
    """What must be set up before a module's instrumented code runs."""

    sites: list[str]
    asks_about_ownership: bool
    imports_gpuloom: bool

    def provide(self, source: Source) -> None:
        context.results_own_memory |= self.asks_about_ownership
        if self.imports_gpuloom:  # `gpuloom.explain` and the like need lazy arrays
            boundary.stop_deferring()
        for name in self.sites:
            sites.add(source, name)


def _rewritten(
    tree: ast.Module, scopes: Scopes, filename: str, key: bytes | None
) -> tuple[ast.Module, _Needs]:
    """The sites of code that is kept are named after its key, so that they are unique in any process."""
    names: list[str] = []
    suffix = key.hex() if key else next(_unkept_modules)

    def new_site(kind: str) -> str:
        names.append(f"{kind}{len(names)}_{suffix}")
        return names[-1]

    imports_gpuloom = any(name.partition(".")[0] == "gpuloom" for name in scopes.imports)
    needs = _Needs(names, scopes.asks_about_ownership, imports_gpuloom)
    return rewrite(tree, scopes, filename, new_site), needs


def instrument(tree: ast.Module, scopes: Scopes, as_written: CodeType) -> ast.Module:
    """Return the instrumented module, with its sites registered. `tree` is used up."""
    source = Source(as_written, copy.deepcopy(tree))
    tree, needs = _rewritten(tree, scopes, as_written.co_filename, None)
    needs.provide(source)
    return tree


def _is_imported_back(script: str, imports: Iterable[str]) -> bool:
    """Return True if one of these modules lies beside the script and asks for `__main__`."""
    folder = os.path.dirname(os.path.realpath(script))
    for name in imports:
        with suppress(OSError), open(os.path.join(folder, *name.split(".")) + ".py", "rb") as file:
            if re.search(rb"(import +|from +|modules\[.)__main__", file.read()):
                return True
    return False


class Loader(SourceFileLoader):
    """Loads a module instrumented. As in Python, an imported module's code is kept, and a script's is not."""

    def get_code(self, fullname: str | None) -> CodeType:
        source = self.get_data(self.path)
        key = None if self.name == "__main__" else bytecode_cache.key_of(self.path, source, _COMPILER)
        if not (compiled := key and bytecode_cache.read(self.path, key)):
            with boundary.collector_paused():
                compiled = self._compile(source, key)
        code, as_written, needs = compiled
        if needs is not None:
            _Needs(*needs).provide(Source(as_written, source))
        if context.report is not None:
            context.report.files.add(self.path)
        return code

    def _compile(self, source: bytes, key: bytes | None) -> tuple[CodeType, CodeType, tuple[Any, ...] | None]:
        """Return the code to run, the code as it was written, and what the first needs."""
        # Python's own compile gives any warnings and errors, once each.
        as_written = compile(source, self.path, "exec", dont_inherit=True)
        # A module that nests too deeply to be instrumented runs as it was written.
        with suppress(RecursionError, SyntaxError), warnings.catch_warnings(action="ignore"):
            tree = compile(source, self.path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            assert isinstance(tree, ast.Module)
            scopes = Scopes(tree)
            # Whoever imports a module can name any of its variables.
            if self.name != "__main__" or _is_imported_back(self.path, scopes.imports):
                scopes.module.private = scopes.module.transient = frozenset()
            tree, needs = _rewritten(tree, scopes, self.path, key)
            compiled = compile(tree, self.path, "exec", dont_inherit=True), as_written, tuple(needs)
            if key is not None:
                bytecode_cache.write(self.path, key, compiled)
            return compiled
        return as_written, as_written, None

    def exec_module(self, module: ModuleType) -> None:
        code, report = self.get_code(module.__name__), context.report
        give_hooks(vars(module))
        if report is not None:
            report.profile.enter()
        try:
            exec(code, vars(module))
        finally:
            boundary.abandon()
            if report is not None:
                report.profile.leave()


class Finder:
    """Gives the loader above to the modules in one folder, and to those of one package."""

    def __init__(self, directory: str, package: str | None) -> None:
        self.directory, self.package = directory, package

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name == "numba":
            return self._numba_spec()
        top = name.partition(".")[0]
        if top.startswith("gpuloom"):
            return None
        home = os.path.join(self.directory, top)
        is_named = top == self.package and top not in _NEVER_REWRITTEN
        if path is None:
            is_near = os.path.isdir(home) or os.path.isfile(f"{home}.py")
        else:  # a library has hundreds of submodules, so the file system is not asked about each
            is_near = any(str(folder).startswith(home) for folder in path)
        if not (is_named or is_near):
            return None
        spec = self._usual_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        origin = spec.loader.path
        if not (is_named or origin == f"{home}.py" or origin.startswith(home + os.sep)):
            return None
        spec.loader = Loader(name, origin)
        return spec

    def _usual_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        return next(filter(None, (f.find_spec(name, path) for f in later if hasattr(f, "find_spec"))), None)

    def _numba_spec(self) -> ModuleSpec | None:
        spec = self._usual_spec("numba", None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                _adapt_numba()

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec


def _adapt_numba() -> None:
    importlib.import_module("gpuloom._script.numba_support").adapt_numba()


def install(directory: str, package: str | None = None) -> Finder:
    """Instrument the modules and packages that are imported from this directory, and that package."""
    finder = Finder(directory, package)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    give_hooks(vars(builtins))  # for instrumented code that is given other globals, as by `runpy`
    if "numba" in sys.modules:
        _adapt_numba()
    return finder
