"""Instruments the cells of an IPython session, as `loading.py` does the modules of a script."""

import ast
import copy
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gpuloom._script import boundary, loading
from gpuloom._script.compiler.scopes import Scopes
from gpuloom._script.hooks.interrupts import keep_interrupts
from gpuloom._script.hooks.registry import give_hooks

_ANY_CELL, _MAGIC = "<cell>", "gpuloom_profile"


class _Transformer:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        #: The name under which the next cell's lines are reported.
        self.filename = _ANY_CELL
        self.finder = loading.install(os.getcwd())
        #: The variables that a function of any cell so far can name. They always hold real arrays.
        self.exposed: set[str] = set()
        for value in shell.user_ns.values():
            self.exposed.update(getattr(getattr(value, "__code__", None), "co_names", ()))

    def visit(self, cell: ast.Module) -> ast.Module:
        """IPython drops a transformer that raises, so a cell that cannot be instrumented runs as it is."""
        filename, self.filename = self.filename, _ANY_CELL
        give_hooks(self.shell.user_ns)  # `%reset` takes them away
        with suppress(RecursionError, SyntaxError), warnings.catch_warnings(action="ignore"):
            as_written = compile(cell, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            scopes = Scopes(tree := copy.deepcopy(cell), inherited=self.shell.user_ns)
            scopes.module.transient = frozenset()  # a later cell can read any variable
            self.exposed |= scopes.module.exposed
            scopes.module.private -= self.exposed
            self.make_real(self.exposed if scopes.module.private else self.shell.user_ns)
            tree = loading.instrument(tree, scopes, as_written)
            compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            return tree
        self.make_real(self.shell.user_ns)
        return cell

    def make_real(self, names: Iterable[str]) -> None:
        namespace = self.shell.user_ns
        lazy = [name for name in names if boundary.kind(namespace.get(name)) is boundary.LAZY_ARRAY]
        namespace.update(zip(lazy, boundary.real_items([namespace[name] for name in lazy]), strict=True))
        boundary.leave()

    def profile(self, line: str, cell: str) -> Any:
        """Run the cell, and show each line's time, whether it was fused, and what to change."""
        from IPython.core.error import UsageError

        from gpuloom._profile.cells import profiled

        if line.strip():
            raise UsageError(f"%%gpuloom_profile takes no arguments, but was given {line.strip()!r}")
        shell = self.shell
        source = shell.transform_cell(cell)
        name = shell.compile.cache(source, shell.execution_count)
        tree = shell.compile.ast_parse(source, name)
        self.filename = name
        body = shell.transform_ast(tree).body
        last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
        statements = shell.compile(ast.Module(body, []), name, "exec")
        value = last and shell.compile(ast.Expression(last.value), name, "eval")
        with profiled(name, source, shell.display_pub.publish):
            exec(statements, shell.user_global_ns, shell.user_ns)
            return value and eval(value, shell.user_global_ns, shell.user_ns)


def load(shell: Any) -> None:
    if not any(isinstance(each, _Transformer) for each in shell.ast_transformers):
        shell.ast_transformers.append(transformer := _Transformer(shell))
        shell.register_magic_function(transformer.profile, "cell", _MAGIC)
        keep_interrupts()
        shell.events.register("post_execute", boundary.leave)  # widgets and threads run between cells


def unload(shell: Any) -> None:
    """Later cells run as written, so the variables get real arrays."""
    for transformer in [each for each in shell.ast_transformers if isinstance(each, _Transformer)]:
        shell.ast_transformers.remove(transformer)
        shell.events.unregister("post_execute", boundary.leave)
        shell.magics_manager.magics["cell"].pop(_MAGIC, None)
        sys.meta_path.remove(transformer.finder)
        transformer.make_real(shell.user_ns)
