"""The reference interpreter of routines. It is slow, and it defines what a routine means."""

import ctypes
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuloom_compiler.ir.build import const_value
from gpuloom_compiler.ir.nodes import Node, walk
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.semantics import compute
from gpuloom_compiler.ir.sequential import statements as s
from gpuloom_compiler.ir.sequential.check import check

Values = dict[Node, Any]


def interpret(routine: s.Routine, *arguments: int) -> int:
    """Run a routine on the process's real memory, and return its result."""
    check(routine)
    interpreter = _Interpreter([type_.dtype.type(0) for type_ in routine.cells])
    interpreter.run(routine.body, dict(zip(s.ARGUMENTS, map(np.int64, arguments), strict=True)))
    return interpreter.result


def _evaluate(root: Node, values: Values) -> Any:
    for node in walk([root], lambda node: node not in values):
        if node not in values:
            operands = [values[arg] for arg in node.args]
            is_constant = node.op is Op.CONST
            values[node] = const_value(node) if is_constant else compute(node.op, s.type_of(node), operands)
    return values[root]


def _c_type(node: Node) -> Any:
    return np.ctypeslib.as_ctypes_type(s.type_of(node).dtype)


def _load(element: Node, address: int) -> Any:
    return s.type_of(element).dtype.type(_c_type(element).from_address(address).value)


def _store(element: Node, address: int, values: Values) -> None:
    _c_type(element).from_address(address).value = _evaluate(element, values).item()


class _Interpreter:
    def __init__(self, cells: list[Any]) -> None:
        self.cells, self.result = cells, 0

    def run(self, body: Sequence[s.Statement], outer: Values) -> s.Leave | s.Return | None:
        """Run a block, and return the statement that left it, if any did."""
        values = dict(outer)
        return next(filter(None, (self._step(statement, values) for statement in body)), None)

    def _step(self, statement: s.Statement, values: Values) -> s.Leave | s.Return | None:
        given = [_evaluate(node, values) for node in s.expressions_of(statement)]
        match statement:
            case s.Read(target, cell):
                values[target] = self.cells[cell]
            case s.Write(cell):
                self.cells[cell] = given[0]
            case s.Load(target):
                values[target] = _load(target, int(given[0] + given[1]))
            case s.Store(_, _, value):
                _store(value, int(given[0] + given[1]), values)
            case s.Call(target, _, arguments):
                prototype = ctypes.PYFUNCTYPE(_c_type(target) if target else None, *map(_c_type, arguments))
                result = prototype(int(given[0]))(*(each.item() for each in given[1:]))
                if target is not None:
                    values[target] = s.type_of(target).dtype.type(result)
            case s.If(_, then, otherwise):
                return self.run(then if given[0] else otherwise, values)
            case s.Block(label, body):
                jump = self.run(body, values)
                return None if isinstance(jump, s.Leave) and jump.label == label else jump
            case s.Repeat(body):
                return next(filter(None, (self.run(body, values) for _ in itertools.count())))
            case s.Leave():
                return statement
            case s.Return():
                self.result = int(given[0])
                return statement
            case s.Map():
                _map(statement, values)
        return None


def _map(statement: s.Map, outer: Values) -> None:
    def address(access: s.Access, index: Sequence[int]) -> int:
        strides = [int(outer[stride]) for stride in access.strides]
        return int(outer[access.address] + sum(map(operator.mul, strides, index)))

    for index in itertools.product(*(range(outer[extent]) for extent in statement.extents)):
        values = outer | {
            each.element: _load(each.element, address(each, index)) for each in statement.sources
        }
        for target in statement.targets:
            _store(target.element, address(target, index), values)
