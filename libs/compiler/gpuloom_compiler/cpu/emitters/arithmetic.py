"""Writes the IR's scalar operations on vectors, with NumPy's results and no undefined behaviour.

No instruction carries a fast-math flag, so LLVM neither contracts nor reassociates.
"""

import math

from gpuloom_compiler.cpu.llvm_builder import Function, Value, register_type
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.semantics import truncation_type
from gpuloom_compiler.ir.types import Scalar

_INTEGER = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_FLOAT = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.CEIL: "ceil", Op.TRUNC: "trunc",
    Op.RINT: "rint", Op.COPYSIGN: "copysign", Op.FMA: "fma",
}  # fmt: skip


def operate(f: Function, op: Op, type_: Scalar, *args: Value) -> Value:
    """Write an operation, other than a transcendental, on operands of `type_`."""
    if op in (Op.EQ, Op.NE, Op.LT, Op.LE):
        return f.compare(_predicate(op, type_), *args)
    return _on_floats(f, op, *args) if type_.kind == "f" else _on_integers(f, op, type_, *args)


def _predicate(op: Op, type_: Scalar) -> str:
    if type_.kind == "f":
        return "une" if op is Op.NE else f"o{op}"
    return op.value if op in (Op.EQ, Op.NE) else ("s" if type_.kind == "i" else "u") + op


def _on_floats(f: Function, op: Op, *args: Value) -> Value:
    a, b = args[0], args[-1]
    if op in _FLOAT:
        return f.binary(_FLOAT[op], a, b)
    if op in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[op], *args)
    if op is Op.NEG:
        return f.negate(a)
    if op in (Op.MIN, Op.MAX):
        chosen = f.select(f.compare("olt" if op is Op.MIN else "ogt", a, b), a, b)
        return f.select(f.compare("uno", a, a), a, chosen)
    return _fmod(f, a, b) if op is Op.FMOD else _float_divmod(f, op, a, b)


def _fmod(f: Function, a: Value, b: Value) -> Value:
    """Write C's `fmod`, with the slow `frem` only for huge quotients and infinite divisors.

    A quotient that is a whole float is right or one too high, so a fused multiply-add gives the exact rest.
    """
    top, bottom = f.intrinsic("fabs", a), f.intrinsic("fabs", b)
    quotient = f.intrinsic("trunc", f.binary("fdiv", top, bottom))
    whole = f.compare("olt", quotient, 2.0 ** (52 if a.elem == "double" else 23))
    ordinary = f.binary("and", whole, f.compare("olt", bottom, math.inf))
    result = f.declare(a.elem, a.lanes)
    for fast in f.cases(f.compare("eq", f.bits_of(ordinary), -1)):
        if fast:
            rest = f.intrinsic("fma", f.negate(quotient), bottom, top)
            rest = f.select(f.compare("olt", rest, 0), f.binary("fadd", rest, bottom), rest)
        f.set(result, f.intrinsic("copysign", rest, a) if fast else f.binary("frem", a, b))
    return f.get(result)


def _float_divmod(f: Function, op: Op, a: Value, b: Value) -> Value:
    """Write Python's floor division or modulo, built on the exact remainder."""
    remainder = _fmod(f, a, b)
    exact = f.compare("oeq", remainder, 0)
    signs_differ = f.binary("xor", f.compare("olt", b, 0), f.compare("olt", remainder, 0))
    wraps = f.binary("and", f.binary("xor", exact, 1), signs_differ)
    if op is Op.MOD:
        moved = f.select(wraps, f.binary("fadd", remainder, b), remainder)
        return f.select(exact, f.intrinsic("copysign", a.like(0), b), moved)
    quotient = f.binary("fdiv", f.binary("fsub", a, remainder), b)
    quotient = f.select(wraps, f.binary("fsub", quotient, 1), quotient)
    floor = f.intrinsic("floor", quotient)
    nearest = f.select(
        f.compare("ogt", f.binary("fsub", quotient, floor), 0.5), f.binary("fadd", floor, 1), floor
    )
    plain = f.binary("fdiv", a, b)
    nearest = f.select(f.compare("oeq", quotient, 0), f.intrinsic("copysign", a.like(0), plain), nearest)
    return f.select(f.compare("oeq", b, 0), plain, nearest)


