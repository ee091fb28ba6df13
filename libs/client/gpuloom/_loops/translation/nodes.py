"""Short ways to write the IR's integer and boolean expressions. They fold what is known when compiling."""

import operator
from collections.abc import Iterable
from functools import cache, reduce

from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.build import ONE, ZERO
from gpuloom_compiler.ir.loops import FALSE, TRUE
from gpuloom_compiler.ir.nodes import Node, make
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Scalar

__all__ = ["FALSE", "ONE", "TRUE", "ZERO"]
Integer = Node | int


@cache
def _constant(number: int) -> Node:
    return make(Op.CONST, (), Scalar.I64, number % (1 << 64))


def i64(item: Integer) -> Node:
    return _constant(item) if isinstance(item, int) else item


def known(node: Node) -> int | None:
    """Return the value of an i64 that is a constant."""
    return node.attr - (node.attr >> 63 << 64) if node.op is Op.CONST and node.type is Scalar.I64 else None


def _split(node: Node) -> tuple[Node, int]:
    """Return an i64 as a term and a constant that is added to it."""
    if (number := known(node)) is not None:
        return ZERO, number
    number = known(node.args[1]) if node.op is Op.ADD else None
    return (node, 0) if number is None else (node.args[0], number)


def _plus(term: Node, number: int) -> Node:
    return i64(number) if term is ZERO else make(Op.ADD, (term, i64(number))) if number else term


def add(first: Integer, second: Integer) -> Node:
    (a, x), (b, y) = _split(i64(first)), _split(i64(second))
    return _plus(b if a is ZERO else a if b is ZERO else make(Op.ADD, (a, b)), x + y)


def sub(first: Integer, second: Integer) -> Node:
    (a, x), (b, y) = _split(i64(first)), _split(i64(second))
    if a.op is Op.ADD and b in a.args:
        return add(a.args[a.args[0] is b], x - y)
    return _plus(ZERO if a is b else a if b is ZERO else make(Op.SUB, (a, b)), x - y)


def mul(first: Integer, second: Integer) -> Node:
    a, b = i64(first), i64(second)
    if (x := known(a)) is not None and (y := known(b)) is not None:
        return i64(x * y)
    return ZERO if ZERO in (a, b) else b if a is ONE else a if b is ONE else make(Op.MUL, (a, b))


def product(factors: Iterable[Integer]) -> Node:
    return reduce(mul, factors, ONE)


def _comparison(op: Op, first: Integer, second: Integer) -> Node:
    a, b = i64(first), i64(second)
    if a.type is Scalar.I64 and (x := known(a)) is not None and (y := known(b)) is not None:
        return TRUE if getattr(operator, op)(x, y) else FALSE
    if a is b and a.type is Scalar.I64:
        return TRUE if op in (Op.EQ, Op.LE) else FALSE
    return make(op, (a, b))


def eq(first: Integer, second: Integer) -> Node:
    return _comparison(Op.EQ, first, second)


def ne(first: Integer, second: Integer) -> Node:
    return _comparison(Op.NE, first, second)


def lt(first: Integer, second: Integer) -> Node:
    return _comparison(Op.LT, first, second)


def le(first: Integer, second: Integer) -> Node:
    return _comparison(Op.LE, first, second)


def below(value: Integer, limit: Integer) -> Node:
    """Return `0 <= value < limit`."""
    if (x := known(i64(value))) is not None and (y := known(i64(limit))) is not None:
        return TRUE if 0 <= x < y else FALSE
    return make(Op.LT, [build.bitcast(i64(each), Scalar.U64) for each in (value, limit)])


def between(value: Node, low: int, high: int) -> Node:
    return below(sub(value, low), high - low + 1)


def least(first: Integer, second: Integer) -> Node:
    return select(lt(first, second), first, second)


def greatest(first: Integer, second: Integer) -> Node:
    return select(lt(first, second), second, first)


def not_(condition: Node) -> Node:
    if condition.op is Op.CONST:
        return FALSE if condition is TRUE else TRUE
    return condition.args[0] if condition.op is Op.NOT else make(Op.NOT, (condition,))


def _connected(op: Op, neutral: Node, conditions: Iterable[Node]) -> Node:
    kept = [each for each in dict.fromkeys(conditions) if each is not neutral]
    if not_(neutral) in kept:
        return not_(neutral)
    return reduce(lambda first, second: make(op, (first, second)), kept) if kept else neutral


def all_(*conditions: Node) -> Node:
    return _connected(Op.AND, TRUE, conditions)


def any_(*conditions: Node) -> Node:
    return _connected(Op.OR, FALSE, conditions)


def select(condition: Node, then: Integer, otherwise: Integer) -> Node:
    first, second = i64(then), i64(otherwise)
    if condition.op is Op.CONST or first is second:
        return first if condition is TRUE else second
    return build.select(condition, first, second)
