"""Checks a routine's scopes, labels and types."""

from collections.abc import Iterable, Sequence, Set

from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.nodes import Node, walk
from gpuloom_compiler.ir.ops import SIGNATURES, TRANSCENDENTAL, Op
from gpuloom_compiler.ir.sequential import statements as s
from gpuloom_compiler.ir.types import Scalar

#: A function such as `exp` is a call, so that the front end says whose it is.
_SCALAR_OPS = (SIGNATURES.keys() - TRANSCENDENTAL) | {Op.PARAM, Op.CONST, Op.CAST, Op.BITCAST, Op.SELECT}


def check(routine: s.Routine) -> None:
    """Raise an IRError that names the first thing wrong with the routine."""
    _check_block(routine, routine.body, set(s.ARGUMENTS), frozenset())


def _check_block(routine: s.Routine, body: Sequence[s.Statement], outer: Set[Node], labels: Set[int]) -> None:
    known = set(outer)
    for statement in body:
        _check_expressions(s.expressions_of(statement), known)
        _check_types(routine, statement)
        match statement:
            case s.Read(target) | s.Load(target) | s.Call(Node() as target):
                _define(target, known)
            case s.Leave(label) if label not in labels:
                raise IRError(f"no block around this statement has the label {label}")
            case s.Map(_, sources, targets):
                inside = set(known)
                for source in sources:
                    _define(source.element, inside)
                _check_expressions([each.element for each in targets], inside)
        own = {statement.label} if isinstance(statement, s.Block) else set()
        for inner in s.bodies_of(statement):
            _check_block(routine, inner, known, labels | own)


def _define(name: Node, known: set[Node]) -> None:
    if name.op is not Op.PARAM or name in known:
        raise IRError("a statement must define a name that is not yet in use")
    known.add(name)


def _check_expressions(roots: Iterable[Node], known: set[Node]) -> None:
    for node in walk(roots, lambda node: node not in known):
        if node.op is Op.PARAM and node not in known:
            raise IRError(f"v{node.attr} is used where it is not defined")
        if node.op not in _SCALAR_OPS:
            raise IRError(f"a routine cannot use {node.op}")
        known.add(node)


def _check_types(routine: s.Routine, statement: s.Statement) -> None:
    integers: Sequence[Node] = ()
    match statement:
        case s.Read(value, cell) | s.Write(cell, value):
            if not 0 <= cell < len(routine.cells) or routine.cells[cell] is not value.type:
                raise IRError(f"the routine has no cell {cell} of type {value.type}")
        case s.If(condition) if condition.type is not Scalar.BOOL:
            raise IRError(f"a condition is a bool, not {condition.type}")
        case s.Map(extents, sources, targets):
            if not extents or any(len(each.strides) != len(extents) for each in (*sources, *targets)):
                raise IRError("a map has at least one axis, and a stride along each for every access")
            integers = s.expressions_of(statement)
        case s.Load() | s.Store() | s.Return():
            integers = s.expressions_of(statement)[:2]
        case s.Call(_, function):
            integers = [function]
    if any(node.type is not Scalar.I64 for node in integers):
        raise IRError("addresses, offsets, extents and results are i64")
