"""The IR's operations and the rule that types each one."""

from collections.abc import Sequence
from enum import StrEnum, auto

from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.types import (
    MAX_KEYS,
    POSITIONS,
    Builder,
    Scalar,
    Struct,
    Type,
    Vec,
    VecMerger,
    built_type,
    is_builder,
    merged_type,
)

MAX_AXES = 32


class Op(StrEnum):
    """The values are the names on the wire, so they never change.

    Loop axes are numbered from the outermost loop inwards. An iterator gives one stride for each
    axis, so it can follow the loops around it as well as its own; missing strides are zero. A loop
    zips all the iterators that its body reads.
    """

    PARAM = auto()  # attr: position among the program's arguments
    CONST = auto()  # attr: the value's bits
    ITER = auto()  # (vector, offset, *strides): vector[offset + sum(index * stride)]
    RANGE = auto()  # (offset, *strides): offset + sum(index * stride)
    LEN = auto()  # (vector)
    STRUCT = auto()  # (*fields)
    FIELD = auto()  # (struct); attr: position
    IF = auto()  # (condition, then, otherwise), on scalars or builders
    SELECT = auto()  # the same on scalars, with no branch
    CAST = auto()  # (scalar)
    BITCAST = auto()  # (scalar): the same bits as another type
    NEW = auto()  # an empty builder; (size) for a vecmerger
    BUILDER = auto()  # the builder of the innermost loop
    MERGE = auto()  # (builder, value)
    FOR = auto()  # (builder, body, *extents), row-major; attr: the number of its first axis
    RESULT = auto()  # (builder)
    # (limit, *arguments), with a program as its body. That gives whether to go on, and then new values for
    # its first arguments. It runs at most `limit` times. The result is {those values, the number of runs}.
    ITERATE = auto()

    # Reads at positions that depend on data. Each is checked, and has an answer outside the vector.
    LOOKUP = auto()  # (vector, position, otherwise)
    WORD = auto()  # (bytes, start, end): up to 8 bytes of that text, big-endian and padded with zeros
    FIND = auto()  # (*vectors, *key), all of i64: the first position at which they hold the key, or -1

    # Whole vectors of i64.
    SORT = auto()  # (limit, *vectors): the first positions in ascending order of rows; ties keep their order
    SCAN = auto()  # (vector): the sum before each element, and then the total

    # Scalar operations, with NumPy's meaning. None of them can fail.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    FLOORDIV = auto()
    MOD = auto()
    FMOD = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    COPYSIGN = auto()
    FMA = auto()  # (a, b, c), all floats: a * b + c, rounded once
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    NEG = auto()
    ABS = auto()
    NOT = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    RINT = auto()
    POW = auto()
    ATAN2 = auto()
    HYPOT = auto()
    CBRT = auto()
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    ERFC = auto()


def _ops(names: str) -> frozenset[Op]:
    return frozenset(map(Op, names.split()))


COMPARISONS = _ops("eq ne lt le")
COMMUTATIVE = _ops("add mul and or xor eq ne")
_BINARY_MATH = _ops("pow atan2 hypot")
#: Accurate to 4 ulp. Every other scalar operation is exact or correctly rounded.
TRANSCENDENTAL = _BINARY_MATH | _ops(
    "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh erf erfc"
)
#: Each scalar operation's operand count, and the kinds of scalar it takes.
SIGNATURES: dict[Op, tuple[int, str]] = {
    op: (arity, kinds)
    for ops, arity, kinds in (
        (_ops("add sub mul floordiv mod fmod"), 2, "iuf"),
        (_ops("min max") | COMPARISONS, 2, "biuf"),
        (_ops("and or xor"), 2, "biu"),
        (_ops("shl shr"), 2, "iu"),
        (_ops("div copysign") | _BINARY_MATH, 2, "f"),
        (_ops("neg abs"), 1, "iuf"),
        (_ops("not"), 1, "biu"),
        (_ops("sqrt floor ceil trunc rint") | (TRANSCENDENTAL - _BINARY_MATH), 1, "f"),
    )
    for op in ops
}
#: Operations whose type cannot be derived from their operands.
DECLARES_TYPE = _ops("param const cast bitcast new builder")
RANDOM_READS = _ops("lookup word find")
_HAS_ATTR = _ops("param const field for")


