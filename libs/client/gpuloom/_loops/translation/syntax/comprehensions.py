"""Translates list comprehensions, and the generator expressions that a built-in consumes at once.

Each becomes nested loops with variables of their own. They may have no effects, so whenever a check fails
inside them, the interpreter can do the whole statement again.
"""

import ast
import builtins
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpuloom._loops import kinds, resuming
from gpuloom._loops.kinds import Kinds, Number, Unsupported
from gpuloom._loops.resuming import Step
from gpuloom._loops.translation import library, values
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation.numbers import scalars
from gpuloom._loops.translation.paths import Variable
from gpuloom._loops.translation.syntax.activations import hidden_name
from gpuloom._loops.translation.syntax.statements import Statements
from gpuloom._loops.translation.values import Display, ListValue, Scalars, Value
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.sequential import statements as s
from gpuloom_compiler.ir.types import Scalar

Comprehension = ast.GeneratorExp | ast.ListComp
#: Whether `sum` makes up for the rounding errors of Python's floats, by Neumaier's method.
_SUM_COMPENSATES = sys.version_info >= (3, 12)
_ZERO = build.const(0, Scalar.F64)


class Element(ast.Expr):
    """The innermost statement of a comprehension's loops, which hands over one element."""


class Comprehensions(Statements):
    #: Translates the element of the innermost comprehension.
    _take: Callable[[ast.expr], None]

    def _call(self, node: ast.Call) -> Value:
        if not (node.args and isinstance(generator := node.args[0], ast.GeneratorExp)):
            return super()._call(node)
        with self._without_effects():
            function = values.static(self.value(node.func))
            others = [self.value(each) for each in node.args[1:]]
            named = {each.arg: self.value(each.value) for each in node.keywords}
            match getattr(function, "__name__", ""), others, list(named):
                case name, _, _ if function is not getattr(builtins, name, None):
                    pass
                case ("sum", [] | [_], []) | ("sum", [], ["start"]):
                    return self._sum(generator, [*others, *named.values(), values.constant(0)][0])
                case "min" | "max", [], [] | ["default"]:
                    return self._extreme(generator, function is min, named.get("default"))
                case "any" | "all", [], []:
                    return self._search(generator, function is any)
                case "list", [], []:
                    return self._listed(generator)
        raise Unsupported("passes a generator expression to a call that it cannot compile")

    def _listcomp(self, node: ast.ListComp) -> Value:
        with self._without_effects():
            return self._listed(node)

    @contextmanager
    def _without_effects(self) -> Iterator[None]:
        """Translate something in which every failed check leaves to the start of the current statement."""
        b, number = self.b, self.b.on_failure()
        outer, path = (b.on_failure, self.only_exit), self.variables.path.copy()
        effects = b.writes, b.draws
        b.on_failure, self.only_exit = lambda: number, number
        try:
            yield
        finally:
            (b.on_failure, self.only_exit), self.variables.path = outer, path
        if effects != (b.writes, b.draws):
            raise Unsupported("draws random numbers or changes something inside a comprehension")

    def _run(self, node: Comprehension, take: Callable[[ast.expr], None]) -> None:
        if node not in self.facts.expansions:
            self.facts.expansions[node] = _as_loops(node)
        outer, self._take = getattr(self, "_take", take), take
        try:
            if not self.block(Step([self.facts.expansions[node]], 0)):
                raise Unsupported("has a comprehension that never ends")
        finally:
            self._take = outer

    def _do_element(self, node: Element) -> None:
        self._take(node.value)

    def _accumulator(self, node: Comprehension, start: Scalars) -> Variable:
        variable = self.variables.variable((*self.activation.key, node, "so far"), is_saved=False)
        self.variables.assign(variable, start)
        return variable

    def _sum(self, node: Comprehension, start: Value) -> Value:
        b, variables = self.b, self.variables
        total, error = self._accumulator(node, _numbers(start)), b.cell(Scalar.F64)
        b.write(error, _ZERO)
        if _SUM_COMPENSATES:  # a sum that starts from a bool takes another way
            b.check(n.not_(_when(start, bool)))

        def take(element: ast.expr) -> None:
            with self.resumable():
                item, before = _numbers(self.value(element)), variables.read(total)
                after = _numbers(library.operate(self.objects, "add", (before, item)))
                if _SUM_COMPENSATES:
                    self._compensate(error, before, item, after)
                variables.assign(total, after)

        self._run(node, take)
        result = variables.read(total)
        if not _SUM_COMPENSATES:
            return result
        rest = b.read(error)
        counts = n.all_(n.ne(rest, _ZERO), scalars.is_finite(rest))
        return values.merged(
            case._replace(parts=(n.select(counts, scalars.add(case.parts[0], rest), case.parts[0]),))
            if case.type is float
            else case
            for case in result.cases
        )

    def _compensate(self, error: int, before: Scalars, item: Scalars, after: Scalars) -> None:
        """Add up what an addition of floats has lost. Versions of Python differ on a mix with other types."""
        b = self.b
        b.check(n.not_(_when(after, complex)))
        if (was_float := _when(before, float)) is n.FALSE:
            return
        so_far, is_float = b.read(error), _when(after, float)
        b.check(n.eq(so_far, _ZERO), n.all_(was_float, n.not_(is_float)))
        if is_float is n.FALSE:
            return
        x, y, total = map(_as_float, (before, item, after))
        is_larger = n.le(build.apply(Op.ABS, y), build.apply(Op.ABS, x))
        large, small = n.select(is_larger, x, y), n.select(is_larger, y, x)
        lost, goes_on = scalars.add(scalars.subtract(large, total), small), n.all_(was_float, is_float)
        b.check(n.eq(lost, _ZERO), n.all_(goes_on, _when(item, int, bool)))
        b.write(error, n.select(goes_on, scalars.add(so_far, lost), so_far))

    def _extreme(self, node: Comprehension, is_least: bool, default: Value) -> Value:
        best = self._accumulator(node, values.constant(None))

        def take(element: ast.expr) -> None:
            with self.resumable():
                item, before = _numbers(self.value(element)), self.variables.read(best)

                def better() -> Value:
                    old = values.merged(case for case in before.cases if case.parts)
                    is_better = library.operate(self.objects, "lt" if is_least else "gt", (item, old))
                    return values.chosen(self.truth(is_better), item, old)

                is_first = _when(before, type(None))
                self.variables.assign(best, self.either(node, is_first, lambda: item, better))

        self._run(node, take)
        result = self.variables.read(best)
        is_empty = _when(result, type(None))
        if default is None:
            self.b.check(n.not_(is_empty))
        elif type(default) is not Scalars:
            raise Unsupported(f"has {values.described(default)} as the default of an extreme")
        found = values.merged(case for case in result.cases if case.parts)
        return found if default is None else values.chosen(is_empty, default, found)

    def _search(self, node: Comprehension, wanted: bool) -> Value:
        """Return `any` if the first true element is `wanted`, or else `all`."""
        b = self.b
        is_found, label = b.cell(Scalar.BOOL), b.label()
        b.write(is_found, n.FALSE)

        def take(element: ast.expr) -> None:
            with self.resumable():
                holds = self.condition(element)
            with b.when(holds if wanted else n.not_(holds)):
                b.write(is_found, n.TRUE)
                b.emit(s.Leave(label))

        with b.into([]) as code:
            self._run(node, take)
        b.emit(s.Block(label, code))
        return values.number(bool, b.read(is_found) if wanted else n.not_(b.read(is_found)))

    def _listed(self, node: Comprehension) -> ListValue:
        address, found = self.objects.box(Display(())), list[kinds.Kind]()

        def take(element: ast.expr) -> None:
            with self.resumable():
                item = self.value(element)
                item = self.variables.storable(item) if type(item) in (Display, values.Formula) else item
                self.append(address, self.objects.box(item))
                found.extend(_kinds_in_list(item))

        self._run(node, take)
        return ListValue(kinds.List(kinds.joined(found)), address)


