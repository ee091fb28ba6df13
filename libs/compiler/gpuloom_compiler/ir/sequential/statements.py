"""The statements of a routine. Their expressions are the IR's own scalar nodes.

A `param` node names a value that one statement defines, and that the later statements of its block can use.
What changes is kept in cells, which start at zero. Addresses are plain i64, and the front end checks every
access before it makes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.types import Scalar

#: Every routine takes three i64, and returns one.
ARGUMENTS = tuple(build.param(at, Scalar.I64) for at in range(3))


class Read(NamedTuple):
    target: Node
    cell: int


class Write(NamedTuple):
    cell: int
    value: Node


class Load(NamedTuple):
    target: Node
    address: Node
    #: In bytes.
    offset: Node


class Store(NamedTuple):
    address: Node
    offset: Node
    value: Node


class Call(NamedTuple):
    """Calls the C function at an address. The target is None if it returns nothing of use."""

    target: Node | None
    function: Node
    arguments: Sequence[Node]


class If(NamedTuple):
    condition: Node
    then: Sequence[Statement]
    otherwise: Sequence[Statement] = ()
    is_rare: bool = False


class Block(NamedTuple):
    label: int
    body: Sequence[Statement]


class Leave(NamedTuple):
    """Goes on after the enclosing block that has this label."""

    label: int


class Repeat(NamedTuple):
    """Runs its body again and again, until a statement leaves it."""

    body: Sequence[Statement]


class Return(NamedTuple):
    value: Node


class Access(NamedTuple):
    """An element for each index of a map: `element` names what a source holds, or is what a target gets."""

    element: Node
    address: Node
    #: In bytes, for each axis.
    strides: tuple[Node, ...]


class Map(NamedTuple):
    """For each index in row-major order, reads the sources and then writes the targets.

    Iterations that differ only along the last axis must not depend on each other, so that they can run as a
    vector. If `is_parallel`, none do.
    """

    extents: tuple[Node, ...]
    sources: tuple[Access, ...]
    targets: tuple[Access, ...]
    is_parallel: bool = True


Statement = Read | Write | Load | Store | Call | If | Block | Leave | Repeat | Return | Map


class Routine(NamedTuple):
    cells: Sequence[Scalar]
    #: A routine that runs off its end returns zero.
    body: Sequence[Statement]


def type_of(node: Node) -> Scalar:
    assert isinstance(node.type, Scalar)
    return node.type


def expressions_of(statement: Statement) -> Sequence[Node]:
    """Return what a statement evaluates once, which leaves out its bodies and a map's elements."""
    match statement:
        case Write(_, value) | Return(value) | If(value):
            return (value,)
        case Load(_, address, offset):
            return address, offset
        case Store():
            return statement
        case Call(_, function, arguments):
            return function, *arguments
        case Map(extents, sources, targets):
            return *extents, *(
                node for each in (*sources, *targets) for node in (each.address, *each.strides)
            )
    return ()


def bodies_of(statement: Statement) -> Sequence[Sequence[Statement]]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Block | Repeat) else ()


def within(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from within(inner)
