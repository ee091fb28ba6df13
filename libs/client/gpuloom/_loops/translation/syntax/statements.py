"""Translates statements. One that cannot be compiled becomes a return to the interpreter."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from gpuloom._loops import places
from gpuloom._loops.kinds import Unsupported
from gpuloom._loops.operators import OPERATORS
from gpuloom._loops.places import Place
from gpuloom._loops.resuming import Point, Step
from gpuloom._loops.translation import hash_tables, indexing, library, values
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation.builder import RETURNED
from gpuloom._loops.translation.indexing import Effect
from gpuloom._loops.translation.paths import met
from gpuloom._loops.translation.syntax.activations import Activation
from gpuloom._loops.translation.syntax.calls import Calls
from gpuloom._loops.translation.syntax.expressions import Facts
from gpuloom._loops.translation.values import Display, ListValue, Scalars, Value, View
from gpuloom_compiler.ir.sequential import statements as s

#: The key of the variable that holds what the loop's own function returns.
RESULT = "result"


@dataclass
class Obstacle:
    """A statement that is left to the interpreter."""

    reason: str
    file: str
    line: int
    #: Where it is, from the outermost function inwards.
    points: tuple[Point, ...]


class Statements(Calls):
    def __init__(self, roots: places.Roots, facts: Facts, activation: Activation) -> None:
        super().__init__(roots, facts, activation)
        #: Where the routine is when it returns each number, from 1 on.
        self.exits: list[tuple[Point, ...]] = []
        self.obstacles: list[Obstacle] = []
        #: Inside a comprehension, the number of the statement that holds it, where every exit leads.
        self.only_exit: int | None = None

    def points(self) -> tuple[Point, ...]:
        return tuple(each.point() for each in self.activations)

    def exit_number(self) -> int:
        if self.only_exit is not None:
            return self.only_exit
        self.exits.append(self.points())
        return len(self.exits)

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """Translate something that the interpreter does again, from the current step, if a check fails."""
        b, variables, activation = self.b, self.variables, self.activation
        if self.only_exit is not None:
            earlier, b.temporaries = b.temporaries, []
            try:
                yield
                self.release_temporaries()
            finally:
                b.temporaries = earlier
            return
        start, saves, numbers = variables.path.copy(), b.placeholder(), dict[int, int]()

        def fail() -> int:
            if not numbers:
                variables.save(start.unsaved, start, saves)
            for variable, token in start.unsaved.items():
                if variables.path.unsaved.get(variable) is token:
                    del variables.path.unsaved[variable]
            if len(activation.made_calls) not in numbers:
                numbers[len(activation.made_calls)] = self.exit_number()
            return numbers[len(activation.made_calls)]

        outer = b.on_failure, b.temporaries
        b.on_failure, b.temporaries, activation.made_calls, activation.reads_before = fail, [], [], b.reads
        try:
            yield
            self.release_temporaries()
        finally:
            (b.on_failure, b.temporaries), activation.made_calls = outer, []

    def release_temporaries(self) -> None:
        while self.b.temporaries:
            self.b.replace_owned(self.b.temporaries.pop(), 0)

    def block(self, step: Step) -> bool:
        """Translate the block of a step, and return whether its end is reached."""
        steps = self.activation.steps
        steps.append(step)
        try:
            for at, statement in enumerate(step.block):
                steps[-1] = step._replace(at=at)
                if not self._statement(statement):
                    return False
            return True
        finally:
            steps.pop()

    def _statement(self, node: ast.stmt) -> bool:
        start = self.variables.path.copy()
        try:
            with self.b.tentatively():
                if (translate := getattr(self, f"_do_{type(node).__name__.lower()}", None)) is None:
                    raise Unsupported(
                        f"has a statement that it cannot compile ({type(node).__name__.lower()})"
                    )
                return translate(node) is not False
        except Unsupported as error:
            if self.only_exit is not None and type(node) is not ast.Raise:
                raise
            self.variables.path = start
            self.obstacles.append(
                Obstacle(str(error), self.activation.code.co_filename, node.lineno, self.points())
            )
            self.stop(self.exit_number())
            return False

    def stop(self, result: int) -> None:
        self.variables.save_all()
        self.b.emit(s.Return(n.i64(result)))

    def _do_pass(self, node: ast.stmt) -> None:
        pass

    _do_global = _do_pass

    def _last(self, node: ast.expr) -> Value:
        """Return the value of an expression after which its statement makes no check."""
        self.last_call = node
        return self.value(node)

    def _do_expr(self, node: ast.Expr) -> None:
        with self.resumable():
            self._last(node.value)

    def _do_assert(self, node: ast.Assert) -> None:
        with self.resumable():
            self.b.check(self.condition(node.test) if __debug__ else n.TRUE)

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        if self.activation.code.co_name == "<module>":
            raise Unsupported("annotates a global variable")
        if node.value is not None:
            self._do_assign(ast.Assign([node.target], node.value))

    def _do_assign(self, node: ast.Assign) -> None:
        with self.resumable():
            only_names = all(isinstance(each, ast.Name) for each in node.targets)
            self.assign(node.targets, self._last(node.value) if only_names else self.value(node.value))

    def assign(self, targets: Sequence[ast.expr], value: Value) -> None:
        """Make the checks for every target, and only then store anything."""
        is_alone = len(targets) == 1 and not isinstance(targets[0], ast.Tuple | ast.List)
        if not is_alone:
            _check_independent(targets)
            value = tuple(value.items) if type(value) is Display and len(targets) == 1 else value
            [value] = self.variables.storable((value,))
        for effect in [own for target in targets for own in self._prepared(target, value, is_alone)]:
            effect()

    def _prepared(self, target: ast.expr, value: Value, is_alone: bool) -> list[Effect]:
        match target:
            case ast.Name(name) if (
                name not in self.activation.fixed and name not in self.activation.code.co_freevars
            ):
                return [self._prepared_variable(self.activation.key_of(name), value)]
            case ast.Attribute(owner, name):
                return [
                    self._prepared_variable(
                        self.attribute_place(self.value(owner), name, is_stored=True), value
                    )
                ]
            case ast.Subscript(container, key):
                return [self._prepared_item(self.value(container), self.key(key), value, is_alone)]
            case ast.Tuple(parts) | ast.List(parts):
                pairs = zip(parts, self.variables.storable(self.items_of(value, len(parts))), strict=True)
                return [each for pair in pairs for each in self._prepared(*pair, False)]
        raise Unsupported("assigns to a starred or enclosing variable")

    def _prepared_variable(self, key: object, value: Value) -> Effect:
        variable, value = self.variables.variable(key), self.variables.storable(value)
        place = variable.place
        if place is not None and places.is_watched(places.fetch(place, self.variables.roots)):
            raise Unsupported("drops an object that has a finaliser or a weak reference")
        if place is not None and place.fetch in (places.attribute, places.item):
            has_own = self.variables.address_of(Place(place.parent, places.has_own, places.name_of(place)))
            self.b.check(n.eq(has_own, self.b.object(True)))

        def assign() -> None:
            self.b.writes += variable.place is not None and variable.place.fetch is not places.local
            self.variables.assign(variable, value)

        return assign

    def _prepared_item(self, container: Value, key: Value, value: Value, is_alone: bool) -> Effect:
        b = self.b
        if type(container) is View:
            return indexing.prepare_array_store(self.objects, container, key, value, is_alone)
        if entry := hash_tables.entry_of(self.variables, container, key, dict):
            return partial(entry.store, self.boxed_item(value))
        if (place := self.item_place(container, key)) is not None:
            return self._prepared_variable(place, value)
        if type(container) is not ListValue:
            raise Unsupported(f"assigns to an item of {values.described(container)}")
        at, item = indexing.list_position(b, container, key), self.boxed_item(value)

        def store() -> None:
            b.writes += 1
            b.call("PyList_SetItem", container.address, at, b.retained(item), returns=None)

        return store

    def _do_augassign(self, node: ast.AugAssign) -> None:
        with self.resumable():
            store: Callable[[Value], None] = partial(self.assign, [node.target])
            if isinstance(node.target, ast.Subscript):
                container, key = self.value(node.target.value), self.key(node.target.slice)
                if type(container) is View and indexing.is_basic(key):
                    old = indexing.contents(self.b, part := indexing.part_of(self.b, container, key))
                    store = (
                        (lambda _: None)
                        if part.shape
                        else lambda new: indexing.prepare_fill(self.b, part, new)()
                    )
                else:
                    old = self.subscript(container, key)
                    is_copy = type(container) is View or not values.is_array(old)
                    store = lambda new: self._prepared_item(container, key, new, True)() if is_copy else None  # noqa: E731
            else:
                if isinstance(node.target, ast.Attribute) and any(
                    type(e) is ast.Call for e in ast.walk(node.target)
                ):
                    raise Unsupported("updates an attribute of a call's result")
                old = self.value(node.target)
            if type(old) not in (Scalars, View):
                raise Unsupported(f"updates {values.described(old)} in place")
            new = library.operate(self.objects, OPERATORS[type(node.op)], (old, self.value(node.value)))
            if type(old) is View:
                self.update(old, new)
            if type(old) is not View or isinstance(node.target, ast.Subscript):
                store(old if type(old) is View else new)

    def _do_if(self, node: ast.If) -> bool:
        with self.resumable():
            condition = self.condition(node.test)
        return self.branches(
            condition, *(partial(self.block, Step(each, 0)) for each in (node.body, node.orelse))
        )

    def _do_break(self, node: ast.stmt) -> bool:
        loop = self.activation.loops[-1]
        is_break = isinstance(node, ast.Break)
        (loop.breaks if is_break else loop.continues).append(self.variables.path)
        self.b.emit(s.Leave(loop.break_label if is_break else loop.continue_label))
        return False

    _do_continue = _do_break

    def _do_return(self, node: ast.Return) -> bool:
        activation, variables = self.activation, self.variables
        is_inlined = activation.function is not None
        with self.resumable():
            value = self._last(node.value) if node.value else values.constant(None)
            key = (*activation.key, RESULT, 0) if is_inlined else RESULT
            variables.assign(variables.variable(key, is_saved=not is_inlined), variables.storable(value))
        if is_inlined:
            activation.returns.append(variables.path)
            self.b.emit(s.Leave(activation.return_label))
        else:
            self.stop(RETURNED)
        return False

    def function_body(self, definition: ast.FunctionDef | ast.Lambda) -> Value:
        b, activation, variables = self.b, self.activation, self.variables
        result = definition.body if isinstance(definition, ast.Lambda) else None
        last = ast.copy_location(ast.Return(result), result or definition.body[-1])  # type: ignore[index]
        body: list[ast.stmt] = [last] if isinstance(definition, ast.Lambda) else [*definition.body, last]
        returns = [node for each in body for node in ast.walk(each) if type(node) is ast.Return]
        if len(body) == 1 or (returns == [body[-2], last] and returns[0].value):
            return self._straight_body(body[: max(len(body) - 1, 1)])
        activation.return_label = b.label()
        with b.into([]) as code:
            self.block(Step(body, 0))
        b.emit(s.Block(activation.return_label, code))
        if (path := met(activation.returns)) is None:
            raise Unsupported(self.obstacles[-1].reason)
        variables.path, variable = path, variables.variable((*activation.key, RESULT, 0), is_saved=False)
        with b.into(b.code, _refuse_check):  # the interpreter could not make the call again
            value = variables.read(variable)
        variables.drop(variable)
        return value

    def _straight_body(self, body: list[ast.stmt]) -> Value:
        """Translate a function whose only `return` is at its end. A formula stays one for its caller."""
        b, steps = self.b, self.activation.steps
        steps.append(Step(body, 0))
        for at, statement in enumerate(body[:-1]):
            steps[-1] = Step(body, at)
            if not self._statement(statement):
                raise Unsupported(
                    self.obstacles[-1].reason if self.obstacles else "calls a function that never returns"
                )
        steps[-1], callers = Step(body, len(body) - 1), b.temporaries
        with self.resumable():
            value = self._last(body[-1].value)  # type: ignore[attr-defined]
            callers += b.temporaries
            b.temporaries = []
        return value


def _refuse_check() -> int:
    raise Unsupported("calls a function whose results differ too much")


def _check_independent(targets: Sequence[ast.expr]) -> None:
    """Refuse an assignment in which finding one target reads what an earlier one stores."""
    names, has_stored = set(), False
    pending = list(reversed(targets))
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending += reversed(target.elts)
        elif isinstance(target, ast.Name):
            names.add(target.id)
        else:
            inner = [node for node in ast.walk(target) if node is not target]
            keys = ast.walk(target.slice) if isinstance(target, ast.Subscript) else ()
            reads_memory = any(isinstance(node, ast.Subscript | ast.Call | ast.Attribute) for node in keys)
            reads_stored = any(
                getattr(node, "attr", None) in names or getattr(node, "id", None) in names for node in inner
            )
            depths = {type(node) for node in inner} & {ast.Subscript, ast.Call}
            if reads_stored or (has_stored and (reads_memory or ast.Call in depths)):
                raise Unsupported("assigns to targets that depend on each other")
            has_stored = True
            names.add(getattr(target, "attr", ""))
