"""Instruments statements. Each announces its line, and stores lazy arrays only in private variables."""

import ast
from collections.abc import Sequence

from gpuloom._loops.operators import OPERATORS
from gpuloom._script.boundary import MAX_SEARCHED_ITEMS
from gpuloom._script.compiler.expressions import Expressions
from gpuloom._script.compiler.liveness import dying_variables
from gpuloom._script.loops.loop_versioning import versioned_loop
from gpuloom._script.syntax import (
    LOAD,
    at,
    changed,
    first_line,
    hook,
    hook_statement,
    names_in,
    rebinding,
    walk,
    with_finally,
)

_INSTANT = (ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal, ast.Try)
#: A handler that names one of these would catch NumPy's MemoryError.
_CATCHES_MEMORY_ERRORS = frozenset(("MemoryError", "Exception", "BaseException"))


class Statements:
    """Makes instrumented copies of one scope's statements. `site` is the function's, or None in a module."""

    def __init__(self, expressions: Expressions, filename: str, site: str | None) -> None:
        self.expressions, self.filename, self.site = expressions, filename, site
        self.lazy, self.real, self.private = expressions.lazy, expressions.real, expressions.private
        #: The `with` and `try` blocks around the statement. Their exits run after a `return` has its value.
        self._open_blocks = 0

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        block, dying = [], dying_variables(self.expressions.scope, statements)
        for statement in statements:
            if not isinstance(statement, _INSTANT):
                block += self._announcement(statement)
            instrument = getattr(self, f"_{type(statement).__name__.lower()}", None)
            instrumented = statement if instrument is None else instrument(statement)
            block += instrumented if isinstance(instrumented, list) else [instrumented]
            block += [rebinding(first_line(statement), name, "forget") for name in dying.get(statement, ())]
        return block

    def _announcement(self, statement: ast.stmt) -> list[ast.stmt]:
        """A generator's time counts as its consumer's, so its statements are not announced."""
        if self.expressions.scope.suspends and self.site is not None:
            return []
        return [hook_statement(first_line(statement), "reach", (self.filename, statement.lineno))]

    def _expr(self, node: ast.Expr) -> ast.stmt:
        """A notebook keeps the value of a cell's last expression."""
        is_kept = self.site is None and node is self.expressions.scope.node.body[-1]
        return changed(node, value=(self.real if is_kept else self.lazy)(node.value))

    def _assign(self, node: ast.Assign) -> ast.stmt | list[ast.stmt]:
        match node.targets, node.value:
            case [ast.Name(name)], value if name in self.private:
                return changed(node, value=self._adopted(value))
            case [ast.Subscript(container, key)], value:
                store = hook(node, "store", self.lazy(value), self.lazy(container), self.lazy(key))
                return at(node, ast.Expr, at(node.targets[0], ast.Call, store, [], []))
            case [ast.Tuple(names)], value if all(self._is_private(name) for name in names):
                if isinstance(value, ast.Tuple):
                    return changed(node, value=changed(value, elts=list(map(self._adopted, value.elts))))
                items = self.expressions.bare_call(value) if isinstance(value, ast.Call) else self.lazy(value)
                holds = [rebinding(node, name.id, "hold") for name in names if isinstance(name, ast.Name)]
                return [changed(node, value=hook(value, "unpacked", items)), *holds]
        is_unpacked = any(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        value = (self.expressions.handed_over if is_unpacked else self.real)(node.value)
        return changed(node, targets=list(map(self.target, node.targets)), value=value)

    def _annassign(self, node: ast.AnnAssign) -> ast.stmt:
        value = node.value and (self._adopted if self._is_private(node.target) else self.real)(node.value)
        return changed(node, target=self.target(node.target), value=value)

    def _augassign(self, node: ast.AugAssign) -> ast.stmt:
        value = self.lazy(node.value)
        match node.target:
            case ast.Name(name) as target:
                new = hook(node, "defer" if name in self.private else "real", self._updated(node, value))
                return at(node, ast.Assign, [target], new)
            case ast.Attribute(ast.Name(name)) as target if self._stays_bound(name, node.value):
                new = hook(node, "real", self._updated(node, value))
                return at(node, ast.Assign, [self.target(target)], new)
            case ast.Subscript(container, key) as target:
                # A name can be read twice, so the value's hook can see whether the container takes it lazily.
                again = container if isinstance(container, ast.Name) else None
                target = changed(
                    target, value=hook(target, "updated", self.lazy(container)), slice=self.real(key)
                )
                return changed(node, target=target, value=hook(node, "update_with", value, again))
        return changed(node, target=self.target(node.target), value=hook(node, "update_with", value, None))

    def _updated(self, node: ast.AugAssign, value: ast.expr) -> ast.expr:
        """Return the expression that updates a name's or an attribute's object, and gives the new one."""
        old = self.lazy(changed(node.target, ctx=LOAD))
        return at(node, ast.Call, hook(node, "in_place", OPERATORS[type(node.op)], old, value), [], [])

    def _stays_bound(self, name: str, value: ast.expr) -> bool:
        """Return True if evaluating `value` cannot give the variable another object."""
        rebinds = ast.NamedExpr if name in self.private else ast.NamedExpr | ast.Call | ast.Yield | ast.Await
        return not any(isinstance(part, rebinds) for part in walk(value))

    def _delete(self, node: ast.Delete) -> ast.stmt:
        return changed(node, targets=list(map(self.target, node.targets)))

    def _is_private(self, target: ast.expr) -> bool:
        return isinstance(target, ast.Name) and target.id in self.private

    def _adopted(self, value: ast.expr) -> ast.expr:
        is_fresh = isinstance(value, ast.Call | ast.BinOp)
        return hook(value, "adopt", self.lazy(value)) if is_fresh else self._named(value)

    def _named(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Compare):
            return hook(value, "defer", self.lazy(value))
        may_be_new_array = isinstance(value, ast.UnaryOp | ast.Subscript | ast.IfExp)
        return hook(value, "note_named", self.lazy(value)) if may_be_new_array else self.lazy(value)

    def target(self, node: ast.expr) -> ast.expr:
        """Instrument the target of a store or a deletion whose value is real."""
        match node:
            case ast.Attribute(owner, name):
                return changed(node, value=hook(node, "store_owner", self.lazy(owner), name))
            case ast.Subscript(container, key):
                return changed(node, value=hook(node, "suspend", self.lazy(container)), slice=self.real(key))
            case ast.Tuple(items) | ast.List(items):
                return changed(node, elts=list(map(self.target, items)))
            case ast.Starred(inner):
                return changed(node, value=self.target(inner))
        return node

    def _return(self, node: ast.Return) -> ast.stmt:
        if node.value is None:
            return node
        if self._open_blocks or self.expressions.scope.suspends:
            return changed(node, value=self.real(node.value))
        match node.value:
            case ast.Tuple(items) if len(items) <= MAX_SEARCHED_ITEMS and ast.Starred not in map(type, items):
                value = self.expressions.lazy_items(node.value)  # the caller's `result` hook looks inside
            case _:
                value = self.lazy(node.value)
        return changed(node, value=hook(node.value, f"{self.site}.returned", value))

    def _if(self, node: ast.If) -> ast.stmt:
        return changed(
            node, test=self.lazy(node.test), body=self.block(node.body), orelse=self.block(node.orelse)
        )

    def _for(self, node: ast.For | ast.While) -> ast.stmt:
        loop = changed(node, body=self.block(node.body), orelse=self.block(node.orelse))
        if isinstance(node, ast.For):
            loop = changed(loop, target=self.target(node.target), iter=self.lazy(node.iter))
        else:
            loop = changed(loop, test=self.lazy(node.test))
        site, announcement = self.expressions.new_site("loop"), self._announcement(node)
        return versioned_loop(node, loop, site, self.private, announcement)

    _while = _for

    def _asyncfor(self, node: ast.AsyncFor) -> ast.stmt:
        """Other tasks run at every step, so the body must leave nothing pending on shared memory."""
        body = [with_finally(node, self.block(node.body), hook_statement(first_line(node), "leave"))]
        source = hook(node.iter, "suspend", self.lazy(node.iter))
        return changed(
            node, target=self.target(node.target), iter=source, body=body, orelse=self.block(node.orelse)
        )

    def _with(self, node: ast.With | ast.AsyncWith) -> ast.stmt:
        items = [
            ast.withitem(
                self.expressions.handed_over(item.context_expr),
                item.optional_vars and self.target(item.optional_vars),
            )
            for item in node.items
        ]
        body = self._protected(node, node.body, [item.context_expr for item in node.items])
        return changed(
            node, items=items, body=[with_finally(node, body, hook_statement(first_line(node), "leave"))]
        )

    _asyncwith = _with

    def _try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        caught = [each.type or at(each, ast.Name, "BaseException", LOAD) for each in node.handlers]
        self._open_blocks += bool(node.finalbody)
        body = self._protected(node, node.body, caught)
        handlers = [
            changed(each, type=each.type and self.real(each.type), body=self.block(each.body))
            for each in node.handlers
        ]
        orelse = self.block(node.orelse)
        self._open_blocks -= bool(node.finalbody)
        return changed(
            node, body=body, handlers=handlers, orelse=orelse, finalbody=self.block(node.finalbody)
        )

    _trystar = _try

    def _protected(self, node: ast.stmt, body: list[ast.stmt], guards: list[ast.expr]) -> list[ast.stmt]:
        """Instrument a block. If its guards would catch a MemoryError, that error must come inside it."""
        self._open_blocks += 1
        block = self.block(body)
        self._open_blocks -= 1
        if _CATCHES_MEMORY_ERRORS.isdisjoint(names_in(guards)):
            return block
        place = first_line(node)
        return [
            hook_statement(place, "catching", 1),
            with_finally(node, block, hook_statement(place, "catching", -1)),
        ]

    def _match(self, node: ast.Match) -> ast.stmt:
        cases = [
            changed(case, guard=case.guard and self.lazy(case.guard), body=self.block(case.body))
            for case in node.cases
        ]
        return changed(node, subject=self.expressions.handed_over(node.subject), cases=cases)

    def _assert(self, node: ast.Assert) -> ast.stmt:
        return changed(node, test=self.lazy(node.test), msg=node.msg and self.real(node.msg))

    def _raise(self, node: ast.Raise) -> ast.stmt:
        return self.expressions.with_real_parts(node)

    def _classdef(self, node: ast.stmt) -> list[ast.stmt]:
        """A class's own body, a decorator, a default and an import all run as they were written."""
        return [hook_statement(first_line(node), "leave"), node]

    _import = _importfrom = _classdef

    def _functiondef(self, node: ast.FunctionDef) -> ast.stmt | list[ast.stmt]:
        makes_calls = node.decorator_list or any(type(part) is ast.Call for part in walk(node.args))
        return self._classdef(node) if makes_calls else node

    _asyncfunctiondef = _functiondef
