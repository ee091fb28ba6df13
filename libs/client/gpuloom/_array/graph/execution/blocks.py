"""Computes a run of large elementwise operations with NumPy, one cache-sized block at a time.

Casts and intermediate results then take no memory to speak of, and a result can go straight into its
destination or over an input that nothing needs afterwards. The elements are the same as from whole arrays.
A run with a function such as `exp`, or with complex numbers, is shared out among the threads.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpuloom._array.graph import limits
from gpuloom._array.graph.buffers.reuse import is_in_step
from gpuloom._array.graph.operations import Elementwise
from gpuloom._array.graph.values import Operand, Step, Value
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.workers import allowed_cores, share_items

_BLOCK_ELEMENTS = 1 << 15
#: From this length a function such as `exp` repays other threads, and so is computed in blocks too.
_MIN_THREADED_ELEMENTS = 1 << 16


def is_blocked(value: Value) -> bool:
    step = _step(value)
    least = _MIN_THREADED_ELEMENTS if _is_function(value) else limits.MIN_BLOCKED_ELEMENTS
    return type(step.op) is Elementwise and math.prod(step.domain) >= least


def _is_function(value: Value) -> bool:
    op = _step(value).op
    return type(op) is Elementwise and (op.is_approximate or op.is_complex)


def runs(pending: Sequence[Value]) -> list[list[Value]]:
    """Split the values, in order, into runs that share one loop. A run starts at a blocked value."""
    found: list[list[Value]] = []
    for value in pending:
        if found and is_blocked(found[-1][0]) and _continues(found[-1], _step(value)):
            found[-1].append(value)
        else:
            found.append([value])
    return found


def _continues(run: list[Value], step: Step) -> bool:
    own = (each for each in step.operands if type(each) is Operand and each.value in run)
    shares_loop = type(step.op) is Elementwise and step.domain == _step(run[0]).domain
    return shares_loop and all(is_in_step(each, step.domain) for each in own)


def inputs_of(run: Sequence[Value]) -> list[Operand]:
    """Return the operands that the run reads from memory."""
    operands = (each for value in run for each in _step(value).operands if type(each) is Operand)
    return list(dict.fromkeys(each for each in operands if each.value not in run))


def compute(run: Sequence[Value], inputs: Mapping[Operand, Any], results: Mapping[Value, Any]) -> None:
    """Fill the arrays in `results`. All have the loop's shape, and a result may be an input too."""
    domain = _step(run[-1]).domain
    if all(array.flags.c_contiguous for array in (*inputs.values(), *results.values())):
        # NumPy would make one loop of it, and some loops treat their last few elements otherwise.
        domain = (math.prod(domain),)
        inputs = {operand: array.reshape(-1) for operand, array in inputs.items()}
        results = {value: array.reshape(-1) for value, array in results.items()}
    last_reader = {source: value for value in run for source in value.sources}
    computers = [_computer(value, inputs, results, last_reader) for value in run]
    last, earlier = run[-1], [value for value in run[:-1] if value in results]
    indices = list(_blocks(domain))

    @np.errstate(all="ignore")  # each thread has a state of its own
    def compute_block(at: int) -> None:
        index, block = indices[at], dict[Value, Any]()
        for computer in computers[:-1]:
            computer(index, block, None)
        # Nothing is stored until the last operation has read its block of the inputs.
        target = results[last][index]
        if computers[-1](index, block, target) is not target:
            target[...] = block[last]
        for value in earlier:
            results[value][index] = block[value]

    threads = min(allowed_cores(), len(indices)) if any(map(_is_function, run)) else 1
    share_items(compute_block, range(len(indices)), threads, None)


def _computer(
    value: Value,
    inputs: Mapping[Operand, Any],
    stored: Mapping[Value, Any],
    last_reader: Mapping[Value, Value],
) -> Callable[[Any, dict[Value, Any], Any], Any]:
    """Return the function that computes one block of a value, in `out` if it can, and adds it to `block`."""
    step = _step(value)
    own = {each.value for each in step.operands if type(each) is Operand and each not in inputs}
    spent = [source for source in own if last_reader[source] is value and source not in stored]
    operands = [
        (each, inputs.get(each) if type(each) is Operand else None, type_.dtype)
        for each, type_ in zip(step.operands, step.op.inputs, strict=True)
    ]

    def computer(index: Any, block: dict[Value, Any], out: Any) -> Any:
        arrays = [
            (block[each.value] if whole is None else whole[index]).astype(dtype, copy=False)
            if type(each) is Operand
            else each
            for each, whole, dtype in operands
        ]
        for source in spent:
            spare = block.pop(source)
            if out is None and spare.dtype == value.dtype and spare.ndim:
                out = spare
        result = np.asarray(step.op.eager(arrays, step.domain, out))
        is_an_operand = result is not out and (result.base is not None or any(result is a for a in arrays))
        block[value] = result = result.copy() if is_an_operand else result
        return result

    return computer


def _blocks(domain: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    axis = next(axis for axis in range(len(domain)) if math.prod(domain[axis + 1 :]) <= _BLOCK_ELEMENTS)
    rows = _BLOCK_ELEMENTS // math.prod(domain[axis + 1 :])
    for outer in itertools.product(*map(range, domain[:axis])):
        for start in range(0, domain[axis], rows):
            yield (*outer, slice(start, start + rows))


def _step(value: Value) -> Step:
    assert value.step is not None
    return value.step
