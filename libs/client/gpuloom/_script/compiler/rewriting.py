"""Rewrites a module. Its top level is instrumented, and each function gets both versions of its body:

def f(x):            ->   def f(x):
    body                      if H.function7_fuses and H.function7.enter():
                                  try:     instrumented body
                                  finally: H.function7.leave()
                              else:
                                  body
"""

import ast
from collections.abc import Callable
from typing import Any

from gpuloom._script.compiler.discrete_uses import discrete_uses
from gpuloom._script.compiler.expressions import Expressions
from gpuloom._script.compiler.scopes import Scope, Scopes, parameters
from gpuloom._script.compiler.statements import Statements
from gpuloom._script.loops import candidates
from gpuloom._script.syntax import (
    at,
    first_line,
    guard,
    hook,
    hook_attribute,
    hook_statement,
    names_in,
    rebinding,
    walk,
    with_finally,
)

#: Methods with these names or decorators can run where instrumented code has no hook, as in a test.
_CALLED_IMPLICITLY = frozenset(("property", "cached_property")).union(
    f"__{name}__" for name in ("bool", "len", "str", "repr", "format", "hash", "eq", "index", "del")
)


def rewrite(tree: ast.Module, scopes: Scopes, filename: str, new_site: Callable[[str], str]) -> ast.Module:
    """Return the instrumented module. `tree` is used up. `new_site` names a new site of the given kind."""
    modules, discrete = scopes.module.imported - scopes.module.bound, discrete_uses(tree)
    declared = (
        each for scope in scopes.functions for each in scope.declarations if type(each) is ast.Nonlocal
    )
    candidates.mark(tree.body, new_site, {name for each in declared for name in each.names})
    for scope in scopes.functions:
        decorators = names_in(getattr(scope.node, "decorator_list", ()))
        if scope.computes and not candidates.has_compiler(scope.node):
            version = _version_lambda if type(scope.node) is ast.Lambda else _version_function
            version(Expressions(scope, modules, new_site, discrete), filename)
        if not _CALLED_IMPLICITLY.isdisjoint((getattr(scope.node, "name", ""), *decorators)):
            _announce_entry(scope.node)
    head = _preamble(tree.body)
    statements = Statements(Expressions(scopes.module, modules, new_site, discrete), filename, None)
    declarations = _hoisted_declarations(scopes.module)
    body = [*head, *declarations, *statements.block(tree.body[len(head) :])]
    _announce_ends_of_try(body, set())
    candidates.add_entries(body, set())
    if "pandas" in scopes.imports and any(getattr(node, "attr", "") == "read_parquet" for node in walk(tree)):
        _load_frames_with_pandas(body)
    return ast.Module(body, tree.type_ignores)


def _load_frames_with_pandas(body: list[ast.stmt]) -> None:
    """A module that reads Parquet will need the frame front end, which then counts among its imports."""
    for after, node in enumerate(body, 1):
        if type(node) is ast.Import and any(alias.name == "pandas" for alias in node.names):
            body.insert(after, hook_statement(node, "expect_parquet"))
            return


def _announce_ends_of_try(statements: list[Any], seen: set[ast.AST]) -> None:
    """Make each `try` with handlers say when its body ends, in either version, if a check awaits that."""
    for node in statements:
        if node not in seen:
            seen.add(node)
            for name in ("body", "orelse", "finalbody", "handlers", "cases"):
                _announce_ends_of_try(getattr(node, name, []), seen)
            if type(node) is ast.Try and node.handlers:
                place = first_line(node.body[-1])
                is_awaited = hook_attribute(place, "context.checks_after_try")
                last = at(place, ast.If, is_awaited, [hook_statement(place, "after_try", node.lineno)], [])
                node.body = [with_finally(place, node.body, last)]


def _preamble(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the docstring and the `__future__` imports, which must stay first."""
    head: list[ast.stmt] = []
    for statement in body:
        match statement:
            case ast.Expr(ast.Constant(str())) if not head:
                head.append(statement)
            case ast.ImportFrom("__future__"):
                head.append(statement)
            case _:
                break
    return head


def _hoisted_declarations(scope: Scope) -> list[ast.stmt]:
    """Return the `global` and `nonlocal` statements, which must come once and before either version."""
    hoisted: list[ast.stmt] = [at(each, type(each), each.names) for each in scope.declarations]
    for declaration in scope.declarations:
        declaration.__class__ = ast.Pass  # type: ignore[assignment]
    return hoisted


def _announce_entry(function: Any) -> None:
    """Make a function say that it is starting, in whichever version it runs."""
    head = _preamble(function.body)
    if body := function.body[len(head) :]:
        place = first_line(body[0])
        is_needed = hook_attribute(place, "context.reads_shared_memory")
        function.body = [*head, at(place, ast.If, is_needed, [hook_statement(place, "interrupt")], []), *body]


def _version_function(expressions: Expressions, filename: str) -> None:
    scope = expressions.scope
    function: Any = scope.node
    head = _preamble(function.body)
    declarations, as_written = _hoisted_declarations(scope), function.body[len(head) :]
    place = first_line(as_written[0])
    is_resumable = scope.suspends or type(function) is ast.AsyncFunctionDef
    scope.suspends = is_resumable
    site = expressions.new_site("generator" if is_resumable else "function")
    body = [rebinding(place, name, "real") for name in parameters(function) if name not in scope.private]
    body += Statements(expressions, filename, site).block(as_written)
    versions = [with_finally(place, body, hook_statement(place, f"{site}.leave"))], as_written
    function.body = [*head, *declarations, at(place, ast.If, guard(place, site, "enter"), *versions)]


def _version_lambda(expressions: Expressions, filename: str) -> None:
    scope = expressions.scope
    function: Any = scope.node
    if scope.suspends:
        return
    # A lambda cannot rebind a parameter, so one that must hold a real array is called as other code is.
    is_direct = scope.private.issuperset(parameters(function))
    site, body = expressions.new_site("function" if is_direct else "generator"), function.body
    instrumented = hook(body, f"{site}.finished", expressions.lazy(body))
    function.body = at(body, ast.IfExp, guard(body, site, "begin"), instrumented, body)
