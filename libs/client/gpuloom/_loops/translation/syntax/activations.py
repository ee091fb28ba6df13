"""The function that holds the loop, and each call that is being inlined."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CellType, CodeType, FunctionType

from gpuloom._loops import places
from gpuloom._loops.places import Place
from gpuloom._loops.resuming import Point, Step
from gpuloom._loops.translation.paths import Path
from gpuloom._loops.translation.values import Value


def hidden_name(name: str, comprehension: ast.expr) -> str:
    """Return the name under which a comprehension keeps one of its variables. No script can spell it."""
    return f"{name} {comprehension.lineno}:{comprehension.col_offset}"


@dataclass
class Loop:
    """A loop that is being translated, and the paths that leave its body."""

    break_label: int
    continue_label: int
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


@dataclass
class Activation:
    code: CodeType
    #: The place of the function, or None for the one that holds the loop.
    function: Place | None = None
    namespace: Place = places.GLOBALS
    #: The calls that lead here, which set its variables apart from those of other calls of the function.
    key: tuple[Hashable, ...] = ()
    #: The parameters whose values no variable can hold.
    fixed: Mapping[str, Value] = field(default_factory=dict)
    #: The names that the loop mentions, or None in a function that is inlined whole.
    names: frozenset[str] | None = None
    steps: list[Step] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    made_calls: list[tuple[ast.AST, int]] = field(default_factory=list)
    open_call: ast.AST | None = None
    #: The builder's count of reads when the current statement began.
    reads_before: int = 0
    return_label: int = 0
    returns: list[Path] = field(default_factory=list)

    @cached_property
    def local_names(self) -> tuple[str, ...]:
        code = self.code
        return tuple(dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars)))

    def key_of(self, name: str) -> Hashable:
        """Return the key of the variable that a name means here."""
        code = self.code
        if " " in name:  # a comprehension's own
            return *self.key, name
        if code.co_name == "<module>" or name not in self.local_names:
            return Place(self.namespace, places.global_, name)
        if self.function is None:
            return Place(None, places.local, name)
        if name not in code.co_freevars:
            return *self.key, name
        closure = Place(self.function, places.attribute, (FunctionType, "__closure__"))
        return Place(
            Place(closure, places.item, code.co_freevars.index(name)),
            places.attribute,
            (CellType, "cell_contents"),
        )

    @cached_property
    def _variables(self) -> dict[str, Hashable]:
        names = () if self.code.co_name == "<module>" else filter(str.isidentifier, self.local_names)
        return {name: self.key_of(name) for name in names if self.names is None or name in self.names}

    def point(self) -> Point:
        return Point(
            self.code,
            self.function,
            tuple(self.steps),
            self._variables,
            tuple(self.made_calls),
            self.open_call,
        )
