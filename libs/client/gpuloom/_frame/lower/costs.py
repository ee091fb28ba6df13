"""What work on frames costs, in the terms of the cost model and the report."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuloom._frame.plan.expressions import Expr, Map, walk
from gpuloom._frame.plan.nodes import Measure, Node
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Outcome
from gpuloom_compiler.cpu.address_space import has_room_to_compile

#: About what pandas takes for each value, to read it from Parquet and to copy it to other rows.
READ_NS, TAKE_NS = 8.0, 4.0
#: About what pandas takes for each row of a key that it groups, joins or sorts by.
GROUP_NS, JOIN_NS, SORT_NS = 15.0, 20.0, 60.0
#: What gpuloom takes to record a call, to run a plan, and to hand pandas each column of a result.
CALL_US, PLAN_US, COLUMN_US = 60.0, 400.0, 100.0
#: About what pandas takes for each value that it copies in random order, and for each row of a window.
SHUFFLE_NS, WINDOW_NS = 25.0, 80.0
#: About what pandas takes for each row of a rolling window within groups, with the labels that it builds.
GROUPED_ROLLING_NS = 500.0
#: About what pandas takes for each row of a function of text.
TEXT_NS = 80.0
#: What the report names as the device of a plan's own work.
PLAN_DEVICE = "cpu (in process, a query plan)"
_COMPILE_US, _COMPILE_US_PER_STEP = 50_000.0, 2_000.0


def gain(time_ns: float) -> None:
    """Account for work that pandas would have done at a call that is now pending."""
    context.costs.gain(time_ns / 1e3)


def spend(time_us: float) -> None:
    """Account for gpuloom's own work on frames, which pandas would not have done."""
    context.costs.balance_us -= time_us


def expect_rows(node: Node, row_ns: float) -> None:
    """Account for pandas' work on each of a node's rows, before their number is known."""
    gain(node.estimate * row_ns)
    node.memo.expected = node.estimate, row_ns


def count_rows(node: Node, count: int) -> None:
    """Correct the account, now that a node's number of rows is known."""
    if node.memo.expected is not None:
        (estimate, row_ns), node.memo.expected = node.memo.expected, None
        gain((count - estimate) * row_ns)


def kernel_pays(by: Sequence[Expr], measures: Sequence[Measure], read: int, kept: int) -> bool:
    """Return True to aggregate in a kernel, which reads all rows, and not column by column."""
    if context.costs.can_compile and not has_room_to_compile():
        context.costs.on_no_room()
    exprs = walk([*by, *(expr for each in measures for expr in each.inputs)])
    steps = sum(isinstance(expr, Map) for expr in exprs)
    gathered = (len(exprs) - steps) * (kept < read)
    library_ns = kept * (1.5 * gathered + steps + 2 * len(by) + (2.5 if by else 1) * len(measures))
    kernel_ns = read * (0.3 * len(exprs) + 0.5 * len(by) + 0.3 * len(measures))
    shape = [each.name for each in measures], [(expr.name, str(expr.dtype)) for expr in exprs], kept < read
    compile_us = _COMPILE_US + _COMPILE_US_PER_STEP * (steps + len(measures))
    return context.costs.should_fuse(repr(shape), library_ns / 1e3, kernel_ns / 1e3, compile_us, must=False)


@contextmanager
def reported(operations: int, is_evaluation: bool = True, is_shared_out: bool = False) -> Iterator[None]:
    """Report a block's time as fused work, less that of the kernels in it, which report themselves.

    Unless it `is_evaluation`, the block is only the end of one, or of none. If it `is_shared_out`, it is
    pandas' own work on several threads, and so replaces at least as much time as it takes.
    """
    report, started = context.report, time.perf_counter()
    earlier_us = report.totals["fused_us"] if report else 0
    context.costs.bulk_calls += is_evaluation
    spend(PLAN_US * is_evaluation)
    yield
    if report is not None:
        wall_s = time.perf_counter() - started - (report.totals["fused_us"] - earlier_us) / 1e6
        context.costs.replaced_us += wall_s * 1e6 * is_shared_out
        if is_evaluation:
            report.count_evaluation(operations, Outcome([], 0, PLAN_DEVICE, wall_s * 1e6), wall_s)
        else:
            report.count_fused(wall_s)