def _on_integers(f: Function, op: Op, type_: Scalar, *args: Value) -> Value:
    a, b, signed = args[0], args[-1], type_.kind == "i"
    if op in _INTEGER:
        return f.binary(_INTEGER[op], a, b)
    match op:
        case Op.NOT:
            return f.binary("xor", a, -1)
        case Op.NEG:
            return f.binary("sub", a.like(0), a)
        case Op.ABS:
            return f.intrinsic("abs", a, Value("i1", 0, "false")) if signed else a
        case Op.MIN | Op.MAX if a.elem == "i1":
            return f.binary("and" if op is Op.MIN else "or", a, b)
        case Op.MIN | Op.MAX:
            return f.intrinsic(("s" if signed else "u") + op, a, b)
        case Op.SHR if signed:
            return f.binary("ashr", a, f.intrinsic("umin", b, b.like(type_.bits - 1)))
        case Op.SHL | Op.SHR:
            shifted = f.binary("shl" if op is Op.SHL else "lshr", a, b)
            return f.select(f.compare("ult", b, type_.bits), shifted, 0)
    return _integer_divmod(f, op, type_, a, b)


def _integer_divmod(f: Function, op: Op, type_: Scalar, a: Value, b: Value) -> Value:
    """Write integer division or modulo. Division by zero gives zero, and the minimum over -1 wraps."""
    signed = type_.kind == "i"
    by_zero = f.compare("eq", b, 0)
    by_minus_one = f.compare("eq", b, -1) if signed else by_zero.like(False)
    divisor = f.select(f.binary("or", by_zero, by_minus_one), b.like(1), b)
    quotient = _truncated_quotient(f, type_, a, divisor)
    remainder = f.binary("sub", a, f.binary("mul", quotient, divisor))
    if signed and op is not Op.FMOD:
        signs_differ = f.compare("slt", f.binary("xor", remainder, divisor), 0)
        wraps = f.binary("and", f.compare("ne", remainder, 0), signs_differ)
        quotient = f.select(wraps, f.binary("sub", quotient, 1), quotient)
        remainder = f.select(wraps, f.binary("add", remainder, divisor), remainder)
    if op is not Op.FLOORDIV:
        return remainder
    return f.select(by_zero, a.like(0), f.select(by_minus_one, f.binary("sub", a.like(0), a), quotient))


def _truncated_quotient(f: Function, type_: Scalar, a: Value, b: Value) -> Value:
    """Divide towards zero through doubles, which is exact below 2**53. No CPU divides integer vectors."""
    sign = "s" if type_.kind == "i" else "u"

    def through_doubles() -> Value:
        doubles = [f.convert(f"{sign}itofp", operand, "double") for operand in (a, b)]
        return f.convert(f"fpto{sign}i", f.binary("fdiv", *doubles), a.elem)

    if not a.lanes:
        return f.binary(f"{sign}div", a, b)
    if type_.bits < 64:
        return through_doubles()
    magnitudes = [operate(f, Op.ABS, type_, operand) for operand in (a, b)]
    large = f.compare("uge", f.binary("or", *magnitudes), 2**53)
    quotient = f.declare(a.elem, a.lanes)
    for small in f.cases(f.compare("eq", f.bits_of(large), 0)):
        f.set(quotient, through_doubles() if small else f.binary(f"{sign}div", a, b))
    return f.get(quotient)


def cast(f: Function, value: Value, source: Scalar, target: Scalar) -> Value:
    elem = register_type(target)
    if target is Scalar.BOOL:
        return f.compare("une" if value.is_float else "ne", value, 0)
    if source.kind == "f" and target.kind == "f":
        return f.convert("fpext" if target.bits > source.bits else "fptrunc", value, elem)
    if source.kind == "f":
        return _float_to_integer(f, value, target)
    if target.kind == "f":
        return f.convert("sitofp" if source.kind == "i" else "uitofp", value, elem)
    if target.bits < source.bits:
        return f.convert("trunc", value, elem)
    return f.convert("sext" if source.kind == "i" else "zext", value, elem)


def _float_to_integer(f: Function, value: Value, target: Scalar) -> Value:
    through = truncation_type(target)
    limit = 2 ** (through.bits - 1)
    fits = f.compare("olt", f.intrinsic("fabs", value), limit)
    whole = f.select(fits, f.convert("fptosi", value, register_type(through)), -limit)
    if target is Scalar.U64:
        high = f.binary("and", f.compare("oge", value, limit), f.compare("olt", value, 2 * limit))
        whole = f.select(high, f.convert("fptoui", value, "i64"), whole)
    return f.convert("trunc", whole, register_type(target))
