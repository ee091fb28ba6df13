"""Elementwise functions that are made of several steps: `select`, `isclose`, `polyval` and `logaddexp`."""

import math
from functools import cache
from typing import Any

from gpuloom._array.graph import bits
from gpuloom._array.graph.handle import Handle, dtype_of, is_array, release
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.recording import map_
from gpuloom._array.ops import reductions, ufuncs
from gpuloom._array.ops.elementwise import call_ufunc, common_type, inputs_for
from gpuloom._array.ops.threaded import passes
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.build import apply, const
from gpuloom_compiler.ir.build import select as choose
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Fold, Scalar

#: A longer list of cases or of coefficients is left to NumPy.
_MOST_TERMS = 32
#: NumPy's time to copy one element of text under a mask.
_TEXT_US = 5e-3


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if type(condlist) not in (list, tuple) or type(choicelist) not in (list, tuple):
        raise Unfusable
    if not 0 < len(condlist) == len(choicelist) <= _MOST_TERMS:
        raise Unfusable
    if not all(is_array(each) and each.ndim and dtype_of(each).kind == "b" for each in condlist):
        raise Unfusable
    if all(type(each) is str for each in (*choicelist, default)):
        return _select_text(condlist, np.array([*choicelist, default]))
    op, result = ufuncs.choice(common_type(*choicelist, default)), default
    if op.output.kind == "u" and int in map(type, choicelist):  # NumPy refuses that cast
        raise Unfusable
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = release(map_(op, inputs_for(op, (condition, choice, result)), c_order=True))
    return result


def _select_text(conditions: Any, texts: passes.Array) -> passes.Array:
    """Count the cases that each element fails before its first match, and copy each text only once."""
    shape = conditions[0].shape
    if any(each.shape != shape for each in conditions):
        raise Unfusable
    masks = passes.computed("select", *conditions)
    out = np.empty(shape, texts.dtype)

    def fill(block: passes.Block) -> None:
        unmatched = ~masks[0][block]
        cases = unmatched.astype(np.uint8)
        for mask in masks[1:]:
            unmatched &= ~mask[block]
            cases += unmatched.view(np.uint8)
        texts.take(cases, 0, out[block], "clip")

    with passes.replacing(out.size * len(texts) * _TEXT_US):
        passes.on_threads(fill, passes.blocks(shape))
    return out


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    if not all(type(each) in (int, float) and 0 <= each < 1e30 for each in (rtol, atol)):
        raise Unfusable
    type_ = common_type(a, b, 1.0)
    # NumPy computes the tolerance in the precision of `b`, which for a Python number is double.
    if type(equal_nan) is not bool or type_.kind != "f" or type_ is not common_type(b, 1.0):
        raise Unfusable
    op = _closeness(type_, equal_nan)
    return release(map_(op, inputs_for(op, (a, b, rtol, atol))))


@cache
def _closeness(type_: Scalar, equal_nan: bool) -> Elementwise:
    def formula(x: Node, y: Node, rtol: Node, atol: Node) -> Node:
        size = apply(Op.ABS, y)
        allowed = apply(Op.ADD, atol, apply(Op.MUL, rtol, size))
        is_near = apply(Op.LE, apply(Op.ABS, apply(Op.SUB, x, y)), allowed)
        is_finite = apply(Op.LT, size, const(math.inf, type_))
        close = apply(Op.OR, apply(Op.AND, is_near, is_finite), apply(Op.EQ, x, y))
        both_nan = apply(Op.AND, apply(Op.NE, x, x), apply(Op.NE, y, y))
        return apply(Op.OR, close, both_nan) if equal_nan else close

    def ufunc(x: Any, y: Any, rtol: Any, atol: Any, out: Any) -> Any:
        return np.isclose(x, y, rtol, atol, equal_nan)

    return Elementwise("isclose", formula, (type_,) * 4, Scalar.BOOL, ufunc)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> bool:
    return bool(reductions.truth(Fold.MIN, isclose(a, b, rtol, atol, equal_nan)))


def polyval(p: Any, x: Any) -> Any:
    """Horner's rule from zero, as in NumPy, so that an infinite `x` gives NaN."""
    p = passes.numbers(p, "iuf")
    if not isinstance(x, Handle) or type(p) is not np.ndarray or p.ndim != 1 or not 0 < len(p) <= _MOST_TERMS:
        raise Unfusable
    total = dtype_of(passes.numbers(x, "iuf")).type(0)
    for coefficient in p:
        total = call_ufunc(np.add, call_ufunc(np.multiply, total, x), coefficient)
    return total


def logaddexp(x: Any, y: Any, /) -> Any:
    """NumPy's loop computes this on the host, since cancellation would magnify a polynomial's error."""
    type_ = common_type(x, y)
    if type_.kind != "f":
        raise Unfusable
    op = _log_of_sum(type_)
    view = map_(op, inputs_for(op, (x, y)))
    if not passes.is_on_device(x, y):
        view.value.lineage.follow(bits.BY_LIBRARY)
    return release(view)


@cache
def _log_of_sum(type_: Scalar) -> Elementwise:
    def formula(x: Node, y: Node) -> Node:
        gap = apply(Op.NEG, apply(Op.ABS, apply(Op.SUB, x, y)))
        apart = apply(Op.ADD, apply(Op.MAX, x, y), apply(Op.LOG1P, apply(Op.EXP, gap)))
        return choose(apply(Op.EQ, x, y), apply(Op.ADD, x, const(math.log(2), type_)), apart)

    return Elementwise("logaddexp", formula, (type_, type_), type_, np.logaddexp)
