"""Compiles a loop, runs it in the place of its frame's interpreter, and hands the variables back."""

from __future__ import annotations

import ast
import time
from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuloom._compat import cpython
from gpuloom._loops import places, resuming
from gpuloom._loops.items import Items
from gpuloom._loops.places import MISSING, Place, Reader, Roots
from gpuloom._loops.resuming import Point
from gpuloom._loops.state import State
from gpuloom._loops.translation.builder import BROKE, COUNT_WORD, FINISHED, MISMATCH, POLL_WORD, RETURNED
from gpuloom._loops.translation.paths import Variable
from gpuloom._loops.translation.syntax.activations import Activation
from gpuloom._loops.translation.syntax.loops import Translator, translated
from gpuloom._loops.translation.syntax.statements import RESULT
from gpuloom._loops.translation.variables import Observations
from gpuloom._runtime.context import context
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.effort import Effort
from gpuloom_compiler.ir.sequential.statements import Routine

if TYPE_CHECKING:
    from gpuloom_compiler.cpu.sequential.codegen import RoutineCompilation


class Outcome(NamedTuple):
    #: How many iterations are done, and how long compiled code ran.
    iterations: int
    native_s: float
    is_over: bool = False
    #: What the loop's function must return, if anything.
    result: Any = MISSING
    #: Whether the values were not of the kinds that the routine is for, so that nothing ran.
    is_mismatch: bool = False
    #: Whether the interpreter has finished the last of those iterations.
    is_resumed: bool = False


def translate_loop(
    loop: ast.For | ast.While, items: Items | None, code: CodeType, roots: Roots, observations: Observations
) -> Translator:
    return translated(
        roots,
        observations,
        partial(
            Activation, code, names=frozenset(node.id for node in ast.walk(loop) if type(node) is ast.Name)
        ),
        lambda t: t.outermost(loop, items),
    )


def llvm(routine: Routine, effort: Effort) -> RoutineCompilation:
    from gpuloom_compiler.cpu.sequential.codegen import RoutineCompilation

    return RoutineCompilation(routine, effort)


def compilation_of(translator: Translator, effort: Effort = Effort.SCALAR) -> RoutineCompilation:
    return llvm(Routine(translator.b.cells, [*translator.variables.prologue, *translator.b.code]), effort)


def _start_team() -> None:
    from gpuloom_compiler.cpu.sequential.team import team

    team.start_if_wanted()


class Compiled:
    """A routine, with all that is needed to give it its inputs and to read its state."""

    def __init__(self, translator: Translator, compilation: RoutineCompilation) -> None:
        b, variables = translator.b, translator.variables
        self.reader, self.variables, self.exits = (
            Reader(list(variables.places)),
            variables.all,
            translator.exits,
        )
        self.state_words, self.owner_words, self._kept = b.state_words, b.owner_words, b.kept
        self.keys = {tag: key for key, tag in variables.tags.items()}
        self.assigned = [each for each in variables.all.values() if each.is_assigned]
        self._constants = array("q", [*b.constants, 0])
        self.use(compilation)
        self._rests: dict[Hashable, CodeType] = {}
        #: The pairs of places that would be one if their parents were, and of which the loop assigns one.
        self._twins = [
            (self.reader.position_of(own.place.parent), self.reader.position_of(other.parent))
            for own in self.assigned
            if own.place is not None and own.place.parent is not None
            for other in variables.places
            if other != own.place
            and other.fetch is not places.has_own
            and other.parent is not None
            and places.name_of(other) == places.name_of(own.place)
        ]

    def use(self, compilation: RoutineCompilation) -> None:
        """Take this machine code for the routine. A run that has begun keeps its own."""
        self._call, self.compilation = compilation.function(), compilation
        #: How long that code has run.
        self.native_s = 0.0

    def inputs(self, roots: Roots) -> tuple[Any, ...] | None:
        found = self.reader.read(roots)
        is_aliased = any(
            places.storage_of(found[first]) is places.storage_of(found[second])
            for first, second in self._twins
        )
        return None if is_aliased else tuple(found)

    def call(self, state: State, inputs: tuple[Any, ...], poll: Callable[[], bool], frame: FrameType) -> int:
        state.words[POLL_WORD] = id(poll)
        arguments = self._constants.buffer_info()[0], state.words.buffer_info()[0], id(inputs)
        with np.errstate(all="ignore"):
            return cpython.call_from(frame, self._call, arguments, {})  # type: ignore[no-any-return]

    def rest_code(self, number: int, depth: int, calls: Sequence[ast.AST], names: Sequence[str]) -> CodeType:
        if (key := (number, depth, *calls)) not in self._rests:
            self._rests[key] = resuming.compile_rest(self.exits[number - 1][depth], calls, names)
        return self._rests[key]

    def run(self, frame: FrameType, roots: Roots, on_error: Callable[[Outcome], None]) -> Outcome:
        """Run as much of the loop as the routine can. If that raises, `on_error` gets what was done."""
        if (inputs := self.inputs(roots)) is None:
            return Outcome(0, 0, is_mismatch=True)
        entry = _Entry(self, frame, roots, inputs)
        try:
            return entry.outcome()
        except BaseException:
            on_error(Outcome(entry.state.words[COUNT_WORD], entry.native_s, is_over=True))
            raise


