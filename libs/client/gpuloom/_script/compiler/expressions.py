"""Instruments expressions. `H` stands for `__gpuloom__`, whose hooks are in `gpuloom._script.hooks`.

    a + b        ->  H.binary("add", a, b) + H.second()
    f(x)         ->  H.result(H.call(f, x)())
    a[key]       ->  H.subscript(a, key)[H.second()]
    a.name       ->  H.owner(a, "name").name
    [a, b]       ->  H.real_items([a, b])

The operator or call itself always runs in the user's own frame, so tracebacks, warnings and libraries that
look at their caller see no change.
"""

import ast
from collections.abc import Callable, Container
from typing import Any, TypeVar

from gpuloom._loops.operators import OPERATORS
from gpuloom._script.compiler.scopes import COMPREHENSIONS, Scope
from gpuloom._script.loops.loop_versioning import versioned_comprehension
from gpuloom._script.syntax import at, changed, hook, hook_attribute

_Node = TypeVar("_Node", bound=ast.AST)
_LEAVES = (ast.Name, ast.Constant, ast.Lambda)
_MAY_BE_LAZY = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Attribute, ast.NamedExpr)
#: NumPy and pandas count the references to the object of these methods, and to that of any with `inplace`.
_COUNTS_REFERENCES = frozenset(("resize", "update"))
#: NumPy's functions of these names have fused forms that take lists of lazy arrays.
_TAKE_LISTS = frozenset(
    ("column_stack", "concat", "concatenate", "dstack", "hstack", "select", "stack", "vstack")
)


