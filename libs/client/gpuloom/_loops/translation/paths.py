"""What is known of a loop's variables along one path through its code, and where paths meet."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuloom._loops import kinds
from gpuloom._loops.kinds import INITIAL, Kinds
from gpuloom._loops.places import Place
from gpuloom._loops.translation.builder import Code
from gpuloom._loops.translation.values import Scalars, Value
from gpuloom_compiler.ir.types import Scalar


@dataclass(eq=False)
class Variable:
    """Its tag says which kind it has, and is zero in the state until it is assigned."""

    #: What names it from one translation of the loop to the next.
    key: Hashable
    place: Place | None
    tag_cell: int
    #: Its first word in the state, which holds the tag. None if the interpreter never needs it.
    tag_word: int | None
    owner_word: int | None = None
    #: The word that holds its value's token, as `identities` describes.
    token_word: int | None = None
    is_assigned: bool = False
    cells: dict[Hashable, int] = field(default_factory=dict)
    #: The first word of its value in the state, for the parts of each number and the rank of each array.
    words: dict[Hashable, int] = field(default_factory=dict)
    items: dict[int, Variable] = field(default_factory=dict)
    #: The real types as which it is read whatever its case, and its assignments, which must supply those.
    conversions: set[Scalar] = field(default_factory=set)
    assignments: list[tuple[Code, Scalars]] = field(default_factory=list)


class InCells(NamedTuple):
    """Stands for a value that must be read from a variable's cells."""

    kinds: Kinds


AS_ENTERED = InCells((INITIAL,))


@dataclass
class Path:
    """What is known at a point of the routine."""

    values: dict[Variable, Value] = field(default_factory=dict)
    #: The variables whose words in the state are out of date, each with a token of its latest assignment.
    unsaved: dict[Variable, object] = field(default_factory=dict)

    def copy(self) -> Path:
        return Path(dict(self.values), dict(self.unsaved))

    def kinds_of(self, variable: Variable) -> Kinds:
        return kinds_of(self.values.get(variable, AS_ENTERED))


def kinds_of(value: Value) -> Kinds:
    if type(value) is Scalars:
        return tuple(case.kind for case in value.cases)
    return value.kinds if type(value) is InCells else (value.kind,)


def met(paths: Iterable[Path | None]) -> Path | None:
    """Return what is known where paths meet, or None if none gets there."""
    arriving = [path for path in paths if path is not None]
    if not arriving:
        return None
    path = Path(unsaved={variable: object() for each in arriving for variable in each.unsaved})
    for variable in {variable: None for each in arriving for variable in each.values}:
        every = (kind for each in arriving for kind in each.kinds_of(variable))
        path.values[variable] = InCells(kinds.joined(every))
    return path
