"""Reads and assigns a loop's variables, in their cells and in their words of the state."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import nullcontext

from gpuloom._compat import c_api
from gpuloom._loops import kinds, places
from gpuloom._loops.kinds import INITIAL, PARTS, UNBOUND, Kind, Kinds, Number, Unsupported
from gpuloom._loops.places import Place
from gpuloom._loops.translation import identities, texts, values
from gpuloom._loops.translation import nodes as n
from gpuloom._loops.translation.builder import INPUTS, MISMATCH, STATE, Builder, Code
from gpuloom._loops.translation.ndarrays import arrays
from gpuloom._loops.translation.objects import Objects, unbox
from gpuloom._loops.translation.paths import AS_ENTERED, InCells, Path, Variable, kinds_of
from gpuloom._loops.translation.values import (
    Case,
    Display,
    Formula,
    ListValue,
    Scalars,
    TextValue,
    Value,
    View,
)
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.types import Scalar

#: The kinds that each place has been seen to hold.
Observations = dict[Place, Kinds]
_TEXT_FIELDS = ("start", "length")


class Variables:
    def __init__(
        self, b: Builder, roots: places.Roots, observations: Observations, data_keys: set[Hashable]
    ) -> None:
        """`data_keys` has the variables whose texts or tuples are data, and grows as more are found."""
        self.data_keys = data_keys
        self.b, self.roots, self.observations = b, roots, observations
        self.objects = Objects(b, self.address_of, roots)
        self.path = Path()
        #: What unpacks the inputs, before the loop starts.
        self.prologue: Code = []
        self.places: dict[Place, int] = {}
        self.tags: dict[Hashable, int] = {}
        self.all: dict[Hashable, Variable] = {}
        #: The variables that have been read from their cells, in order.
        self.read_from_cells: list[Variable] = []
        self._saves: list[tuple[Code, list[tuple[Variable, Kinds]]]] = []
        self._entered: dict[Variable, Kinds] = {}

    def variable(self, key: Hashable, is_saved: bool = True) -> Variable:
        if key not in self.all:
            place = key if isinstance(key, Place) else None
            self.all[key] = Variable(
                key, place, self.b.cell(Scalar.I64), self.b.words() if is_saved else None
            )
        return self.all[key]

    def position_of(self, place: Place) -> int:
        """Return where the caller puts the object of a place among the inputs."""
        if place not in self.places:
            if place.parent is not None:
                self.position_of(place.parent)
            self.places[place] = len(self.places) + 1
        return self.places[place]

    def address_of(self, place: Place) -> Node:
        return self.b.load(INPUTS, c_api.TUPLE_ITEMS + 8 * self.position_of(place))

    def at(self, place: Place) -> Value:
        return self.read(self.variable(place))

    def _tag(self, kind: Kind) -> int:
        return self.tags.setdefault(kinds.key_of(kind), len(self.tags) + 1)

    def _cell(self, variable: Variable, key: Hashable, type_: Scalar = Scalar.I64) -> int:
        if key not in variable.cells:
            variable.cells[key] = self.b.cell(type_)
        return variable.cells[key]

    def _number_cells(self, variable: Variable, type_: type) -> list[int]:
        return [self._cell(variable, (part, at), part) for at, part in enumerate(PARTS[type_])]

    def _item(self, variable: Variable, at: int) -> Variable:
        return variable.items.setdefault(at, self.variable((variable.key, at), variable.tag_word is not None))

    def _entry_kinds(self, variable: Variable) -> Kinds:
        """Return what a variable may hold when the loop starts, which makes it an input."""
        place = variable.place
        if place is None:
            return self._entered.get(variable, (UNBOUND,))
        if variable not in self._entered:
            earlier = self.observations.get(place, ()) + (kinds.TEXT,) * (place in self.data_keys)
            expected = observed(place, self.roots, earlier)
            self.observations[place] = expected
            if place in self.data_keys and expected == (kinds.Held(place, tuple),):
                expected = (kinds.kind_of(places.fetch(place, self.roots), None, depth=1),)
            with self.b.into([], lambda: MISMATCH) as code:
                self._enter(variable, unbox(self.b, self.address_of(place), expected))
            self.prologue += code
            if type(expected[0]) is not kinds.BoxedTuple:
                self._entered[variable] = expected
        return self._entered[variable]

    def _enter(self, variable: Variable, value: Value) -> None:
        """Give a variable the value of an input, which keeps all its objects alive."""
        value = identities.identified(self.b, value)
        if type(value) is TextValue:
            self.data_keys.add(variable.key)
        if type(value) is tuple:
            for at, item in enumerate(value):
                self._enter(self._item(variable, at), item)
            self._write_token(variable, value)
            value = InCells((kinds.Tuple(len(value)),))
        self._write_cells(variable, value)
        self._entered[variable] = kinds_of(value)

    def text_of(self, value: Value) -> TextValue:
        """Return a value as a text. The inputs that hold it become data, so that a version fits any text."""
        if type(value) is Scalars and len(value.cases) == 1:
            for variable, entered in self._entered.items():
                is_item = variable.place is not None and variable.place.fetch is places.item
                if entered == (value.cases[0].kind,) and not is_item:
                    self.data_keys.add(variable.key)
        return texts.text_of(self.b, value)

    def _token_word(self, variable: Variable) -> int:
        variable.token_word = variable.token_word or self.b.words()
        return variable.token_word

    def read(self, variable: Variable) -> Value:
        value = self.path.values.get(variable, AS_ENTERED)
        if type(value) is not InCells:
            return value
        self.read_from_cells.append(variable)
        every = value.kinds
        if INITIAL in every:
            every = kinds.joined([*(each for each in every if each != INITIAL), *self._entry_kinds(variable)])
        tag = self.b.read(variable.tag_cell) if len(every) > 1 else n.ZERO
        compound: list[Kind] = [kind for kind in every if isinstance(kind, kinds.COMPOUND)]
        usable = compound[-1:] or [kind for kind in every if kind != UNBOUND]
        if not usable:
            raise Unsupported("reads a variable that has no value")
        tests = [n.eq(tag, self._tag(kind)) if len(every) > 1 else n.TRUE for kind in usable]
        if len(usable) < len(every):
            self.b.check(n.any_(*tests))
        if compound:
            value = self._read_compound(variable, compound[-1])
            if identities.needs_token(value):
                value = identities.with_token(
                    self.b, value, self.b.load(STATE, 8 * self._token_word(variable))
                )
        else:
            value = self._read_scalars(variable, usable, tests)
        if type(value) is not tuple:
            self.path.values[variable] = value
        return value

    def _read_scalars(self, variable: Variable, usable: list[Kind], tests: list[Node]) -> Scalars:
        read: dict[int, Node] = {}
        cases = []
        for kind, test in zip(usable, tests, strict=True):
            cells = self._number_cells(variable, kind.type) if type(kind) is Number else []
            read |= {cell: self.b.read(cell) for cell in cells if cell not in read}
            parts = tuple(read[cell] for cell in cells)
            if type(kind) is Number and kind.type is int and kind.low == kind.high:
                parts = (n.i64(kind.low),)
            cases.append(Case(kind, parts, test))
        value = values.merged(cases)
        converted = {case.parts[0].type: case.parts[0] for case in cases if case.parts}
        if len(converted) > 1:
            value.converted = {t: node for t, node in converted.items() if t in (Scalar.F32, Scalar.F64)}  # type: ignore[misc]
            variable.conversions.update(value.converted)
        return value

    def _read_compound(self, variable: Variable, kind: Kind) -> Value:
        b = self.b
        if isinstance(kind, kinds.Tuple):
            return tuple(self.read(self._item(variable, at)) for at in range(kind.length))
        owner = b.read(self._cell(variable, "owner"))
        if isinstance(kind, kinds.List):
            return ListValue(kind, owner)
        if isinstance(kind, kinds.Text):
            start, length = (b.read(self._cell(variable, key)) for key in _TEXT_FIELDS)
            return TextValue(owner, start, length)
        assert isinstance(kind, kinds.Array)
        shape, strides = [], []
        for axis, step in enumerate(kind.steps):
            shape.append(b.read(self._cell(variable, ("extent", axis))) if step else n.ONE)
            is_unit = axis == kind.unit_axis or not step
            strides.append(
                n.i64(np.dtype(kind.type).itemsize) if is_unit else b.read(self._cell(variable, axis))
            )
        data, is_owner = (
            b.read(self._cell(variable, "data")),
            b.read(self._cell(variable, "is_owner", Scalar.BOOL)),
        )
        return View(
            kind.type, tuple(shape), data, tuple(strides), kind.steps, owner, is_owner, kind.is_writeable
        )

    def storable(self, value: Value) -> Value:
        """Return a value in a form that a variable can hold. No assignment frees the items of a tuple."""
        b = self.b
        if type(value) is tuple:
            items = tuple(map(self.storable, value))
            for owner in filter(None, map(_owner_of, items)):
                b.temporary(b.retained(owner))
            for item in items:
                if (exists := identities.is_address(b, item)) is not n.FALSE:
                    b.temporary(b.retained(n.select(exists, b.tokens[id(item)][1], 0)))
            return identities.identified(b, identities.with_token(b, items, identities.token_of(b, value)))
        if type(value) is Formula:
            return arrays.stored(self.b, value)
        if type(value) is Display:
            items = tuple(map(self.storable, value.items))
            found = (kind for each in items if type(each) is not tuple for kind in kinds_of(each))
            return ListValue(kinds.List(kinds.joined(found)), self.objects.box(Display(items)))
        if type(value) not in (Scalars, View, ListValue, TextValue):
            raise Unsupported("keeps a slice, a method or a row in a variable")
        return identities.identified(b, value)

    def assign(self, variable: Variable, value: Value) -> None:
        """Give a variable a value that is `storable`."""
        b = self.b
        if variable.place is not None:
            self.position_of(variable.place)
            variable.is_assigned = True
        if type(value) is TextValue or (type(value) is tuple and variable.place is not None):
            self.data_keys.add(variable.key)
        elif (
            variable.key in self.data_keys and texts.is_text(value) and {c.type for c in value.cases} == {str}
        ):
            value = self.storable(texts.text_of(b, value))
        if (exists := identities.is_address(b, value)) is not n.FALSE:
            variable.owner_word = variable.owner_word or b.owner_word()
            with b.when(exists):
                b.replace_owned(variable.owner_word, b.retained(b.tokens[id(value)][1]))
        if (owner := _owner_of(value)) is not None:
            variable.owner_word = variable.owner_word or b.owner_word()
            is_other = (
                n.ne(b.load(STATE, 8 * variable.owner_word), owner) if type(value) is TextValue else None
            )
            with nullcontext() if is_other is None else b.when(is_other):  # characters share their owner
                b.replace_owned(variable.owner_word, b.retained(owner))
        if type(value) is tuple:
            for at, item in enumerate(value):
                self.assign(self._item(variable, at), item)
            self._write_token(variable, value)
            value = InCells((kinds.Tuple(len(value)),))
        self._write_cells(variable, value)
        self._set(variable, value)
        if (
            owner is not None or exists is not n.FALSE
        ) and variable.tag_word is not None:  # its earlier memory may be gone
            self.save([variable])
            del self.path.unsaved[variable]

    def _set(self, variable: Variable, value: Value) -> None:
        self.path.values[variable] = value
        if variable.tag_word is not None:
            self.path.unsaved[variable] = object()

    def unbind(self, variable: Variable) -> None:
        self.b.write(variable.tag_cell, n.ZERO)
        self._set(variable, InCells((UNBOUND,)))

    def drop(self, variable: Variable) -> None:
        """Forget a variable that is never read before it is assigned again."""
        self.path.values.pop(variable, None)
        self.path.unsaved.pop(variable, None)

    def _write_token(self, variable: Variable, value: Value) -> None:
        if identities.needs_token(value):
            self.b.save(self._token_word(variable), self.b.tokens[id(value)][1])

    def _write_cells(self, variable: Variable, value: Value) -> None:
        b = self.b
        self._write_token(variable, value)
        if type(value) is not Scalars:
            b.write(variable.tag_cell, n.i64(self._tag(kinds_of(value)[0])))
        if type(value) is ListValue:
            b.write(self._cell(variable, "owner"), value.address)
        elif type(value) is TextValue:
            for name in ("owner", *_TEXT_FIELDS):
                b.write(self._cell(variable, name), getattr(value, name))
        elif type(value) is View:
            b.write(self._cell(variable, "is_owner", Scalar.BOOL), value.is_owner)
            for key, node in zip(
                _array_fields(len(value.shape)), (value.data, *value.shape, *value.strides), strict=True
            ):
                b.write(self._cell(variable, key), node)
            b.write(self._cell(variable, "owner"), value.owner)
        elif type(value) is Scalars:
            tag, cells = n.ZERO, dict[int, Node]()
            for case in value.cases:
                tag = n.select(case.when if tag is not n.ZERO else n.TRUE, self._tag(case.kind), tag)
                own = self._number_cells(variable, case.type) if case.parts else []
                cells |= {
                    c: n.select(case.when, p, cells.get(c, p)) for c, p in zip(own, case.parts, strict=True)
                }
            for cell, node in {variable.tag_cell: tag, **cells}.items():
                b.write(cell, node)
            variable.assignments.append((b.placeholder(), value))

    def save(self, variables: Iterable[Variable], path: Path | None = None, code: Code | None = None) -> None:
        """Bring these variables' words up to date: here, or in a block at the start of a path."""
        saved = [(variable, (path or self.path).kinds_of(variable)) for variable in variables]
        if saved:
            self._saves.append((self.b.placeholder() if code is None else code, saved))

    def save_all(self) -> None:
        self.save(self.path.unsaved)
        self.path.unsaved.clear()

    def resolved(self, variable: Variable, every: Kinds) -> Kinds:
        """Return the kinds with those that the variable was entered with, if it is an input so far."""
        if INITIAL not in every or variable not in self._entered:
            return every
        return kinds.joined([*(each for each in every if each != INITIAL), *self._entered[variable]])

    def _save_kind(self, variable: Variable, kind: Kind) -> None:
        b = self.b
        if type(kind) is Number:
            cells, key = self._number_cells(variable, kind.type), PARTS[kind.type]
        elif isinstance(kind, kinds.Array):
            fields = [self._cell(variable, own) for own in _array_fields(len(kind.steps))]
            cells, key = [*fields, self._cell(variable, "is_owner", Scalar.BOOL)], len(kind.steps)  # type: ignore[assignment]
        elif isinstance(kind, kinds.Text):
            cells, key = [self._cell(variable, own) for own in _TEXT_FIELDS], str  # type: ignore[assignment]
        else:
            return
        if key not in variable.words:
            variable.words[key] = b.words(len(cells))
        b.save(variable.words[key], *map(b.read, cells))

    def finish(self) -> None:
        """Write what had to wait until all inputs and reads were known: the saves, and the conversions."""
        for code, saved in self._saves:
            with self.b.into(code):
                for variable, every in saved:
                    self.b.save(variable.tag_word or 0, self.b.read(variable.tag_cell))
                    for kind in self.resolved(variable, every):
                        self._save_kind(variable, kind)
        for variable in self.all.values():
            for code, value in variable.assignments if variable.conversions else ():
                numbers = [case for case in value.cases if case.parts]
                with self.b.into(code):
                    for target in sorted(variable.conversions) if numbers else ():
                        node = values.cast(numbers[0], target)
                        for case in numbers[1:]:
                            node = n.select(case.when, values.cast(case, target), node)
                        self.b.write(self._cell(variable, (target, 0), target), node)


def _owner_of(value: Value) -> Node | None:
    if type(value) is ListValue:
        return value.address
    return value.owner if type(value) in (View, TextValue) else None


def _array_fields(rank: int) -> Iterator[Hashable]:
    yield "data"
    yield from (("extent", axis) for axis in range(rank))
    yield from range(rank)


def observed(place: Place, roots: places.Roots, earlier: Kinds) -> Kinds:
    """Return the kinds to compile a place for: what it holds now, and the scalars that it held earlier."""
    now = kinds.kind_of(places.fetch(place, roots), place)
    if kinds.TEXT in earlier and type(now) is places.Fixed and type(now.value) is str:
        return (kinds.TEXT,)
    is_scalar = type(now) is Number or now in (kinds.NONE, UNBOUND)
    kept = [
        each
        for each in earlier
        if (
            type(each) is Number or each in (kinds.NONE, UNBOUND)
            if is_scalar
            else type(each) is type(now) is kinds.List
        )
    ]
    return kinds.joined([*kept, now])
