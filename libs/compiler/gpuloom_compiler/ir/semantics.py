"""Defines each scalar operation and fold in NumPy, for the interpreter and for constant folding."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.ops import TRANSCENDENTAL, Op
from gpuloom_compiler.ir.types import Fold, Scalar

#: The index of an `argmin` or `argmax` into which nothing was merged.
NO_INDEX = 2**63 - 1
MAX_SIZE = 2**48

UFUNCS: dict[Fold, np.ufunc] = {
    Fold.ADD: np.add,
    Fold.MUL: np.multiply,
    Fold.MIN: np.minimum,
    Fold.MAX: np.maximum,
}
_NUMPY_NAMES = {
    Op.SUB: "subtract", Op.MUL: "multiply", Op.DIV: "divide", Op.FLOORDIV: "floor_divide",
    Op.MIN: "minimum", Op.MAX: "maximum", Op.AND: "bitwise_and", Op.OR: "bitwise_or",
    Op.XOR: "bitwise_xor", Op.SHL: "left_shift", Op.SHR: "right_shift", Op.EQ: "equal",
    Op.NE: "not_equal", Op.LT: "less", Op.LE: "less_equal", Op.NEG: "negative", Op.NOT: "invert",
}  # fmt: skip
_NOT_IN_NUMPY: dict[Op, Callable[[float], float]] = {Op.ERF: math.erf, Op.ERFC: math.erfc}


def numpy_name(op: Op) -> str:
    return _NUMPY_NAMES.get(op, op.value)


def compute(op: Op, type_: Scalar, operands: Sequence[Any]) -> Any:
    """Apply a scalar operation, cast, select or checked read whose result has `type_`."""
    if op in (Op.IF, Op.SELECT):
        return operands[1] if operands[0] else operands[2]
    if op is Op.BITCAST:
        return operands[0].view(type_.dtype)
    if op is Op.LOOKUP:
        vector, position, otherwise = operands
        return vector[position] if 0 <= position < len(vector) else otherwise
    if op is Op.WORD:
        text, start, end = operands[0], int(operands[1]), int(operands[2])
        inside = range(start, min(start + 8, end, len(text))) if start >= 0 else ()
        return np.uint64(int.from_bytes(bytes([text[at] for at in inside]).ljust(8, b"\0")))
    with np.errstate(all="ignore"):
        if op is Op.CAST:
            return _cast(operands[0], type_)
        if op is Op.FMA:
            return _multiply_add(*operands)
        if op in TRANSCENDENTAL:
            operands = [np.float64(operand) for operand in operands]
        if op is Op.POW:  # NumPy takes a scalar exponent of 0.5 for sqrt, which differs at -inf and -0
            return type_.dtype.type(np.power(np.full(2, operands[0]), np.full(2, operands[1]))[0])
        function = _NOT_IN_NUMPY.get(op) or getattr(np, numpy_name(op))
        return type_.dtype.type(function(*operands))


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once."""
    from fractions import Fraction  # slow to import, and seldom needed

    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if a.itemsize < 8 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        nearest = math.nextafter(nearest, math.inf if exact > nearest else -math.inf)  # odd, so it is no tie
    return a.dtype.type(nearest)


def common_length(op: Op, vectors: Sequence[Sized]) -> int:
    """Return the length that the vectors share, or raise IRError if they differ."""
    if len(lengths := set(map(len, vectors))) > 1:
        raise IRError(f"{op} needs vectors of one length, not of {sorted(lengths)}")
    return lengths.pop()


def checked_size(size: int) -> int:
    if not 0 <= size <= MAX_SIZE:
        raise IRError(f"a vecmerger's size is from 0 to {MAX_SIZE}, not {size}")
    return size


def truncation_type(target: Scalar) -> Scalar:
    """Return the integer type that a float passes through on its way to `target`.

    C leaves a cast undefined when the value does not fit. Here NaN and such values become this
    type's minimum, which then wraps into the target; u64 also takes the values from 2**63 up.
    """
    return Scalar.I64 if target.bits == 64 or target is Scalar.U32 else Scalar.I32


def _cast(value: Any, target: Scalar) -> Any:
    if value.dtype.kind == "f" and target.kind in "iu":
        limit = 2 ** (truncation_type(target).bits - 1)
        top = 2 * limit if target is Scalar.U64 else limit
        whole = int(value) if -limit <= float(value) < top else -limit
        value = np.uint64(whole % 2**64)
    return value.astype(target.dtype)


def identity(fold: Fold, elem: Scalar) -> Any:
    """Return the value that changes nothing when it is merged."""
    make = elem.dtype.type
    if fold in (Fold.ADD, Fold.MUL):
        return make(fold is Fold.MUL)
    high = fold in (Fold.MIN, Fold.ARGMIN)
    if elem is Scalar.BOOL:
        return make(high)
    if elem.kind == "f":
        return make(math.inf if high else -math.inf)
    limits = np.iinfo(elem.dtype)
    return make(limits.max if high else limits.min)


def fold_values(fold: Fold, elem: Scalar, values: Any, indices: Any = None) -> Any:
    """Fold an array. A float sum is exact until its final rounding; an indexed fold gives a pair."""
    with np.errstate(all="ignore"):
        if fold.is_indexed:
            if not len(values):
                return identity(fold, elem), np.int64(NO_INDEX)
            best = values.min() if fold is Fold.ARGMIN else values.max()
            ties = (values != values if best != best else values == best).nonzero()[0]
            first = ties[indices[ties].argmin()]
            return elem.dtype.type(values[first]), indices[first]
        if fold is Fold.ADD and elem.kind == "f":
            try:
                return elem.dtype.type(math.fsum(values.tolist()))
            except (OverflowError, ValueError):  # the sum overflows, or meets both infinities
                return elem.dtype.type(values.sum())
        return elem.dtype.type(UFUNCS[fold].reduce(values, dtype=values.dtype, initial=identity(fold, elem)))
