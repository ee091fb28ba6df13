"""Decides, for each pending value that is read through a slice or the like, whether to store it.

    stored:   t = a * b; t[1:] - t[:-1]
    inlined:  a[1:] * b[1:] - a[:-1] * b[:-1]

Inlining computes the value again for each window on it, and saves writing it to memory and reading it back.
Readers are decided before their sources, so a value's windows are all known when its turn comes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuloom._array.graph.operations import ArrayOp, Assembly, assembly
from gpuloom._array.graph.values import Operand, Step, Value, Whole, axes_read, can_inline
from gpuloom._array.graph.windows import Box, Line, Window, pieces_in, read_through, whole, window_on
from gpuloom_compiler import unpatched as np

#: Writing an element to memory and reading it back takes about as long as this many simple operations.
_STORE_WEIGHT = 64
#: Reading one more piece of an assembled array, and choosing it or not, takes about this many.
_CHOICE_WEIGHT = 8
#: Beyond this many inlined operations, compiling them takes longer than storing would.
_MAX_INLINED = 192


class Shifted(NamedTuple):
    """An operand that is computed in the loop that reads it, unless its value turns out to be stored."""

    operand: Operand
    window: Window | None
    #: Whether the read leaves the value's memory, at elements that the loop then does not use.
    overruns: bool


class Loop(NamedTuple):
    """One computation of a value: all of it, or the elements in a window."""

    window: Window | None
    op: ArrayOp
    domain: tuple[int, ...]
    operands: Sequence[Operand | Whole | Shifted | Line | np.generic]


class Inlining:
    def __init__(self, outputs: Sequence[Value], pending: Sequence[Value]) -> None:
        """`pending` is all the work behind the outputs, sources first."""
        #: The loops that compute each value. One that no output needs has none.
        self.loops: dict[Value, list[Loop]] = {}
        #: The values that are written to memory because inlining them would cost more.
        self.stored: dict[Value, None] = {}
        #: The operations that inlining adds: their number, and their weight over all iterations.
        self.added_steps = self.added_work = 0
        self._pending, self._weights = pending, dict[Value, int]()
        self._whole, self._in_memory = set(outputs), set(outputs)
        self._windows: defaultdict[Value, dict[Window | None, None]] = defaultdict(dict)
        for value in reversed(pending):
            self._decide(value)

    def _decide(self, value: Value) -> None:
        step, windows = value.step, list(self._windows.get(value, ()))
        assert step is not None
        if windows and not self._inlines(value, windows):
            self.stored[value], windows = None, []
        if value in self._whole or value in self.stored:
            windows.append(None)
        self.loops[value] = loops = [_loop(step, window) for window in windows]
        for at, loop in enumerate(loops):
            if added := (len(loop.operands) - 1 if type(loop.op) is Assembly else at > 0):
                self.added_steps += added
                self.added_work += added * math.prod(loop.domain) * (2 + _weight(step))
            for operand in loop.operands:
                if type(operand) is Shifted:
                    if operand.operand.value.step is not None:
                        self._windows[operand.operand.value][operand.window] = None
                elif isinstance(operand, Operand | Whole):
                    self._whole.add(operand.value)
                    if isinstance(operand, Whole) or 0 in operand.strides:
                        self._in_memory.add(operand.value)

    def _inlines(self, value: Value, windows: list[Window | None]) -> bool:
        if None in windows or value in self._in_memory or not can_inline(value):
            return False
        size = math.prod(value.shape)
        visits = sum(math.prod(w.domain) for w in windows if w) + size * (value in self._whole)
        if len(windows) > 1 and self.added_steps > _MAX_INLINED:
            return False
        if visits <= size:
            return True
        boxes = value.step.boxes if value.step is not None else ()
        choices = sum((len(pieces_in(w, boxes)) - 1) * math.prod(w.domain) for w in windows if w and boxes)
        added = (visits - size) * self._weight_behind(value) + choices * _CHOICE_WEIGHT
        return added <= _STORE_WEIGHT * size

    def _weight_behind(self, value: Value) -> int:
        """Return the weight of one element, with everything that is computed for it in the same loop."""
        if not self._weights:
            for each in self._pending:
                assert each.step is not None
                sources = [self._weights.get(source, 1) for source in set(each.sources)]
                behind = max(sources, default=0) if each.step.boxes else sum(sources)
                self._weights[each] = _weight(each.step) + behind if can_inline(each) else 1
        return self._weights[value]


def _weight(step: Step) -> int:
    return getattr(step.op, "weight", 1)


def _loop(step: Step, window: Window | None) -> Loop:
    if step.boxes:
        visited = window or whole(step.domain)
        met = pieces_in(visited, step.boxes)
        pieces = [_through(visited, step.boxes[at], step.operands[at]) for at, _ in met]
        op = assembly(step.op.output, tuple([len(tests) for _, tests in met]))
        return Loop(window, op, visited.domain, [*pieces, *(test for _, tests in met for test in tests)])
    if window is None:
        return Loop(None, step.op, step.domain, [_direct(each, step.domain) for each in step.operands])
    box = Box((0,) * len(step.domain), step.domain)
    return Loop(window, step.op, window.domain, [_through(window, box, each) for each in step.operands])


def _direct(
    operand: Operand | Whole | np.generic, domain: tuple[int, ...]
) -> Operand | Whole | Shifted | np.generic:
    if type(operand) is not Operand or operand.value.step is None or axes_read(operand, domain) is not None:
        return operand
    return Shifted(operand, window_on(operand.value.shape, Line(*operand[1:]), domain), False)


def _through(
    window: Window, box: Box, operand: Operand | Whole | np.generic
) -> Operand | Whole | Shifted | np.generic:
    if type(operand) is not Operand:
        return operand
    value, shape = operand.value, operand.value.shape
    read = read_through(window, box, Line(*operand[1:]), None if value.step is None else shape)
    moved, overruns = Operand(value, *read.line), read.reach[0] < 0 or read.reach[1] >= math.prod(shape)
    if overruns and not any(moved.strides):  # no iteration uses it
        return value.dtype.type(0)  # type: ignore[no-any-return]
    if not overruns and (value.step is None or axes_read(moved, window.domain) is not None):
        return moved
    return Shifted(moved, read.window, overruns)
