"""Writes the reads whose positions depend on data. A vector is passed as its address and length."""

from collections.abc import Sequence

from gpuloom_compiler.cpu.emitters.access import PREFETCH_BYTES, prefetch
from gpuloom_compiler.cpu.emitters.arithmetic import operate
from gpuloom_compiler.cpu.llvm_builder import Function, Value, constant, i64, memory_type
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Scalar
from gpuloom_compiler.lowering.vector_steps import HASH_FACTOR, Index


def hashed(f: Function, key: Sequence[Value]) -> Value:
    """Hash a key in the same way as `vector_steps` does when it builds an index."""
    total = key[0].like(0)
    for part in key:
        total = f.binary("mul", f.binary("xor", part, total), HASH_FACTOR)
        total = f.binary("xor", total, f.binary("lshr", total, 32))
    return f.binary("mul", total, HASH_FACTOR)


def _gather(f: Function, address: Value, positions: Value, mask: Value, otherwise: Value) -> Value:
    pointers = f.advance(f.convert("inttoptr", address, "ptr"), otherwise.elem, positions)
    return f.masked_load(pointers, mask, otherwise)


def lookup(
    f: Function, type_: Scalar, address: Value, length: Value, position: Value, otherwise: Value
) -> Value:
    inside = f.compare("ult", position, f.splat(length, position.lanes))
    value = _gather(f, address, position, inside, f.convert("zext", otherwise, memory_type(type_)))
    return f.compare("ne", value, 0) if type_ is Scalar.BOOL else value


def consecutive_lookup(
    f: Function, type_: Scalar, address: Value, length: Value, first: Value, position: Value, otherwise: Value
) -> Value:
    """Write a lookup whose positions count up from `first`. Away from the ends, it is a plain load."""
    elem, lanes = memory_type(type_), position.lanes
    pointer = f.advance(f.convert("inttoptr", address, "ptr"), elem, first)
    otherwise = f.convert("zext", otherwise, elem)
    result = f.variable(otherwise)
    starts = f.intrinsic("usub.sat", length, i64(lanes - 1))
    for is_inside in f.cases(f.compare("ult", first, starts)):
        if is_inside:
            prefetch(f, f.advance(pointer, "i8", i64(PREFETCH_BYTES)), lanes * type_.bits // 8)
            f.set(result, f.load(pointer, elem, lanes))
            continue
        last = f.binary("add", first, lanes - 1)
        with f.when(f.compare("ult", last, f.binary("add", length, lanes - 1)), is_rare=True):
            f.set(
                result, f.masked_load(pointer, f.compare("ult", position, f.splat(length, lanes)), otherwise)
            )
    return f.compare("ne", f.get(result), 0) if type_ is Scalar.BOOL else f.get(result)


def word(f: Function, address: Value, length: Value, start: Value, end: Value) -> Value:
    """Write `Op.WORD`. It always loads 8 bytes: from further back near the end, or from a padded copy."""
    lanes = start.lanes
    with f.on_entry():
        text, copy = f.convert("inttoptr", address, "ptr"), f.variable(i64(0)).slot
        size = f.intrinsic("umin", length, i64(8))
        f.call("llvm.memcpy.p0.p0.i64", None, [copy, text, size, constant("i1", 0, False)])
        text, last = f.select(f.compare("ult", length, 8), copy, text), f.binary("sub", length, size)
    at = f.intrinsic("umin", start, f.splat(last, lanes))
    loaded = f.masked_load(f.advance(text, "i8", at), constant("i1", lanes, True), start.like(0))
    end = f.intrinsic("smax", f.intrinsic("smin", end, f.splat(length, lanes)), end.like(0))
    count = f.intrinsic("umin", f.intrinsic("usub.sat", end, start), end.like(8))
    aligned = operate(
        f, Op.SHL, Scalar.U64, f.intrinsic("bswap", loaded), f.binary("shl", f.binary("sub", start, at), 3)
    )
    beyond = operate(f, Op.SHR, Scalar.U64, start.like(-1), f.binary("shl", count, 3))
    return f.binary("and", aligned, f.binary("xor", beyond, -1))


def find(f: Function, args: Sequence[Value], lanes: int) -> Value:
    """Write `Op.FIND`: a direct lookup if the index is dense, and otherwise linear probing."""
    entries, size, base, shift = args[: len(Index._fields)]
    rest = args[len(Index._fields) :]
    addresses, key = rest[: len(rest) // 2], [f.splat(part, lanes) for part in rest[len(rest) // 2 :]]
    absent, result = constant("i32", lanes, -1), f.declare("i32", lanes)
    for is_direct in f.cases(f.compare("eq", shift, 0)):
        if is_direct:
            distance = f.binary("sub", key[0], f.splat(base, lanes))
            f.set(result, lookup(f, Scalar.I32, entries, size, distance, absent))
            continue
        f.set(result, absent)
        wanted = f.variable(f.binary("lshr", hashed(f, key), f.splat(shift, lanes)))
        searching = f.variable(key[0].like(-1))
        with f.repeat() as again:
            mask = f.compare("ne", f.get(searching), 0)
            position = _gather(f, entries, f.get(wanted), mask, absent)
            taken = same = f.compare("sge", position, 0)
            for address, part in zip(addresses, key, strict=True):
                stored = _gather(f, address, position, taken, part)
                same = f.binary("and", same, f.compare("eq", stored, part))
            f.set(result, f.select(same, position, f.get(result)))
            mask = f.binary("xor", taken, same)
            f.set(searching, f.convert("sext", mask, "i64"))
            following = f.binary("add", f.get(wanted), 1)
            f.set(wanted, f.binary("and", following, f.splat(f.binary("sub", size, 1), lanes)))
            again(f.compare("ne", f.bits_of(mask), 0))
    return f.convert("sext", f.get(result), "i64")
