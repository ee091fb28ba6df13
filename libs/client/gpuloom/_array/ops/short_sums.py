"""Writes out a sum along a short axis as the additions that NumPy makes, in its order.

    before: ((points[:, None] - centres) ** 2).sum(axis=2)
    after:  (points[:, None, 0] - centres[:, 0]) ** 2 + (points[:, None, 1] - centres[:, 1]) ** 2 + ...

A sum that must have NumPy's bits otherwise needs all its terms in memory, and NumPy starts a loop for every
lane. Additions have the same bits on every path, so they fuse with the work before and after.
"""

from functools import cache, reduce

from gpuloom._array.graph import bits
from gpuloom._array.graph.layout import dense
from gpuloom._array.graph.operations import Elementwise, Reduction
from gpuloom._array.graph.values import Operand, Value, axes_read, pending_behind
from gpuloom._array.ops.ufuncs import op_for
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import Fold

#: NumPy is quicker term by term than lane by lane up to the first length. The second needs a kernel to pay.
_ALWAYS_WRITTEN_OUT, _LONGEST = 4, 16
_MOST_STEPS = 72
#: NumPy's pairwise summation keeps this many running sums, and adds a shorter lane from left to right.
_RUNNING_SUMS = 8


def written_out(total: Value) -> Value:
    """Return a value with the same elements as this newly recorded fold, which may be the fold itself."""
    step = total.step
    assert step is not None and type(step.op) is Reduction
    if not (step.op.fold is Fold.ADD and step.op.is_rounded and step.op.is_plain and step.op.axes == 1):
        return total
    [terms], length, domain = step.operands, step.domain[-1], step.domain[:-1]
    if not (total.lineage.needs_library or context.foresees_discrete_use) or context.costs.always_fuse:
        return total
    if not 1 < length <= _LONGEST or step.iterations < length * context.min_elements or not domain:
        return total
    assert type(terms) is Operand
    is_innermost = all(abs(stride) > abs(terms.strides[-1]) > 0 for stride in terms.strides[:-1])
    behind = pending_behind([terms.value])
    if length > _ALWAYS_WRITTEN_OUT and (step.iterations < bits.LARGE or not behind):
        return total
    if not is_innermost or terms.value.dtype != total.dtype or length * (len(behind) + 1) > _MOST_STEPS:
        return total
    if not all(map(_can_be_cut, behind)) or not _is_read_whole(terms, step.domain):
        return total
    add, in_order = op_for(np.add, (total.dtype, total.dtype)), dense(domain).strides

    def plus(left: Operand, right: Operand | np.generic) -> Operand:
        return Operand(Value.pending(add, domain, (left, right)), 0, in_order)

    parts = [_cut(terms, step.domain, len(domain), at, {}) for at in range(length)]
    if length >= _RUNNING_SUMS:
        whole = length - length % _RUNNING_SUMS
        sums = [reduce(plus, parts[first:whole:_RUNNING_SUMS]) for first in range(_RUNNING_SUMS)]
        while len(sums) > 1:
            sums = list(map(plus, sums[::2], sums[1::2]))
        parts = sums + parts[whole:]
    result = reduce(plus, parts)
    if starts_from_zero():
        result = plus(result, total.dtype.type(0))
    result.value.lineage.form = total.lineage.form
    return result.value


@cache
def starts_from_zero() -> bool:
    """Return True if NumPy's sum of negative zeros is positive."""
    return not np.signbit(np.full((2, 3), -0.0).sum(axis=1)[0])


def _is_read_whole(operand: Operand, domain: tuple[int, ...]) -> bool:
    return operand.value.step is None or axes_read(operand, domain) is not None


def _can_be_cut(value: Value) -> bool:
    """Return True for an elementwise step whose bits cannot depend on the loop that it is in."""
    step = value.step
    assert step is not None
    if type(step.op) is not Elementwise or not step.op.has_eager or value.lineage.own is not None:
        return False
    arrays = [operand for operand in step.operands if not isinstance(operand, np.generic)]
    return step.selection is None and all(
        type(o) is Operand and _is_read_whole(o, step.domain) for o in arrays
    )


def _cut(
    operand: Operand, domain: tuple[int, ...], axis: int, at: int, known: dict[tuple[Value, int], Value]
) -> Operand:
    """Return the operand for a loop without this axis, at one position along it."""
    value, strides = operand.value, (*operand.strides[:axis], *operand.strides[axis + 1 :])
    if value.step is None or not operand.strides[axis]:
        return Operand(value, operand.offset + at * operand.strides[axis], strides)
    followed = axes_read(operand, domain)
    assert followed is not None
    own, step = followed[axis], value.step
    assert own is not None
    if (value, own) not in known:
        operands = [_cut(o, step.domain, own, at, known) if type(o) is Operand else o for o in step.operands]
        known[value, own] = Value.pending(step.op, (*step.domain[:own], *step.domain[own + 1 :]), operands)
    part = dense(known[value, own].shape).strides
    others = (*followed[:axis], *followed[axis + 1 :])
    return Operand(known[value, own], 0, tuple([0 if x is None else part[x - (x > own)] for x in others]))