def _as_loops(node: Comprehension) -> ast.stmt:
    """Return a comprehension's loops, with other names for its variables. Its first iterable is outside."""
    if any(each.is_async for each in node.generators):
        raise Unsupported("has an asynchronous comprehension")
    targets = [part for each in node.generators for part in ast.walk(each.target)]
    if any(isinstance(part, ast.Subscript | ast.Attribute) for part in targets):
        raise Unsupported("assigns to an item or an attribute inside a comprehension")
    names = {part.id for part in targets if type(part) is ast.Name}
    own: Any = resuming.replaced(node, {})
    for part in ast.walk(own):
        if type(part) is ast.Name and part.id in names:
            part.id = hidden_name(part.id, node)
    own.generators[0].iter = node.generators[0].iter
    body: ast.stmt = ast.copy_location(Element(own.elt), node)
    for each in reversed(own.generators):
        for test in reversed(each.ifs):
            body = ast.copy_location(ast.If(test, [body], []), node)
        body = ast.copy_location(ast.For(each.target, each.iter, [body], []), node)
    return body


def _numbers(value: Value) -> Scalars:
    if type(value) is not Scalars or not all(case.parts for case in value.cases):
        raise Unsupported(f"has a generator expression that gives {values.described(value)}")
    return value


def _when(value: Scalars, *types: type) -> Node:
    return n.any_(*(case.when for case in value.cases if case.type in types))


def _as_float(value: Scalars) -> Node:
    """Return the value of a number in the cases where it is one of Python's real numbers."""
    result = _ZERO
    for case in value.cases:
        if case.type in (bool, int, float):
            result = n.select(case.when, values.cast(case, Scalar.F64), result)
    return result


def _kinds_in_list(item: Value) -> Kinds:
    if type(item) is tuple:
        return (kinds.BoxedTuple(tuple(map(_kinds_in_list, item))),)
    if type(item) is not Scalars:
        return (item.kind,)
    found: Sequence[kinds.Kind] = [
        Number(case.type) if case.parts else kinds.TEXT if case.type is str else case.kind
        for case in item.cases
        if type(case.kind) is not kinds.Held
    ]
    return kinds.joined(found)