class Expressions:
    """Makes instrumented copies of one scope's expressions, and leaves the originals as they are."""

    def __init__(
        self, scope: Scope, modules: set[str], new_site: Callable[[str], str], discrete: Container[ast.AST]
    ) -> None:
        """`discrete` holds the calls and powers that need NumPy's own bits."""
        self.scope, self.modules, self.new_site, self.discrete = scope, modules, new_site, discrete
        self.private = scope.private

    def may_be_lazy(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self.private
            case ast.IfExp(_, first, second):
                return self.may_be_lazy(first) or self.may_be_lazy(second)
            case ast.BoolOp(_, values):
                return any(map(self.may_be_lazy, values))
            case ast.UnaryOp(ast.Not()) | ast.UnaryOp(_, ast.Constant()):
                return False
            case ast.Attribute() if self.is_in_module(node):
                return False
        return isinstance(node, _MAY_BE_LAZY)

    def is_in_module(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.modules and node.id not in self.scope.bound

    def real(self, node: ast.expr) -> ast.expr:
        """Instrument an expression whose value goes where no lazy array may."""
        return hook(node, "real", self.lazy(node)) if self.may_be_lazy(node) else self.lazy(node)

    def lazy(self, node: ast.expr) -> ast.expr:
        """Instrument an expression whose value may be a lazy array."""
        if isinstance(node, _LEAVES):
            return node
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node)
        instrument = getattr(self, f"_{type(node).__name__.lower()}", self.with_real_parts)
        return instrument(node)

    def with_real_parts(self, node: _Node) -> _Node:
        """Instrument a node that has no rule of its own, so that it meets no lazy array."""

        def part(child: Any) -> Any:
            if isinstance(child, list):
                return list(map(part, child))
            return self.real(child) if isinstance(child, ast.expr) else child

        return changed(node, **{name: part(child) for name, child in ast.iter_fields(node)})

    def handed_over(self, node: ast.expr) -> ast.expr:
        """Instrument an expression whose value is about to run code of its own, as an iterator does."""
        return node if type(node) is ast.Constant else hook(node, "hand_over", self.lazy(node))

    def _binop(self, node: ast.BinOp) -> ast.expr:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):  # a long sum nests as deeply as it is long
            chain.append(chain[-1].left)
        result = self.lazy(chain[-1].left)
        for link in reversed(chain):
            first = hook(link, "binary", OPERATORS[type(link.op)], result, self.lazy(link.right))
            result = changed(link, left=first, right=hook(link, "second"))
            result = self._exact_if_discrete(link, result)
        return result

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.lazy(node.operand)
        if isinstance(node.op, ast.Not) or isinstance(operand, ast.Constant):
            return changed(node, operand=operand)
        return changed(node, operand=hook(node, "unary", OPERATORS[type(node.op)], operand))

    def _compare(self, node: ast.Compare) -> ast.expr:
        match node.ops, node.comparators:
            case [ast.Is() | ast.IsNot()], [ast.Constant()]:
                return changed(node, left=self.lazy(node.left))
            case [ast.Is() | ast.IsNot()], [right]:
                first = hook(node, "identities", self.lazy(node.left), self.lazy(right))
            case [op], [right] if type(op) in OPERATORS:
                first = hook(node, "binary", OPERATORS[type(op)], self.lazy(node.left), self.lazy(right))
            case _:
                left, *others = map(self.handed_over, (node.left, *node.comparators))
                return changed(node, left=left, comparators=others)
        return changed(node, left=first, comparators=[hook(node, "second")])

    def _boolop(self, node: ast.BoolOp) -> ast.expr:
        return changed(node, values=list(map(self.lazy, node.values)))

    def _ifexp(self, node: ast.IfExp) -> ast.expr:
        return changed(
            node, test=self.lazy(node.test), body=self.lazy(node.body), orelse=self.lazy(node.orelse)
        )

    def _namedexpr(self, node: ast.NamedExpr) -> ast.expr:
        return changed(node, value=(self.lazy if node.target.id in self.private else self.real)(node.value))

    def _formattedvalue(self, node: ast.FormattedValue) -> ast.expr:
        spec = node.format_spec and self.lazy(node.format_spec)
        return changed(node, value=self.real(node.value), format_spec=spec)

    def _starred(self, node: ast.Starred) -> ast.expr:
        return changed(node, value=self.handed_over(node.value))

    def _tuple(self, node: ast.Tuple | ast.List) -> ast.expr:
        display = self.lazy_items(node)
        return hook(node, "real_items", display) if any(map(self.may_be_lazy, node.elts)) else display

    _list = _tuple

    def lazy_items(self, node: ast.Tuple | ast.List) -> ast.expr:
        return changed(node, elts=list(map(self.lazy, node.elts)))

    def _lazy_display(self, node: ast.expr) -> ast.expr:
        return self.lazy_items(node) if isinstance(node, ast.Tuple | ast.List) else self.lazy(node)

    def _yield(self, node: ast.Yield | ast.YieldFrom | ast.Await) -> ast.expr:
        value = self.lazy(node.value) if node.value else at(node, ast.Constant, None)
        return changed(node, value=hook(node, "suspend", value))

    _yieldfrom = _await = _yield

    def _attribute(self, node: ast.Attribute, hook_name: str = "owner") -> ast.expr:
        if self.is_in_module(node):
            return node
        return changed(node, value=hook(node, hook_name, self.lazy(node.value), node.attr))

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        first = hook(node, "subscript", self.lazy(node.value), self.lazy(node.slice))
        return changed(node, value=first, slice=hook(node, "second"))

    def _call(self, node: ast.Call) -> ast.expr:
        return self._exact_if_discrete(node, hook(node, "result", self.bare_call(node)))

    def _exact_if_discrete(self, node: ast.expr, instrumented: ast.expr) -> ast.expr:
        if node not in self.discrete:
            return instrumented
        return hook(node, "exact", hook(node, "begin_exact"), instrumented)

    def bare_call(self, node: ast.Call) -> ast.expr:
        """Instrument a call whose result may be a tuple with lazy arrays in it."""
        function = node.func
        is_in_place = any(each.arg == "inplace" for each in node.keywords)
        match function:
            case ast.Call(ast.Name("getattr"), [item, ast.Name() | ast.Constant() as name], []) if (
                is_in_place and not isinstance(item, ast.Starred)
            ):
                receiver = hook(function, "suspend", self.lazy(item))
                return self._native_method_call(node, changed(function, args=[receiver, self.real(name)]))
        if isinstance(function, ast.Attribute):
            if not self.is_in_module(function) and (function.attr in _COUNTS_REFERENCES or is_in_place):
                receiver = hook(function, "suspend", self.lazy(function.value))
                return self._native_method_call(node, changed(function, value=receiver))
            function = self._attribute(function, "receiver")
        else:
            function = self.lazy(function)
        keywords = [changed(each, value=self.lazy(each.value)) for each in node.keywords]
        is_unpacking = any(each.arg is None for each in keywords) or ast.Starred in map(type, node.args)
        takes_lists = not is_unpacking and getattr(node.func, "attr", None) in _TAKE_LISTS
        takes_lists = takes_lists and self.is_in_module(node.func)
        args = [function, *map(self._lazy_display if takes_lists else self.lazy, node.args)]
        callee = hook_attribute(node, "call")
        if is_unpacking:
            callee = hook(node, "named_after", args.pop(0))
        elif takes_lists:
            callee = hook_attribute(node, "call_on_lists")
        prepared = at(node, ast.Call, callee, args, keywords)
        return at(_reported_place(node), ast.Call, prepared, [], [])

    def _native_method_call(self, node: ast.Call, method: ast.expr) -> ast.expr:
        keywords = [changed(each, value=self.real(each.value)) for each in node.keywords]
        args = [
            hook(arg, "named", self.lazy(arg)) if type(arg) is not ast.Starred else self.lazy(arg)
            for arg in node.args
        ]
        return changed(node, func=method, args=args, keywords=keywords)

    def _comprehension(self, node: Any) -> ast.expr:
        first = self.lazy(node.generators[0].iter)
        private, self.private = self.private, frozenset()  # a comprehension's own variables hold real arrays
        try:
            return versioned_comprehension(node, first, self.real, self.new_site("loop"))
        finally:
            self.private = private


def _reported_place(call: ast.Call) -> ast.expr:
    """A traceback puts a method call that continues a chain on the line of the method's name."""
    method = call.func
    if not isinstance(method, ast.Attribute) or method.end_lineno in (None, call.lineno):
        return call
    column = max((method.end_col_offset or 0) - len(method.attr), 0)
    return changed(call, lineno=method.end_lineno, col_offset=column)
