"""Writes the loads and stores of one vector. `active` masks the lanes in use, and is None if all are."""

from gpuloom_compiler.cpu.llvm_builder import Function, Value, constant, i64, lane_numbers, memory_type
from gpuloom_compiler.cpu.schedule import Access
from gpuloom_compiler.ir.types import Scalar

CACHE_LINE = 64
#: How far ahead of its loads a stream is prefetched.
PREFETCH_BYTES = 2048


def lane_offsets(f: Function, stride: Value, lanes: int) -> Value:
    return f.binary("mul", f.splat(stride, lanes), lane_numbers("i64", range(lanes)))


def load(
    f: Function,
    pointer: Value,
    type_: Scalar,
    lanes: int,
    access: Access,
    stride: Value,
    active: Value | None,
) -> Value:
    """Load a vector, with each bool as a byte. Inactive lanes hold 1, which no operation is slow on."""
    elem = memory_type(type_)
    if access is Access.SAME:
        return f.splat(f.load(pointer, elem), lanes)
    if access is Access.NEXT and active is None:
        return f.load(pointer, elem, lanes)
    if access is Access.PREVIOUS and active is None:
        backwards = f.load(f.advance(pointer, elem, i64(1 - lanes)), elem, lanes)
        return f.shuffle(backwards, range(lanes)[::-1])
    idle, mask = constant(elem, lanes, 1), active or constant("i1", lanes, True)
    if access is not Access.NEXT:
        pointer = f.advance(pointer, elem, lane_offsets(f, stride, lanes))
    return f.masked_load(pointer, mask, idle)


def prefetch(f: Function, pointer: Value, size: int) -> None:
    """Prefetch `size` bytes that a later iteration will load. The address need not be valid."""
    read, keep, data = (constant("i32", 0, flag) for flag in (0, 3, 1))
    for start in range(0, size, CACHE_LINE):
        f.call("llvm.prefetch.p0", None, [f.advance(pointer, "i8", i64(start)), read, keep, data])


def store(
    f: Function,
    pointer: Value,
    value: Value,
    access: Access,
    stride: Value,
    active: Value | None,
    streaming: Value,
) -> None:
    value = f.convert("zext", value, "i8") if value.elem == "i1" else value
    if access is Access.NEXT and active is None:
        _store_whole(f, pointer, value, streaming)
        return
    kind = "store"
    if access is Access.STRIDED:
        pointer, kind = f.advance(pointer, value.elem, lane_offsets(f, stride, value.lanes)), "scatter"
    mask = active or constant("i1", value.lanes, True)
    f.call(f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}", None, [value, pointer, mask])


def _store_whole(f: Function, pointer: Value, value: Value, streaming: Value) -> None:
    """Store a full vector. If `streaming` is set and it covers whole, aligned lines, bypass the cache.

    Such a store saves reading each line before it is overwritten.
    """
    if value.lanes * value.bits < 8 * CACHE_LINE:
        f.store(pointer, value)
        return
    aligned = f.compare("eq", bytes_to_line(f, pointer), 0)
    for bypass in f.cases(f.binary("and", streaming, aligned)):
        f.store(pointer, value, f"align {CACHE_LINE}, !nontemporal !{{i32 1}}" if bypass else "align 1")


def bytes_to_line(f: Function, pointer: Value) -> Value:
    """Return the distance from `pointer` to the next start of a cache line."""
    address = f.convert("ptrtoint", pointer, "i64")
    return f.binary("and", f.binary("sub", address.like(0), address), CACHE_LINE - 1)


def store_compressed(f: Function, pointer: Value, value: Value, keep: Value) -> None:
    value = f.convert("zext", value, "i8") if value.elem == "i1" else value
    f.call(f"llvm.masked.compressstore.{value.suffix}", None, [value, pointer, keep])