class _Entry:
    def __init__(self, compiled: Compiled, frame: FrameType, roots: Roots, inputs: tuple[Any, ...]) -> None:
        self.compiled, self.frame, self.roots, self.inputs = compiled, frame, roots, inputs
        self.state = State(compiled.state_words, compiled.keys, compiled.reader, inputs)
        #: What each place held when this run last looked or stored.
        self._expected = list(inputs)
        self.native_s = 0.0

    def outcome(self) -> Outcome:
        started, outer = time.perf_counter(), context.publish_loop_state
        context.publish_loop_state = self._publish
        try:
            try:
                number = self.compiled.call(self.state, self.inputs, self._poll, self.frame)
            finally:
                context.publish_loop_state, self.native_s = outer, time.perf_counter() - started
                try:
                    self._hand_back()
                except KeyboardInterrupt:
                    self._hand_back()
                    raise
            native_s, count = time.perf_counter() - started, self.state.words[COUNT_WORD]
            self.compiled.native_s += native_s
            if number in (FINISHED, BROKE, RETURNED, MISMATCH):
                result = self._value(RESULT) if number == RETURNED else MISSING
                return Outcome(
                    count + (number != FINISHED), native_s, number != MISMATCH, result, number == MISMATCH
                )
            if self.compiled.exits[number - 1][0].is_start_of_iteration:
                return Outcome(count, native_s)
            rest = self._rest(number, 0)
        finally:
            self.state.release(self.compiled.owner_words)
            self._expected = self.inputs = ()  # type: ignore[assignment]
            _start_team()
        end = rest()
        is_plain = end is resuming.WENT_ON or end is resuming.BROKE
        return Outcome(
            count + 1, native_s, end is not resuming.WENT_ON, MISSING if is_plain else end, is_resumed=True
        )

    def _poll(self) -> bool:
        """Return True if compiled code may go on, because no handler or thread has changed what it read."""
        self._publish()
        self.state.forget_objects(self.compiled.variables.values())
        _start_team()
        now = self.compiled.reader.read(self.roots)
        return all(
            a is b or (type(a) is type(b) is int and a == b) for a, b in zip(now, self._expected, strict=True)
        )

    def _assigned(self, is_local: bool) -> list[tuple[Variable, Place, Any]]:
        own = [
            each
            for each in self.compiled.assigned
            if each.place and (each.place.fetch is places.local) == is_local
        ]
        return [
            (each, each.place, value)
            for each in own
            if each.place and (value := self.state.value_of(each)) is not MISSING
        ]

    def _publish(self) -> None:
        """Store the globals and attributes that the loop has assigned, since other code is about to run."""
        reader = self.compiled.reader
        for variable, place, value in self._assigned(is_local=False):
            places.put(place, self.inputs[reader.position_of(place.parent)], value)
            self._expected[reader.position_of(place)] = value
            self.state.words[variable.tag_word or 0] = 0

    def _hand_back(self) -> None:
        self._publish()
        cpython.set_variables(
            self.frame, {place.key: value for _, place, value in self._assigned(is_local=True)}
        )

    def _value(self, key: Hashable) -> Any:
        value = self.state.value_of(self.compiled.variables.get(key))
        return places.fetch(key, self.roots) if value is MISSING and isinstance(key, Place) else value

    def _rest(self, number: int, depth: int) -> Callable[[], Any]:
        """Return the call that runs the rest of the iteration, or at a greater depth of an inlined call."""
        point: Point = self.compiled.exits[number - 1][depth]
        made = {
            call: partial(_same, own)
            for call, word in point.made_calls
            if (own := self.state.object_in(word)) is not MISSING
        }
        if point.open_call is not None:
            made[point.open_call] = self._rest(number, depth + 1)  # type: ignore[assignment]
        names = list(point.variables)
        given: dict[Any, Any] = dict(enumerate(made.values()))
        given["variables"] = {
            name: value for name in names if (value := self._value(point.variables[name])) is not MISSING
        }
        for at, step in enumerate(point.steps):
            if step.items is not None:
                done = self._value(step.counter) + (step.at >= 0)
                given[f"items {len(point.steps) - at}"] = step.items.after(done, self._value)
        code = self.compiled.rest_code(number, depth, list(made), names)
        if point.function is not None:
            return resuming.bound(
                code, self.inputs[self.compiled.reader.position_of(point.function)].__globals__, given, _same
            )
        return resuming.bound(code, self.roots.globals, given, partial(self._keep, names))

    def _keep(self, names: Sequence[str], variables: dict[str, Any]) -> None:
        cpython.set_variables(self.frame, {name: variables[name] for name in names if name in variables})


def _same(item: Any) -> Any:
    return item
