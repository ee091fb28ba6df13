"""Reads a formula without compiling it: prices its functions, classifies it, or follows it with NumPy."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.nodes import Node, walk
from gpuloom_compiler.ir.ops import COMPARISONS, SIGNATURES, TRANSCENDENTAL, Op
from gpuloom_compiler.ir.semantics import compute, numpy_name
from gpuloom_compiler.ir.types import Fold, Scalar

#: A function and the positions of its arguments, among the operands and the results before it.
Step = tuple[Callable[..., Any], tuple[int, ...]]
#: NumPy's time for one element of a transcendental function, and of the few that it has fast loops for.
_FUNCTION_US, _FAST_FUNCTION_US = 10e-3, 4e-3
_FAST_FUNCTIONS = frozenset((Op.EXP, Op.EXP2, Op.LOG, Op.LOG2, Op.LOG10))
#: A read at a position that depends on data costs about this much.
_RANDOM_READ_US = 8e-3
#: What a kernel spends on a division or the like, and on a function, in simple operations.
_SLOW_WEIGHT, _FUNCTION_WEIGHT = 10, 50
_SLOW = frozenset((Op.DIV, Op.SQRT, Op.FLOORDIV, Op.MOD, Op.FMOD))
#: The results of these jump as a float operand changes smoothly.
_JUMPS = COMPARISONS | {
    Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.FLOORDIV, Op.MOD, Op.FMOD, Op.COPYSIGN, Op.BITCAST,
}  # fmt: skip


def _element(formula: Callable[..., Node], params: Sequence[Node]) -> Node | None:
    """Return the formula over scalar parameters, or None if it reads whole vectors."""
    try:
        return formula(*params)
    except IRError:
        return None


def _params(inputs: Sequence[Scalar]) -> list[Node]:
    return [build.param(at, type_) for at, type_ in enumerate(inputs)]


def function_times_us(formula: Callable[..., Node], inputs: Sequence[Scalar]) -> list[float]:
    """Return NumPy's time for one element of each part of the formula that is more than arithmetic."""
    if (element := _element(formula, _params(inputs))) is None:
        return [_RANDOM_READ_US]
    functions = [node for node in walk([element]) if node.op in TRANSCENDENTAL]
    return [
        (_FAST_FUNCTION_US if node.op in _FAST_FUNCTIONS else _FUNCTION_US)
        / (3 if node.type is Scalar.F32 else 1)
        for node in functions
    ]


def weight(formula: Callable[..., Node], inputs: Sequence[Scalar]) -> int:
    """Return about how many simple operations a kernel spends on one element."""
    if (element := _element(formula, _params(inputs))) is None:
        return _SLOW_WEIGHT
    ops = [node.op for node in walk([element]) if node.args]
    return sum(_FUNCTION_WEIGHT if op in TRANSCENDENTAL else _SLOW_WEIGHT if op in _SLOW else 1 for op in ops)


def is_local(formula: Callable[..., Node], inputs: Sequence[Scalar]) -> bool:
    """Return True if the formula uses neither whole vectors nor its position in the loop."""
    element = _element(formula, _params(inputs))
    return element is not None and not element.axes


def has_functions(formula: Callable[..., Node], inputs: Sequence[Scalar]) -> bool:
    element = _element(formula, _params(inputs))
    return element is not None and any(node.op in TRANSCENDENTAL for node in walk([element]))


def is_discrete(result: Node) -> bool:
    """Return True if the last digit of a float can flip this result, or choose the element that it is."""
    return any(map(_is_discrete_node, walk([result])))


def _is_discrete_node(node: Node) -> bool:
    if node.op is Op.NEW:
        return getattr(node.type, "fold", Fold.ADD) not in (Fold.ADD, Fold.MUL) and _is_float(
            getattr(node.type, "elem", None)
        )
    if not node.args or not _is_float(node.args[0].type):
        return False
    if node.op is Op.CAST:
        return not _is_float(node.type)
    last = node.args[-1]
    tests_for_nan = node.op in COMPARISONS and last is node.args[0]
    tests_for_infinity = last.op is Op.CONST and math.isinf(build.const_value(last))
    return node.op in _JUMPS and not (tests_for_nan or tests_for_infinity)


def _is_float(type_: object) -> bool:
    return type_ is Scalar.F32 or type_ is Scalar.F64


def numpy_steps(formula: Callable[..., Node], inputs: Sequence[Scalar]) -> list[Step] | None:
    """Return the NumPy calls that compute the formula, the last giving its value; None if there are none."""
    params = _params(inputs)
    if (element := _element(formula, params)) is None:
        return None
    places, steps = {param: at for at, param in enumerate(params)}, []
    for node in walk([element]):
        if node.op is Op.PARAM and node is not element:
            continue
        if (function := _numpy_function(node)) is None:
            return None
        steps.append((function, tuple(places[arg] for arg in ([node] if node.op is Op.PARAM else node.args))))
        places[node] = len(params) + len(steps) - 1
    return steps


def evaluate(steps: Sequence[Step], arrays: Sequence[Any]) -> Any:
    values = list(arrays)
    for function, places in steps:
        values.append(function(*[values[at] for at in places]))
    return values[-1]


def _numpy_function(node: Node) -> Callable[..., Any] | None:
    assert isinstance(node.type, Scalar)
    type_, dtype = node.type, node.type.dtype
    match node.op:
        case Op.PARAM:
            return lambda x: x
        case Op.CONST:
            return lambda: build.const_value(node)
        case Op.CAST:
            return lambda x: x.astype(dtype)
        case Op.BITCAST:
            return lambda x: x.view(dtype)
        case Op.SELECT | Op.IF:
            return np.where
        case Op.FMA:
            return np.vectorize(lambda *xs: compute(Op.FMA, type_, list(map(dtype.type, xs))), [dtype])
        case Op.ERF | Op.ERFC:
            return getattr(sys.modules.get("scipy.special"), node.op, None)
    return getattr(np, numpy_name(node.op)) if node.op in SIGNATURES else None
