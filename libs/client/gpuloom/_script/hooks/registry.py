"""Names the hooks in the namespace that instrumented code calls, and gives that namespace to a module."""

from collections.abc import Iterable
from typing import Any

from gpuloom._compat import cpython
from gpuloom._compat.cpython import HOOKS
from gpuloom._runtime.context import context
from gpuloom._runtime.line_profile import Place
from gpuloom._script import boundary
from gpuloom._script.hooks import operators
from gpuloom._script.hooks.calls import call, call_on_lists, named_after
from gpuloom._script.hooks.sites import sites
from gpuloom._script.loops import hot_loops


def reach(place: Place) -> None:
    """A statement begins."""
    if context.report is not None:
        context.report.profile.reach(place)
    if context.reads_shared_memory:
        boundary.arrays().release_dropped()
    if context.overdue_checks:
        context.run_overdue_checks()


def catching(change: int) -> None:
    """A block that would catch a MemoryError begins (1) or ends (-1)."""
    context.memory_error_handlers += change


def after_try(line: int) -> None:
    """The body of a `try` ends, whose handlers are the last that could catch the errors of its reads."""
    for check in context.checks_after_try.pop((id(cpython.caller_of()), line), ()):
        check()


def expect_parquet() -> None:
    if (front_end := boundary.frames()) is not None:
        front_end.load_parquet_reader()


def gave_up() -> bool:
    """Return True if the loop that has just ended did so to go on as it was written."""
    handover = boundary.handover
    rest = handover.rest
    if type(rest) is tuple:  # a `while` loop has no items to collect
        handover.rest = None
    return rest is not None


def rest() -> Iterable[Any] | None:
    """Return the items that a loop had not reached when it gave up."""
    items, boundary.handover.rest = boundary.handover.rest, None
    return items


_HOOKS = (
    reach, catching, after_try, expect_parquet, gave_up, rest, call, call_on_lists, named_after,
    boundary.adopt, boundary.forget, boundary.hand_over, boundary.interrupt, boundary.leave, boundary.hold,
    boundary.defer, boundary.begin_exact, boundary.exact, boundary.note_named,
    boundary.named, boundary.real, boundary.real_items, boundary.result, boundary.suspend, boundary.unpacked,
    operators.binary, operators.identities, operators.in_place, operators.owner, operators.receiver,
    operators.second, operators.store, operators.store_owner, operators.subscript, operators.unary,
    operators.update_with, operators.updated,
    hot_loops.loop_has_returned, hot_loops.loop_result, hot_loops.mend_traceback,
)  # fmt: skip
vars(sites.namespace).update({hook.__name__: hook for hook in _HOOKS}, context=context, has_compiled=False)


def give_hooks(namespace: dict[str, Any]) -> None:
    namespace[HOOKS] = sites.namespace
