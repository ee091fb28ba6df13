"""Counts what one trip of each loop of a kernel executes, in the terms of docs/reference/kernel-features.md.

A kernel is counted as the plain CUDA kernel that has a thread for each outer iteration, whatever runs it.
"""

import csv
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path

from gpuloom_compiler.ir.ops import RANDOM_READS, Op
from gpuloom_compiler.ir.types import Fold, Merger, Scalar
from gpuloom_compiler.lowering.kernel import Kernel, Loop, Step
from gpuloom_compiler.lowering.partials import is_compensated, state_types

_WORD_BYTES = 8
#: The additions for each term of a sum that also keeps its rounding error.
_COMPENSATED_ADDS = 7
_MOVE = Counter(total_inst=1)
#: A thread finds its index, tests it against the extent, and returns.
_THREAD = Counter(total_inst=9, int_ops=1, control_ops=2)
_PARAMETER = Counter(total_inst=1, param_bytes=_WORD_BYTES)
_TRIP = Counter(total_inst=3, int_ops=1, control_ops=1)
#: An access computes its address, and then loads or stores.
_ACCESS = Counter(total_inst=2, int_ops=1)
#: The barriers around the block's count of what a filter keeps.
_PLACING = Counter(total_inst=2, sync_ops=2)
#: An atomic on an entry in shared memory, which both reads and writes it.
_TABLE_ENTRY = Counter(total_inst=1, int_ops=1, shared_traffic_bytes=2 * _WORD_BYTES)


@lru_cache(maxsize=1024)
def per_trip(kernel: Kernel) -> list[Counter[str]]:
    """Return the counts of one trip of each loop, without its inner loops."""
    counts = [sum(_parts(loop), Counter()) for loop in kernel.loops]
    counts[0] += _THREAD
    for _ in range(1 + len(kernel.scalars) + len(kernel.streams)):  # the first is the extent
        counts[0] += _PARAMETER
    for table in kernel.tables:
        for column in table.columns:
            counts[0] += _TABLE_ENTRY + _fold(column.merger)
    return counts


def _parts(loop: Loop) -> list[Counter[str]]:
    parts = [_step(step) for step in loop.steps] + [_TRIP] * bool(loop.number)
    for sink in loop.sinks:
        if isinstance(sink.builder, Merger):
            parts.append(_fold(sink.builder))
        else:
            parts += [_ACCESS, Counter(global_write_bytes=sink.builder.elem.dtype.itemsize)]
            parts += [_PLACING] * (sink.guard is not None)
    return parts


def _step(step: Step) -> Counter[str]:
    if step.op in (Op.CONST, Op.PARAM):
        return Counter()
    if step.op is Op.ITER or step.op in RANDOM_READS:
        return _ACCESS + Counter(global_read_bytes=step.type.dtype.itemsize)
    return _operation({Op.RANGE: Op.ADD, Op.FMA: Op.MUL}.get(step.op, step.op), step.type)


def _fold(merger: Merger) -> Counter[str]:
    if is_compensated(merger):
        return Counter(total_inst=_COMPENSATED_ADDS, flop64=_COMPENSATED_ADDS)
    ops = {Fold.ADD: Op.ADD, Fold.MUL: Op.MUL}
    return _operation(ops.get(merger.fold, Op.MAX), state_types(merger)[0])


def _operation(op: Op, type_: Scalar) -> Counter[str]:
    """Return an operation's counts. Narrow integers count as 32 bits; comparisons and casts as a move."""
    name = str(type_.dtype) if type_.kind == "f" else "int64" if type_.bits == 64 else "int32"
    return _compiled().get((op, name), _MOVE)


@cache
def _compiled() -> dict[tuple[Op, str], Counter[str]]:
    """Read each operation's counts from the file that `tools/count_operations.py` writes."""
    with open(Path(__file__).with_name("operation_counts.csv"), encoding="utf-8") as file:
        return {
            (Op(row.pop("op")), row.pop("type")): Counter({name: int(n) for name, n in row.items()})
            for row in csv.DictReader(file)
        }
