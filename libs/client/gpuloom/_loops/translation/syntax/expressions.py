"""Translates expressions other than calls."""

import ast
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from gpuloom._compat import c_api
from gpuloom._loops import kinds, places
from gpuloom._loops.kinds import PARTS, Kinds, Unsupported
from gpuloom._loops.operators import OPERATORS
from gpuloom._loops.places import Fixed, Place
from gpuloom._loops.translation import (
    array_functions,
    hash_tables,
    identities,
    indexing,
    library,
    texts,
    values,
)
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation.builder import Builder
from gpuloom._loops.translation.ndarrays import arrays
from gpuloom._loops.translation.numbers import integers, scalars
from gpuloom._loops.translation.paths import Path, met
from gpuloom._loops.translation.syntax.activations import Activation
from gpuloom._loops.translation.values import (
    Display,
    ListValue,
    Record,
    Scalars,
    Slice,
    TextValue,
    Value,
    is_array,
)
from gpuloom._loops.translation.variables import Observations, Variables
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.sequential import statements as s
from gpuloom_compiler.ir.types import Scalar

_MAX_UNPACKED = 32


@dataclass
class Facts:
    """What one translation of a loop learns for the next. It is translated until they stop changing."""

    observations: Observations
    #: For each loop, the kinds that its variables have at the end of an iteration, and whether they are
    #: saved.
    carried: dict[Hashable, dict[Hashable, tuple[Kinds, bool]]] = field(default_factory=dict)
    #: The kinds of number that the loop stores in lists.
    listed: Kinds = ()
    #: The keys of the variables whose texts or tuples are data, and not constants.
    data_keys: set[Hashable] = field(default_factory=set)
    #: The loops that stand for each comprehension.
    expansions: dict[ast.AST, ast.stmt] = field(default_factory=dict)
    has_changed: bool = False


def _length(container: Any, _: None) -> Any:
    return len(container) if issubclass(type(container), tuple) else places.MISSING


def _lacks(container: Any, key: str) -> bool:
    return type(container) is dict and key not in container


def is_dictionary(value: Value) -> bool:
    return (held := values.held(value)) is not None and held.type is dict


