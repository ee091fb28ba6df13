"""Sample programs that cover every kind of kernel that the GPU back end generates, for checks on a card."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloom_compiler.ir import build as ir
from gpuloom_compiler.ir.nodes import Node, Program
from gpuloom_compiler.ir.ops import SIGNATURES, TRANSCENDENTAL, Op
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE, Fold, Scalar, Vec


@dataclass(frozen=True)
class Sample:
    name: str
    program: Program
    args: list[NDArray[Any]]
    #: How far float results may be apart. Two math libraries can err in opposite directions.
    ulps: int = 0
    #: The offset, shape and strides at which the first output overwrites the first argument.
    into: tuple[int, tuple[int, ...], tuple[int, ...]] | None = None


def awkward_values(type_: Scalar) -> NDArray[Any]:
    """Return the values of a type on which implementations tend to disagree."""
    dtype = type_.dtype
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [float(edge) for edge in (info.smallest_subnormal, info.tiny, info.max, np.inf)]
        sizes = [0.0, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 300.7, 3e9, 1e19, *edges]
        return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, -64, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 64, 100, high - 1, high]
    return np.array([value for value in values if value >= low], dtype)


def samples(rows: int) -> Iterator[Sample]:
    yield from _operations()
    yield from _maps(rows)
    yield from _folds(rows)
    yield from _reads(rows)
    yield from _tables(rows)


def _sample(name: str, args: list[NDArray[Any]], outputs: list[Node], **options: Any) -> Sample:
    params = tuple(Vec(SCALAR_OF_DTYPE[arg.dtype]) for arg in args)
    return Sample(name, Program(params, tuple(outputs)), args, **options)


def _read(type_: Scalar, *strides: int, offset: int = 0, position: int = 0) -> Node:
    return ir.element(ir.param(position, Vec(type_)), _numbers(*strides), ir.const(offset))


def _numbers(*numbers: int) -> list[Node]:
    return [ir.const(number) for number in numbers]


def _operations() -> Iterator[Sample]:
    for type_ in Scalar:
        pairs = [grid.ravel() for grid in np.meshgrid(*[awkward_values(type_)] * 2)]
        operands, extent = [_read(type_, 1, position=at) for at in range(2)], _numbers(len(pairs[0]))
        ops = sorted(op for op, (_, kinds) in SIGNATURES.items() if type_.kind in kinds)
        values = {op: ir.collect(extent, ir.apply(op, *operands[: SIGNATURES[op][0]])) for op in ops}
        exact = [value for op, value in values.items() if op not in TRANSCENDENTAL]
        if type_.kind == "f":  # the product's rounding error
            error = ir.apply(Op.FMA, *operands, ir.apply(Op.NEG, ir.apply(Op.MUL, *operands)))
            exact.append(ir.collect(extent, error))
        casts = [ir.collect(extent, ir.cast(operands[0], target)) for target in Scalar]
        yield _sample(f"{type_} arithmetic and casts", pairs, exact + casts)
        if type_.kind == "f":
            rounded = [value for op, value in values.items() if op in TRANSCENDENTAL]
            yield _sample(f"{type_} math functions", pairs, rounded, ulps=8)


def _maps(rows: int) -> Iterator[Sample]:
    for type_ in (Scalar.F64, Scalar.F32):
        data = [np.random.default_rng(0).normal(size=rows).astype(type_.dtype)]
        x, side = _read(type_, 1), int(rows**0.5)
        fused = ir.apply(Op.ADD, ir.apply(Op.MUL, x, x), x)
        yield _sample(
            f"{type_} map, with wide loads and no fused multiply-add",
            data,
            [ir.collect(_numbers(rows), fused)],
        )
        kept = ir.collect(_numbers(rows), fused, ir.apply(Op.LT, x, ir.const(0.3, type_)))
        yield _sample(f"{type_} filter", data, [kept])
    shifted = ir.apply(Op.SUB, _read(type_, 1, offset=1), _read(type_, -1, offset=rows - 1))
    yield _sample("misaligned and reversed reads", data, [ir.collect(_numbers(rows - 1), shifted)])
    crossed = ir.collect(
        _numbers(side, side - 1), ir.apply(Op.SUB, _read(type_, 1, side), _read(type_, 0, 1))
    )
    yield _sample("transposed and broadcast reads", data, [crossed])
    yield _sample(
        "a strided write over its own input", data, [crossed], into=(1, (side, side - 1), (side, 1))
    )
    beyond = ir.collect(_numbers(side, 3), ir.index(_numbers(2**33, 2**31), ir.const(2**40)))
    yield _sample("indices beyond 32 bits", [], [beyond])


def _folds(rows: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for type_ in (Scalar.F64, Scalar.F32, Scalar.I32, Scalar.BOOL):
        data = [rng.integers(-3, 1000, rows).astype(type_.dtype)]
        if type_.kind == "f":
            data[0] = 1 + data[0] / rows / 100
        shapes = {"whole": (1, rows), "rows": (rows // 700, 700), "long rows": (2, rows // 2)}
        shapes |= {"columns": (70, rows // 70), "short rows": (rows // 3, 3)}
        for name, (kept, folded) in shapes.items():
            if name != "whole" and type_ is not Scalar.F64:
                continue
            strides = (1,) if kept == 1 else (1, kept) if name == "columns" else (folded, 1)
            x, first = _read(type_, *strides), len(strides) - 1
            pair = ir.struct(x, ir.index(_numbers(*[0] * first, 1)))
            results = {
                fold: ir.reduce(_numbers(folded), fold, pair if fold.is_indexed else x, first)
                for fold in Fold
            }
            values = [ir.field(result, 1) if fold.is_indexed else result for fold, result in results.items()]
            for fold, value in zip(Fold, values, strict=True):
                if first and fold in (Fold.ADD, Fold.ARGMAX):
                    yield _sample(
                        f"{type_} {fold} of {name}", data, [ir.collect(_numbers(kept), value)], ulps=2
                    )
            if not first:  # a product's roundings depend on its order
                product = values.pop(list(Fold).index(Fold.MUL))
                yield _sample(f"{type_} folds", data, values, ulps=2)
                yield _sample(f"{type_} product", data, [product], ulps=rows if type_ is Scalar.F64 else 2)
    data = [np.where(np.arange(rows) % 1000 == 999, np.nan, 1.0)]
    x = _read(Scalar.F64, 1)
    first_nan = ir.field(ir.reduce(_numbers(rows), Fold.ARGMIN, ir.struct(x, ir.index())), 1)
    yield _sample(
        "NaN in folds",
        data,
        [first_nan, *(ir.reduce(_numbers(rows), fold, x) for fold in (Fold.MAX, Fold.ADD))],
    )


def _reads(rows: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    data: list[NDArray[Any]] = [rng.integers(-9, rows + 9, rows), rng.integers(0, 256, rows).astype(np.uint8)]
    keys, text, at = ir.param(0, Vec(Scalar.I64)), ir.param(1, Vec(Scalar.U8)), _read(Scalar.I64, 1)
    end = ir.apply(Op.ADD, at, ir.apply(Op.MOD, ir.index(), ir.const(11)))
    reads = [
        ir.lookup(text, at, ir.const(7, Scalar.U8)),
        ir.bitcast(ir.word(text, at, end), Scalar.I64),
        ir.find([keys], [end]),
        ir.find([keys, keys], [at, end]),
    ]
    yield _sample("lookup, word and find", data, [ir.collect(_numbers(rows), read) for read in reads])
    spread = ir.collect(_numbers(rows), ir.word(text, at, end))
    spread = ir.collect(_numbers(rows), ir.bitcast(ir.element(spread), Scalar.I64))
    yield _sample(
        "sort and scan", data, [ir.sort([spread, keys]), ir.sort([keys], ir.const(9)), ir.scan(keys)]
    )


def _tables(rows: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    key, x = _read(Scalar.I64, 1), _read(Scalar.F64, 1, position=1)
    values = [
        (Fold.ADD, x),
        (Fold.MAX, x),
        (Fold.MIN, ir.cast(x, Scalar.I32)),
        (Fold.MUL, ir.cast(x, Scalar.U8)),
    ]
    kinds = {
        "in shared memory": rng.integers(0, 5, rows),
        "of listed keys": rng.integers(0, 50, rows) * 10**15,
        "in global memory": rng.integers(0, rows // 3, rows),
        "in a hash table": rng.zipf(1.1, rows) - 1,
    }
    for name, keys in kinds.items():
        parts = [key] if name == "in global memory" else [key, ir.apply(Op.AND, key, ir.ONE)]
        kept = ir.apply(Op.LT, x, ir.const(99, Scalar.F64))
        built = [ir.aggregate(_numbers(rows), parts, fold, value, kept) for fold, value in values]
        outputs = [ir.field(built[0], 0), *(ir.field(each, len(parts)) for each in built)]
        yield _sample(f"a dictionary {name}", [keys, rng.uniform(0, 100, rows)], outputs, ulps=2)
