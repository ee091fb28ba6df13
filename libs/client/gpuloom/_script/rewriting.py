"""Rewrites a module so that arrays change form wherever they cross into or out of other code.

    f(x)              ->  adopt(prepare(f, x)())     the call is still made from the user's own frame
    self.f(x)         ->  adopt(callee(self.f)(x))   if the module defines an `f`: it may recurse deeply
    frame[mask]       ->  container(frame)[mask]
    isinstance(x, T)  ->  isinstance(stand_in(x), T)

Whatever is known to be safe from the text alone is left as it is, and so costs nothing.
"""

import ast
import copy
from typing import Any, TypeVar

from gpuloom._script.compilers import compiled_definitions, free_names
from gpuloom._script.names import Names

#: Builtins that want an array's memory. The others get on with its methods.
_WANT_BUFFERS = frozenset(("builtins.bytes", "builtins.bytearray", "builtins.memoryview"))
_SAFE_MODULES = ("builtins.", "math.", "cmath.", "time.")
_SAFE_TO_MAP = (*_SAFE_MODULES, "numpy.", "operator.")
#: These make arrays when they are indexed, as other names do when they are called.
_INDEXED_MAKERS = frozenset(("numpy.r_", "numpy.c_", "numpy.mgrid"))
#: Methods that nearly always belong to a list, dict, set or str, and are called in hot loops.
_CONTAINER_METHODS = frozenset(
    ("append", "appendleft", "pop", "popleft", "setdefault", "items", "keys", "join")
)

_Node = TypeVar("_Node", bound=ast.AST)


def hook_name(hook: str) -> str:
    return f"__gpuloom_{hook}__"


def rewrite(tree: ast.Module) -> ast.Module:
    return ast.fix_missing_locations(_Rewriter(tree).visit(tree))  # type: ignore[no-any-return]


def _hook(name: str, place: ast.expr, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.Call:
    function = ast.copy_location(ast.Name(hook_name(name), ast.Load()), place)
    return ast.copy_location(ast.Call(function, list(args), keywords or []), place)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self.names = Names(tree)
        self.compiled = compiled_definitions(tree, self.names)
        self.read_by_compilers = {name for node in self.compiled for name in free_names(node)}

    def visit_except(self, node: _Node, field: str) -> _Node:
        """Annotations may be turned into text, so they stay as written."""
        kept = getattr(node, field)
        setattr(node, field, None)
        self.generic_visit(node)
        setattr(node, field, kept)
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        self.generic_visit(node)
        node.value = self.assigned(node.value, node.targets)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AnnAssign:
        self.visit_except(node, "annotation")
        node.value = node.value and self.assigned(node.value, [node.target])
        return node

    def assigned(self, value: ast.expr, targets: list[ast.expr]) -> ast.expr:
        for target in targets:
            for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                if isinstance(part, ast.Name) and part.id in self.read_by_compilers:
                    return _hook("made_real", value, value)
        return value

    def visit_FunctionDef(self, node: Any) -> Any:
        if node in self.compiled:
            return node
        self.visit_except(node, "returns")
        if node.name == "__array__":  # NumPy accepts only a real array from it
            for inner in ast.walk(node):
                if isinstance(inner, ast.Return) and inner.value is not None:
                    inner.value = _hook("made_real", inner.value, inner.value)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node if node in self.compiled else self.generic_visit(node)

    visit_Lambda = visit_ClassDef

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.MatchClass:
        self.generic_visit(node)
        if self.names.imported(node.cls) == "numpy.ndarray":
            node.cls = ast.copy_location(ast.Name(hook_name("ndarray"), ast.Load()), node.cls)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.Attribute:
        node.value = self.visit(node.value)
        match node:
            case ast.Attribute(ast.Name("self")):
                pass
            case ast.Attribute(value, "__class__", ast.Load()):
                node.value = _hook("stand_in", value, value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        """Walks down the left side in a loop, since a long sum nests as deeply as it is long."""
        link = node
        while isinstance(link.left, ast.BinOp):
            link.right, link = self.visit(link.right), link.left
        link.left, link.right = self.visit(link.left), self.visit(link.right)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        full_name = self.names.imported(node.func) or ""
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        passes_arrays = any(map(self.may_hold_array, arguments))
        self.generic_visit(node)
        match node.func, node.args:
            case _, [first, *rest] if (full_name, len(rest)) in (
                ("builtins.isinstance", 1),
                ("builtins.type", 0),
            ):
                if not isinstance(first, ast.Starred):
                    node.args = [_hook("stand_in", first, first), *rest]
                return node
            case _, [function, *_] if full_name == "builtins.map":
                if not (self.names.imported(function) or "builtins.").startswith(_SAFE_TO_MAP):
                    node.args[0] = _hook("callee", function, function)
                return node
            case ast.Attribute(ast.Constant(bytes()), "join"), _:
                pass
            case _ if full_name.startswith(_SAFE_MODULES) and full_name not in _WANT_BUFFERS:
                return node
            case ast.Name(name), _ if self.names.is_plain_function(name):
                return node
            case ast.Attribute(_, name), _ if name in _CONTAINER_METHODS and not full_name:
                return node
            case _ if not passes_arrays:
                return _hook("adopt", node, node)
            case ast.Name(name) | ast.Attribute(_, name), _ if self.names.is_defined(name) and not full_name:
                node.func = _hook("callee", node.func, node.func)
                return _hook("adopt", node, node)
        prepared = _hook("prepare", node, node.func, *node.args, keywords=node.keywords)
        return _hook("adopt", node, ast.copy_location(ast.Call(prepared, [], []), _reported_place(node)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        makes_array = type(node.ctx) is ast.Load and self.names.imported(node.value) in _INDEXED_MAKERS
        key = node.slice
        stores_column = (
            isinstance(node.ctx, ast.Store) and isinstance(key, ast.Constant) and type(key.value) is str
        )
        needs_check = stores_column or self.may_hold_array(key)
        self.generic_visit(node)
        if needs_check:
            node.value = _hook("container", node.value, node.value)
        return _hook("adopt", node, node) if makes_array else node

    def may_hold_array(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.Slice() | ast.Lambda() | ast.GeneratorExp():
                return False
            case ast.Tuple(items) | ast.List(items):
                return any(map(self.may_hold_array, items))
            case ast.UnaryOp(_, operand):
                return self.may_hold_array(operand)
        return not self.names.is_integer(node)


def _reported_place(call: ast.Call) -> ast.expr:
    """A traceback puts a method call that continues a chain on the line of the method's name."""
    method = call.func
    if not isinstance(method, ast.Attribute) or method.end_lineno in (None, call.lineno):
        return call
    place = copy.copy(call)
    place.lineno = method.end_lineno or call.lineno
    place.col_offset = max((method.end_col_offset or 0) - len(method.attr), 0)
    return place