def result_type(op: Op, operands: Sequence[Type], declared: Type | None, attr: int) -> Type:
    """Return the type of a node, or raise an IRError that says why it has none."""
    if attr < 0 or (attr and op not in _HAS_ATTR):
        raise IRError(f"{op} cannot have the attribute {attr}")
    derived = _derive(op, operands, declared, attr)
    if derived is None:
        given = ", ".join(map(str, operands))
        raise IRError(f"{op} cannot take ({given})" + (f" and give {declared}" if declared else ""))
    if declared is not None and declared != derived:
        raise IRError(f"{op} gives {derived}, not {declared}")
    return derived


def _are_indices(types: Sequence[Type]) -> bool:
    return bool(types) and all(type_ is Scalar.I64 for type_ in types)


def _derive(op: Op, operands: Sequence[Type], declared: Type | None, attr: int) -> Type | None:
    if op in SIGNATURES:
        arity, kinds = SIGNATURES[op]
        first = operands[0] if len(operands) == arity else None
        if isinstance(first, Scalar) and first.kind in kinds and operands[-1] is first:
            return Scalar.BOOL if op in COMPARISONS else first
        return None
    match op, operands, declared:
        case (Op.PARAM, [], Scalar() | Vec()) | (Op.CAST, [Scalar()], Scalar()):
            return declared
        case Op.CONST, [], Scalar() as scalar:
            if attr >> (1 if scalar is Scalar.BOOL else scalar.bits):
                raise IRError(f"the bits {attr:#x} do not fit a {scalar} constant")
            return scalar
        case Op.BITCAST, [Scalar() as source], Scalar() as target:
            return target if source.bits == target.bits and Scalar.BOOL not in (source, target) else None
        case Op.FMA, [Scalar() as a, b, c], _ if a.kind == "f" and a is b is c:
            return a
        case Op.NEW, _, _ if isinstance(declared, Builder):
            return declared if list(operands) == [Scalar.I64] * isinstance(declared, VecMerger) else None
        case Op.LOOKUP, [Vec(elem), Scalar.I64, otherwise], _ if otherwise is elem:
            return elem
        case Op.WORD, [Vec(Scalar.U8), Scalar.I64, Scalar.I64], _:
            return Scalar.U64
        case Op.FIND, _, _ if 1 <= (keys := len(operands) // 2) <= MAX_KEYS:
            return Scalar.I64 if list(operands) == [*[POSITIONS] * keys, *[Scalar.I64] * keys] else None
        case Op.SORT, [Scalar.I64, *vectors], _ if set(vectors) == {POSITIONS} and len(vectors) <= MAX_KEYS:
            return POSITIONS
        case Op.SCAN, [Vec(Scalar.I64)], _:
            return POSITIONS
        case Op.BUILDER, [], _ if declared is not None and is_builder(declared):
            return declared
        case Op.ITER, [Vec(elem), *address], _ if _are_indices(address):
            return elem
        case Op.RANGE, _, _ if _are_indices(operands):
            return Scalar.I64
        case Op.LEN, [Vec()], _:
            return Scalar.I64
        case Op.STRUCT, _, _ if len(set(map(is_builder, operands))) == 1:
            return Struct(tuple(operands))
        case Op.FIELD, [Struct(fields)], _:
            if attr >= len(fields):
                raise IRError(f"{operands[0]} has no field {attr}")
            return fields[attr]
        case Op.IF | Op.SELECT, [Scalar.BOOL, then, otherwise], _ if then == otherwise:
            return then if isinstance(then, Scalar) or (op is Op.IF and is_builder(then)) else None
        case Op.MERGE, [builder, value], _ if merged_type(builder) == value:
            return builder
        case Op.FOR, [builder, body, *extents], _ if builder == body and _are_indices(extents):
            if attr + len(extents) > MAX_AXES:
                raise IRError(f"loops are nested too deeply: the limit is {MAX_AXES} axes in all")
            return builder if is_builder(builder) else None
        case Op.RESULT, [builder], _:
            return built_type(builder)
    return None
