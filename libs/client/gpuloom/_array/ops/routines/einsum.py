"""`einsum` without `optimize`, which NumPy computes in one loop and without BLAS.

NumPy's own loop runs on our threads, each on some rows of the result. Where a device holds an operand, a
product that is no larger than its operands or its result is a map and a fold in the IR instead.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

from gpuloom._array.graph.handle import capture, dtype_of, is_array, release
from gpuloom._array.graph.layout import Layout
from gpuloom._array.graph.limits import MAX_RANK, Unfusable
from gpuloom._array.graph.recording import conversion, fold_, map_, sized
from gpuloom._array.graph.values import View
from gpuloom._array.ops.elementwise import scalar_type
from gpuloom._array.ops.threaded import passes
from gpuloom._array.ops.ufuncs import op_for
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.workers import allowed_cores
from gpuloom_compiler.ir.types import Fold

#: NumPy's time for each operand in each iteration.
_OPERAND_US = 0.7e-3
#: A call of `einsum` has a long start, and a block of few rows could get its loops in another order.
_BLOCKS_PER_THREAD, _LEAST_ROWS = 4, 8


def einsum(subscripts: Any, /, *operands: Any) -> Any:
    if type(subscripts) is not str or not all(is_array(each) for each in operands):
        raise Unfusable
    inputs, output, extents = _parse(subscripts.replace(" ", ""), list(map(passes.numbers, operands)))
    if len(operands) == 1 and len(output) == len(extents):  # NumPy gives a view
        raise Unfusable
    dtype = np.result_type(*map(dtype_of, operands))
    shape = tuple([extents[label] for label in output])
    is_in_order = all(map(passes.has_c_order, operands)) and all(_is_within(own, output) for own in inputs)
    is_dense = math.prod(extents.values()) <= max(math.prod(shape), *(each.size for each in operands))
    if is_dense and is_in_order and dtype.kind != "b" and output and passes.prefers_kernels(*operands):
        return _in_kernels(operands, inputs, output, extents, dtype)
    if not output or shape[0] < 2 * _LEAST_ROWS or allowed_cores() == 1:
        raise Unfusable
    return _on_threads(passes.computed("einsum", *operands), inputs, output, extents, dtype)


def _parse(subscripts: str, operands: Sequence[Any]) -> tuple[list[str], str, dict[str, int]]:
    """Return each operand's labels, the result's, and each label's extent. Decline any that is broadcast."""
    if (match := re.fullmatch(r"([a-zA-Z,]+)(?:->([a-zA-Z]*))?", subscripts)) is None:
        raise Unfusable
    inputs, output = match[1].split(","), match[2]
    if output is None:
        output = "".join(sorted(label for label in match[1] if label != "," and match[1].count(label) == 1))
    if [len(labels) for labels in inputs] != [each.ndim for each in operands]:
        raise Unfusable
    extents: dict[str, int] = {}
    for labels, operand in zip(inputs, operands, strict=True):
        for label, extent in zip(labels, operand.shape, strict=True):
            if extents.setdefault(label, extent) != extent or not extent:
                raise Unfusable
    if len(set(output)) < len(output) or not extents.keys() >= set(output) or len(extents) > MAX_RANK:
        raise Unfusable
    return inputs, output, extents


def _is_within(labels: str, output: str) -> bool:
    """Return True if an operand has no diagonal, and has the result's axes in the result's order."""
    places = [output.index(label) for label in labels if label in output]
    return places == sorted(places) and len(set(labels)) == len(labels)


def _in_kernels(
    operands: Sequence[Any], inputs: Sequence[str], output: str, extents: dict[str, int], dtype: np.dtype[Any]
) -> Any:
    labels = [*output, *(label for label in extents if label not in output)]
    type_, factors = scalar_type(dtype), []
    for own, operand in zip(inputs, operands, strict=True):
        value, layout = sized(capture(operand))
        strides = dict(zip(own, layout.strides, strict=True))
        shape = tuple([extents[label] if label in own else 1 for label in labels])
        factors.append(View(value, Layout(layout.offset, shape, tuple([strides.get(x, 0) for x in labels]))))
    product, *others = factors
    for factor in others:
        product = map_(op_for(np.multiply, (dtype, dtype)), [product, factor], c_order=True)
    if len(labels) == len(output):  # NumPy adds each product to zero, which turns a negative zero positive
        return release(map_(op_for(np.add, (dtype, dtype)), [product, dtype.type(0)], c_order=True))
    total = fold_(conversion(type_), Fold.ADD, product, range(len(output), len(labels)))
    return release(View(total.value, total.layout.permuted(range(len(output)))))


def _on_threads(
    arrays: Sequence[passes.Array],
    inputs: Sequence[str],
    output: str,
    extents: dict[str, int],
    dtype: np.dtype[Any],
) -> Any:
    iterations, rows = math.prod(extents.values()), extents[output[0]]
    subscripts = f"{','.join(inputs)}->{output}"
    # A cast goes through buffers, whose ends would cut the sums at other places.
    if iterations < 8 * passes.BLOCK_ELEMENTS or any(array.dtype != dtype for array in arrays):
        raise Unfusable
    is_outermost = all(own.find(output[0]) <= 0 for own in inputs) and all(map(passes.has_c_order, arrays))
    if not is_outermost:  # the threads would share cache lines, and the inner loops would be shorter
        raise Unfusable

    def cut(parts: dict[str, slice]) -> list[passes.Array]:
        keys = (tuple([parts.get(label, slice(None)) for label in own]) for own in inputs)
        return [array[key] for array, key in zip(arrays, keys, strict=True)]

    corner = np.einsum(subscripts, *cut(dict.fromkeys(extents, slice(2))))
    if not corner.flags.c_contiguous:
        raise Unfusable
    out = passes.new_array(tuple([extents[label] for label in output]), dtype)

    def fill(part: slice) -> None:
        np.einsum(subscripts, *cut({output[0]: part}), out=out[part])

    most = rows // (_BLOCKS_PER_THREAD * allowed_cores())
    with passes.replacing(iterations * len(arrays) * _OPERAND_US):
        passes.on_threads(fill, passes.slices(rows, max(most, _LEAST_ROWS)))
    return passes.finished(out)