class Expressions:
    def __init__(self, roots: places.Roots, facts: Facts, activation: Activation) -> None:
        self.b, self.facts, self.activations = Builder(), facts, [activation]
        self.variables = Variables(self.b, roots, facts.observations, facts.data_keys)
        self.objects = self.variables.objects

    @property
    def activation(self) -> Activation:
        return self.activations[-1]

    def value(self, node: ast.expr) -> Value:
        if (translate := getattr(self, f"_{type(node).__name__.lower()}", None)) is None:
            raise Unsupported(f"has an expression that it cannot compile ({type(node).__name__})")
        return translate(node)

    def condition(self, node: ast.expr) -> Node:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return n.not_(self.condition(operand))
            case ast.BoolOp(op, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(op, others)
                arms = [
                    lambda: values.number(bool, self.condition(rest)),
                    lambda: values.constant(type(op) is ast.Or),
                ]
                return self.truth(
                    self.either(first, self.condition(first), *arms[:: -1 if type(op) is ast.Or else 1])
                )
        return self.truth(self.value(node))

    def truth(self, value: Value) -> Node:
        if type(value) is ListValue:
            return n.lt(0, indexing.length_of_list(self.b, value))
        if type(value) is TextValue:
            return n.lt(0, value.length)
        if type(value) is not Scalars:
            raise Unsupported(f"tests the truth of {values.described(value)}")
        return scalars.truth(value)

    def branches(self, condition: Node, then: Callable[[], bool], otherwise: Callable[[], bool]) -> bool:
        """Translate two branches. Each returns whether its end is reached, as this does for either."""
        if condition is n.TRUE or condition is n.FALSE:
            return then() if condition is n.TRUE else otherwise()
        start, blocks = self.variables.path, []
        ends: list[Path | None] = []
        for branch in (then, otherwise):
            self.variables.path = start.copy()
            with self.b.into([]) as code:
                ends.append(self.variables.path if branch() else None)
            blocks.append(code)
        self.b.emit(s.If(condition, blocks[0], blocks[1]))
        self.variables.path = (path := met(ends)) or start
        return path is not None

    def either(
        self, node: ast.AST, condition: Node, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """Return one of two values, of which only that one is evaluated."""
        if condition is n.TRUE or condition is n.FALSE:
            return then() if condition is n.TRUE else otherwise()
        result = self.variables.variable((*self.activation.key, node, "either"), is_saved=False)

        def assign(arm: Callable[[], Value]) -> bool:
            self.variables.assign(result, self.variables.storable(arm()))
            return True

        self.branches(condition, lambda: assign(then), lambda: assign(otherwise))
        value = self.variables.read(result)
        self.variables.drop(result)
        return value

    def _constant(self, node: ast.Constant) -> Value:
        return values.constant(node.value)

    def _name(self, node: ast.Name) -> Value:
        if node.id in self.activation.fixed:
            return self.activation.fixed[node.id]
        return self.read(self.activation.key_of(node.id))

    def read(self, key: Hashable) -> Value:
        variable = self.variables.variable(key)
        value = self.variables.read(variable)
        is_shared = variable.place is not None and variable.place.fetch is not places.local
        self.b.reads += is_shared and (type(value) is not Scalars or values.is_number(value))
        return value

    def _tuple(self, node: ast.Tuple) -> Value:
        return tuple(map(self.value, node.elts))

    def _list(self, node: ast.List) -> Value:
        return Display(tuple(map(self.value, node.elts)))

    def _slice(self, node: ast.Slice) -> Value:
        lower, upper, step = (
            self.value(e) if e else values.constant(None) for e in (node.lower, node.upper, node.step)
        )
        return Slice((lower, upper, step))

    def _binop(self, node: ast.BinOp) -> Value:
        return library.operate(
            self.objects, OPERATORS[type(node.op)], (self.value(node.left), self.value(node.right))
        )

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        if type(node.op) is ast.Not:
            return values.number(bool, self.condition(node))
        if (
            type(node.op) is ast.USub
            and type(node.operand) is ast.Constant
            and type(node.operand.value) in (int, float)
        ):
            return values.constant(-node.operand.value)  # type: ignore[operator]
        return library.operate(self.objects, OPERATORS[type(node.op)], (self.value(node.operand),))

    def _ifexp(self, node: ast.IfExp) -> Value:
        return self.either(
            node, self.condition(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse)
        )

    def _boolop(self, node: ast.BoolOp) -> Value:
        first, others = self.value(node.values[0]), node.values[1:]
        arms = [
            lambda: self.value(others[0] if len(others) == 1 else ast.BoolOp(node.op, others)),
            lambda: first,
        ]
        return self.either(node.values[0], self.truth(first), *arms[:: -1 if type(node.op) is ast.Or else 1])

    def _compare(self, node: ast.Compare, left: Value = None, at: int = 0) -> Value:
        left, right = self.value(node.left) if left is None else left, self.value(node.comparators[at])
        result = self._comparison(type(node.ops[at]), left, right)
        if at + 1 == len(node.ops):
            return result
        return self.either(
            node.comparators[at],
            self.truth(result),
            lambda: self._compare(node, right, at + 1),
            lambda: result,
        )

    def _comparison(self, op: type, left: Value, right: Value) -> Value:
        if op in (ast.In, ast.NotIn) and texts.is_text(left) and texts.is_text(right):
            holds = texts.contains(self.objects, *map(self.variables.text_of, (right, left)))
            return values.number(bool, holds if op is ast.In else n.not_(holds))
        if op in (ast.In, ast.NotIn) and (
            entry := hash_tables.entry_of(self.variables, right, left, dict, set, frozenset)
        ):
            return values.number(bool, entry.exists() if op is ast.In else n.not_(entry.exists()))
        if op in OPERATORS:
            if TextValue in (type(left), type(right)) and texts.is_text(left) and texts.is_text(right):
                left, right = map(self.variables.text_of, (left, right))
            return library.operate(self.objects, OPERATORS[op], (left, right))
        if op in (ast.Is, ast.IsNot) and values.is_none(right):
            holds = n.any_(*(case.when for case in getattr(left, "cases", ()) if case.kind == kinds.NONE))
        elif op in (ast.In, ast.NotIn) and type(left) in (Scalars, TextValue):
            items = self.items_of(right)
            if not all(map(_is_plain_constant, items)):  # `in` tests identity first, which a NaN would show
                raise Unsupported("looks for a value among others that are not constants")
            holds = n.any_(*(self.truth(library.operate(self.objects, "eq", (left, item))) for item in items))
        else:
            raise Unsupported("tests identity or membership")
        return values.number(bool, holds if op in (ast.Is, ast.In) else n.not_(holds))

    def items_of(self, value: Value, count: int | None = None) -> tuple[Value, ...]:
        """Return the items of a value whose length is known, or must be `count`."""
        b, items = self.b, value.items if type(value) is Display else value
        if (held := values.held(value)) is not None and _is_plain_tuple(held.type):
            count = len(places.fetch(held.place, self.variables.roots))
            if count <= _MAX_UNPACKED:
                b.check(
                    n.eq(integers.index_of(b, self.read(Place(held.place, _length, None))).parts[0], count)
                )
                items = tuple(self.read(Place(held.place, places.item, at)) for at in range(count))
                items = identities.with_token(b, items, self.variables.address_of(held.place))
        elif count is not None and (is_array(value) or type(value) is ListValue):
            value = self.variables.storable(value)
            b.check(n.eq(self.length_of(value), count))
            items = tuple(self.subscript(value, values.constant(at)) for at in range(count))
        if type(items) is not tuple or (count is not None and len(items) != count):
            raise Unsupported(f"reads the items of {values.described(value)}")
        return items

    def length_of(self, value: Value) -> Node:
        if is_array(value):
            return value.shape[0]  # type: ignore[no-any-return]
        if texts.is_text(value):
            return self.variables.text_of(value).length
        if type(value) is Record:
            return self.length_of(self.attribute(value, "values"))
        if (address := self.address_of_bytes(value)) is not None:
            return self.b.load(address, c_api.SEQUENCE_LENGTH)
        return (
            indexing.length_of_list(self.b, value)
            if type(value) is ListValue
            else n.i64(len(self.items_of(value)))
        )

    def address_of_bytes(self, value: Value) -> Node | None:
        held = values.held(value)
        return self.variables.address_of(held.place) if held is not None and held.type is bytes else None

    def byte_at(self, address: Node, at: Node) -> Scalars:
        byte = self.b.load(n.add(address, at), c_api.BYTES_ITEMS, Scalar.U8)
        return values.integer(build.cast(byte, Scalar.I64), 0, 255)

    def _subscript(self, node: ast.Subscript) -> Value:
        return self.subscript(self.value(node.value), self.key(node.slice))

    def key(self, node: ast.expr) -> Value:
        key = self.value(node)
        return self.items_of(key) if (held := values.held(key)) is not None and held.type is tuple else key

    def subscript(self, container: Value, key: Value) -> Value:
        b = self.b
        if is_array(container):
            return indexing.get_from_array(self.objects, container, key)
        if type(container) is ListValue:
            if type(key) is Slice:
                return ListValue(container.kind, self.objects.invoke(operator.getitem, (container, key), {}))
            return indexing.list_item(
                b, container, indexing.list_position(b, container, key), self.facts.listed
            )
        if texts.is_text(container):
            return texts.subscript(self.objects, self.variables.text_of(container), key)
        if type(container) is Record:
            return (container.item_at or (lambda own: _field(container.items, values.static(own))))(key)
        if (address := self.address_of_bytes(container)) is not None:
            offset = indexing.position(b, integers.index_of(b, key), self.length_of(container))
            return self.byte_at(address, offset)
        if entry := hash_tables.entry_of(self.variables, container, key, dict):
            return entry.value_at(entry.address(), self.facts.listed)
        if is_dictionary(container) and (
            type(key) is TextValue or (type(key) is Scalars and len(key.cases) > 1)
        ):
            return self.looked_up(container, key)
        if (place := self.item_place(container, key)) is not None:
            return self.read(place)
        items = self.items_of(container)
        if type(key) is Slice and type(container) is not Display:
            return (*items[slice(*values.static(key.bounds))],)  # a new tuple, with no token
        index = integers.index_of(b, key)
        if (at := n.known(index.parts[0])) is not None and -len(items) <= at < len(items):
            return items[at]
        return indexing.picked(b, indexing.position(b, index, n.i64(len(items))), items)

    def looked_up(self, dictionary: Value, key: Value, default: Value = None) -> Value:
        """Return a dictionary's scalar for a key that is one of several texts, or else any default."""
        if type(key) is TextValue:
            key = self._among_keys(dictionary, key)
        if type(key) is not Scalars or not any(case.type is str for case in key.cases):
            raise Unsupported("looks up a key other than integers or a fixed text in a dictionary")
        parent, cases = dictionary.cases[0].kind.place, []
        for case in key.cases:
            found = None
            if case.type is str and case.kind.value in places.fetch(parent, self.variables.roots):
                found = self.read(Place(parent, places.item, case.kind.value))
            elif case.type is str and default is not None:
                self.b.check(self.truth(self.read(Place(parent, _lacks, case.kind.value))), case.when)
                found = default
            if found is None:
                self.b.check(n.FALSE, case.when)
            elif type(found) is not Scalars:
                raise Unsupported("looks up something other than a number or a text in a dictionary")
            else:
                cases += [own._replace(when=n.all_(own.when, case.when)) for own in found.cases]
        return values.merged(cases)

    def _among_keys(self, dictionary: Value, text: TextValue) -> Scalars:
        """Return which of a small dictionary's present keys a text is. The interpreter takes any other."""
        b, present = self.b, places.fetch(dictionary.cases[0].kind.place, self.variables.roots)
        if len(present) > _MAX_UNPACKED or {*map(type, present)} != {str}:
            raise Unsupported(
                f"looks up a text in a dictionary whose keys are not at most {_MAX_UNPACKED} texts"
            )
        cases = []
        for key in present:
            is_equal = texts.compare(b, "eq", text, texts.text_of(b, values.constant(key)))
            cases.append(values.Case(Fixed(key), (), self.truth(is_equal)))
        b.check(n.any_(*(case.when for case in cases)))
        return values.merged(cases)

    def item_place(self, container: Value, key: Value) -> Place | None:
        """Return the place of an item of a dictionary, or None for any other container."""
        if (held := values.held(container)) is None or held.type is not dict:
            return None
        if type(name := values.static(key)) is not str:
            raise Unsupported("looks up a key other than integers or a fixed text in a dictionary")
        return Place(held.place, places.item, name)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.value(node.value), node.attr)

    def attribute_place(self, owner: Value, name: str, is_stored: bool = False) -> Place:
        kind = owner.cases[0].kind if type(owner) is Scalars and len(owner.cases) == 1 else None
        if type(kind) is Fixed and type(kind.value) is ModuleType:
            return Place(Place(None, places.fixed, kind), places.attribute, (type(kind.value), name))
        if type(kind) is not kinds.Held or not places.is_plain_attribute(kind.type, name, is_stored):
            raise Unsupported(f"uses the attribute {name} of {values.described(owner)}")
        return Place(kind.place, places.attribute, (kind.type, name))

    def attribute(self, owner: Value, name: str) -> Value:
        if is_array(owner):
            return self._array_attribute(owner, name)
        if type(owner) is Record:
            return _field(owner.attributes, name)
        if values.is_number(owner) and name in ("real", "imag"):
            return library.attribute_of_number(owner, name)
        if (
            type(owner) is Scalars
            and owner.cases[0].type is np.ufunc
            and hasattr(ufunc := values.static(owner), name)
        ):
            return values.constant(getattr(ufunc, name))
        return self.read(self.attribute_place(owner, name))

    def _array_attribute(self, array: Value, name: str) -> Value:
        match name:
            case "shape":
                return tuple(map(values.integer, array.shape))
            case "size":
                return values.integer(n.product(array.shape), 0, 1 << 60)
            case "ndim" | "dtype":
                return values.constant(len(array.shape) if name == "ndim" else np.dtype(array.type))
            case "T":
                return array_functions.transpose(self.b, array)
            case "real" | "imag" if len(PARTS[array.type]) == 2:
                return indexing.complex_part(arrays.stored(self.b, array), name == "imag")
            case "real":
                return array
        raise Unsupported(f"uses an array's attribute {name}")


def _field(fields: Any, name: Any) -> Value:
    if type(name) is not str or name not in fields:
        raise Unsupported(f"reads {name!r} of a row or a window")
    return fields[name]()


def _is_plain_tuple(class_: type) -> bool:
    overridden = ("__getitem__", "__iter__", "__len__")
    return issubclass(class_, tuple) and all(
        places.class_member(class_, e) is vars(tuple)[e] for e in overridden
    )


def _is_plain_constant(value: Value) -> bool:
    item = values.static(value)
    return type(item) in (int, str, bool) or item is None or (type(item) is float and item == item)
