"""Translates loops, and drives a whole translation until the kinds of the variables stop changing."""

import ast
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from gpuloom._loops import kinds, places
from gpuloom._loops.items import Items, elements
from gpuloom._loops.kinds import Unsupported
from gpuloom._loops.places import Place
from gpuloom._loops.resuming import Step, body_of
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation import values
from gpuloom._loops.translation.builder import BROKE, COUNT_WORD, FINISHED, POLL_WORD, RAISED, STATE
from gpuloom._loops.translation.paths import InCells, Path, met
from gpuloom._loops.translation.syntax import iteration
from gpuloom._loops.translation.syntax.activations import Activation, Loop
from gpuloom._loops.translation.syntax.comprehensions import Comprehensions
from gpuloom._loops.translation.syntax.expressions import Facts
from gpuloom._loops.translation.syntax.iteration import Source
from gpuloom._loops.translation.values import Value
from gpuloom._loops.translation.variables import Observations
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.sequential import statements as s
from gpuloom_compiler.ir.types import Scalar

#: A routine lets Python handle signals and switch threads after about this many nanoseconds of work.
_POLL_WORK, _ITERATION_WORK = 4_000_000, 2
_MAX_PASSES = 12


class Translator(Comprehensions):
    #: Whether some loop inside the outermost one has been compiled.
    has_inner_loops = False

    def outermost(self, node: ast.For | ast.While, items: Items | None) -> None:
        """Translate the routine's own loop. The keys of its items are positions among those given."""

        def source(part: Items) -> Source:
            given = [
                source(e) if type(e) is Items else self.read(Place(None, places.given, e))
                for e in part.arguments
            ]
            return iteration.source_of(self, part.function, given)

        self.b.refuel(_POLL_WORK)
        self._loop(Step(body_of(node), 0, node), items and source(items), is_outermost=True)

    def _do_while(self, node: ast.While) -> bool:
        if node.orelse:
            raise Unsupported("has a `while` with an `else`")
        return self._loop(Step(body_of(node), 0, node), None)

    def _do_for(self, node: ast.For) -> bool:
        with self.resumable():
            items, source = self._items(node.iter)
        return self._loop(Step(node.body, 0, node, items, (*self.activation.key, node, "counter")), source)

    def _items(self, node: ast.expr) -> tuple[Items, Source]:
        """Evaluate what a loop runs over, and keep its ingredients for the interpreter."""
        function: Any = elements
        arguments = [node, ast.Constant(0)]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            with suppress(Unsupported):
                if (callee := values.static(self.value(node.func))) in iteration.FUNCTIONS:
                    function, arguments = callee, [*node.args]
                    named = {each.arg: each.value for each in node.keywords}
                    arguments += [named.pop("start")] if callee is enumerate and "start" in named else []
                    function = function if not named else None
        if function is None:
            raise Unsupported("loops over a call with keywords")
        parts = [
            self._items(each)
            if function in (zip, reversed) or (function is enumerate and not at)
            else self._kept((*self.activation.key, node, at), each)
            for at, each in enumerate(arguments)
        ]
        keys, given = zip(*parts, strict=True) if parts else ((), ())
        if function is reversed and len(keys) == 1 and keys[0].function is elements:
            keys = keys[0].arguments[:1]
        elif function is reversed and (len(keys) != 1 or keys[0].function is not range):
            raise Unsupported("reverses something that is no sequence")
        return Items(function, keys), iteration.source_of(self, function, given)

    def _kept(self, key: Hashable, node: ast.expr) -> tuple[Hashable, Value]:
        value = self.value(node)
        value = self.variables.storable(value.items if type(value) is values.Display else value)
        self.variables.assign(self.variables.variable(key), value)
        return key, value

    def _loop(self, step: Step, source: Source | None, is_outermost: bool = False) -> bool:
        b, variables, node = self.b, self.variables, step.loop
        assert node is not None
        carried = self.facts.carried.setdefault((*self.activation.key, node), {})
        variables.save_all()
        head = met([variables.path]) or Path()
        for key, (own, is_saved) in carried.items():
            variable = variables.variable(key, is_saved)
            head.values[variable] = InCells(kinds.joined((*head.kinds_of(variable), *own)))
        loop, end_label, counter = Loop(b.label(), b.label()), b.label(), b.cell(Scalar.I64)
        first_read, variables.path = len(variables.read_from_cells), head.copy()
        b.write(counter, n.ZERO)
        self.activation.loops.append(loop)
        try:
            with b.into([]) as iteration_code:
                b.write(counter, n.add(at := b.read(counter), 1))
                if is_outermost:
                    b.save(COUNT_WORD, at)
                if source is not None:
                    b.emit(s.If(n.le(source.length(), at), [s.Leave(end_label)]))
                self._iteration(step, source, at, loop)
                if (end := met(loop.continues)) is not None:
                    variables.path = end
                    variables.save_all()
        finally:
            self.activation.loops.pop()
        after = self._carry(carried, head, end, set(variables.read_from_cells[first_read:]))
        variables.path = after
        self.has_inner_loops |= not is_outermost and self.only_exit is None
        with b.into([s.Block(end_label, [s.Repeat(iteration_code)])]) as code:
            if is_outermost:
                self.stop(FINISHED)
            goes_on = source is not None and not is_outermost and self.block(Step(node.orelse, 0))
        b.emit(s.Block(loop.break_label, code))
        broken = (met([each, after]) for each in loop.breaks)
        path = met([variables.path if goes_on else None, *broken])
        variables.path = path or after
        if is_outermost:
            self.stop(BROKE)
        return path is not None

    def _iteration(self, step: Step, source: Source | None, at: Node, loop: Loop) -> None:
        b, variables, steps = self.b, self.variables, self.activation.steps
        if step.counter is not None:
            variables.assign(variables.variable(step.counter), values.integer(at, 0, 1 << 60))
        steps.append(step._replace(at=-1))
        try:
            with self.resumable():
                self.poll()
                if source is not None and isinstance(step.loop, ast.For):
                    self.assign([step.loop.target], source.item(at))
        finally:
            steps.pop()
        with b.into([]) as body:
            if self.block(step):
                loop.continues.append(variables.path)
        b.emit(s.Block(loop.continue_label, body))

    def poll(self) -> None:
        b = self.b
        with b.when(n.lt(b.spend(_ITERATION_WORK), 0), is_rare=True):
            self.variables.save(self.variables.path.unsaved)
            b.refuel(_POLL_WORK)
            answer = b.call("PyObject_CallNoArgs", b.load(STATE, 8 * POLL_WORD))
            b.emit(s.If(n.eq(answer, 0), [s.Return(n.i64(RAISED))]))
            b.call("Py_DecRef", answer, returns=None)
            b.emit(s.If(n.ne(answer, b.object(True)), [s.Return(n.i64(self.exit_number()))]))

    def _carry(self, carried: dict[Hashable, Any], head: Path, end: Path | None, read: set[Any]) -> Path:
        """Note what an iteration leaves for the next, and return what is known when the loop ends."""
        after, pending = head.copy(), list(read)
        for each in pending:  # whatever reads a tuple reads its items
            pending += each.items.values()
        read = set(pending)
        for variable in end.values if end else ():
            before = self.variables.resolved(variable, head.kinds_of(variable))
            later = self.variables.resolved(variable, end.kinds_of(variable))  # type: ignore[union-attr]
            every = kinds.widened(kinds.joined((*before, *later)), before)
            after.values[variable] = InCells(every)
            if every != before and variable in read:
                carried[variable.key], self.facts.has_changed = (every, variable.tag_word is not None), True
        return after


def translated(
    roots: places.Roots,
    observations: Observations,
    activation: Callable[[], Activation],
    write: Callable[[Translator], None],
) -> Translator:
    """Return a finished translation. `write` translates the whole of the routine, once for each pass."""
    facts = Facts(observations)
    for _ in range(_MAX_PASSES):
        facts.has_changed, data_count = False, len(facts.data_keys)
        translator = Translator(roots, facts, activation())
        write(translator)
        if not facts.has_changed and len(facts.data_keys) == data_count:
            translator.variables.finish()
            return translator
    raise Unsupported("has variables whose types keep changing")
