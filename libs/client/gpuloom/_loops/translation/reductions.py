"""Sums, extremes and products of vectors, added in NumPy's order by calling its own loops."""

from collections.abc import Sequence
from typing import Any

from gpuloom._compat import c_api
from gpuloom._loops.kinds import PARTS, UNKNOWN_STEP
from gpuloom._loops.translation import arrays, ufuncs, values
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation.builder import SCRATCH_WORD, STATE, Builder
from gpuloom._loops.translation.values import ArrayValue, Formula, Value, View
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Scalar

_UFUNCS = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_FLOATS = (np.float32, np.float64)


def _as_one_run(b: Builder, array: ArrayValue) -> tuple[Node, Node, Node] | None:
    """Return the start, length and stride of elements that NumPy would take in one call of its loop."""
    moving = [axis for axis, extent in enumerate(array.shape) if extent is not n.ONE]
    if len(moving) > 1 and isinstance(array, View):
        return None
    view = arrays.stored(b, array)
    b.reads += 1
    b.spend(length := n.product(view.shape))
    return view.data, length, view.strides[moving[0]] if len(moving) == 1 else n.i64(view.itemsize)


def total(b: Builder, name: str, array: ArrayValue) -> Value:
    """Return the sum, mean or extreme of all elements, or None if NumPy must be called for it."""
    dtype: np.dtype[Any] = np.dtype(array.type)
    is_sum = name in ("sum", "mean")
    if dtype.kind in "biu" and name == "sum":
        dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
        if array.type is not dtype.type:
            formula = arrays.formula_of(b, array)
            array = arrays.combined(b, dtype.type, arrays.converted(formula, dtype.type), [formula])
    elif dtype.kind != "f" and (is_sum or dtype.kind == "c"):
        return None
    if (loop := c_api.inner_loop(_UFUNCS[name], (dtype,) * 3)) is None or (
        run := _as_one_run(b, array)
    ) is None:
        return None
    (data, length, stride), [type_] = run, PARTS[dtype.type]
    b.check(n.lt(0, length) if name != "sum" else n.TRUE)
    result = b.save(SCRATCH_WORD, build.const(0, type_) if is_sum else b.load(data, 0, type_))
    data, count = (data, length) if is_sum else (n.add(data, stride), n.sub(length, 1))
    with b.when(n.lt(0, count)):
        ufuncs.call_loop(b, loop, [result, data, result], [count], [0, stride, 0])
    value = b.load(STATE, 8 * SCRATCH_WORD, type_)
    if name == "mean":
        value = build.cast(
            build.apply(Op.DIV, *(build.cast(own, Scalar.F64) for own in (value, length))), type_
        )
    return values.number(dtype.type, value)


def sum_along(b: Builder, array: ArrayValue, axes: Sequence[int], keeps_axes: bool) -> View | None:
    """Return a sum along axes other than the innermost, which NumPy adds one slice after another."""
    order, rank = arrays.order_of(array.steps), len(array.shape)
    is_forwards = all(0 <= step < UNKNOWN_STEP for step in array.steps) or isinstance(array, Formula)
    if array.type not in _FLOATS or order[-1] in axes or array.shape[order[-1]] is n.ONE or not is_forwards:
        return None
    b.check(n.lt(1, array.shape[order[-1]]))
    shape = tuple(n.ONE if axis in axes else extent for axis, extent in enumerate(array.shape))
    result, [type_] = arrays.allocate(b, array.type, shape, order), PARTS[array.type]
    arrays.write_map(b, result, arrays.filled(array.type, (build.const(0, type_),)))
    terms, totals = (
        arrays.formula_of(b, array),
        arrays.formula_of(b, repeated := arrays.broadcast(result, rank)),
    )
    repeated = View(array.type, array.shape, result.data, repeated.strides, array.steps, result.owner)
    added = (build.apply(Op.ADD, totals.parts[0], terms.parts[0]),)
    arrays.write_map(
        b, repeated, Formula(array.type, array.shape, added, totals.sources | terms.sources, ()), order
    )
    if keeps_axes:
        return result
    return arrays.permuted(result, [axis for axis in range(rank) if axis not in axes])


def vector_product(b: Builder, first: Value, second: Value, is_dot: bool) -> Value:
    """Return `first @ second` or `np.dot` of two vectors, or None for any other operands."""
    if not all(values.is_array(each) and len(each.shape) == 1 for each in (first, second)):
        return None
    dtype = np.dtype(first.type)
    if first.type is not second.type or (loop := c_api.inner_loop(np.matmul, (dtype,) * 3)) is None:
        return None
    if is_dot and (dtype.kind == "c" or UNKNOWN_STEP in (*first.steps, *second.steps)):
        return None
    b.check(n.eq(length := first.shape[0], second.shape[0]))
    # Unlike `@`, `dot` copies a vector that runs backwards, so that BLAS can take it.
    x, y = (
        arrays.stored(b, arrays.formula_of(b, e) if is_dot and e.steps[0] < 0 else e) for e in (first, second)
    )
    b.reads += 1
    b.spend(length)
    steps: list[n.Integer] = [0, 0, 0, 0, x.strides[0], y.strides[0], 0, 0, 0]
    ufuncs.call_loop(b, loop, [x.data, y.data, b.save(SCRATCH_WORD)], [1, 1, length, 1], steps)
    if is_dot and dtype.kind == "f":  # it multiplies single elements, which keeps a negative zero
        with b.when(n.eq(length, 1)):
            b.save(
                SCRATCH_WORD, build.apply(Op.MUL, *(b.load(each.data, 0, *PARTS[x.type]) for each in (x, y)))
            )
    return values.number(x.type, *arrays.load_parts(b, STATE, 8 * SCRATCH_WORD, x.type))
