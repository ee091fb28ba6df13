"""Prints routines as text."""

from collections.abc import Iterator, Sequence

from gpuloom_compiler.ir.nodes import Node, walk
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.printer import expression
from gpuloom_compiler.ir.sequential import statements as s


def show(routine: s.Routine) -> str:
    cells = ", ".join(f"c{at}: {type_}" for at, type_ in enumerate(routine.cells))
    return "\n".join([f"routine |v0, v1, v2| {cells}".rstrip(), *_block(routine.body)])


def _text(root: Node) -> str:
    text: dict[Node, str] = {}
    for node in walk([root]):
        is_name = node.op is Op.PARAM
        text[node] = f"v{node.attr}" if is_name else expression(node, [text[arg] for arg in node.args])
    return text[root]


def _listed(nodes: Sequence[Node]) -> str:
    return ", ".join(map(_text, nodes))


def _block(body: Sequence[s.Statement]) -> Iterator[str]:
    return (f"  {line}" for statement in body for line in _lines(statement))


def _lines(statement: s.Statement) -> list[str]:
    match statement:
        case s.Read(target, cell):
            return [f"let {_text(target)} = c{cell}"]
        case s.Write(cell, value):
            return [f"c{cell} = {_text(value)}"]
        case s.Load(target, address, offset):
            return [f"let {_text(target)} = {target.type}[{_text(address)} + {_text(offset)}]"]
        case s.Store(address, offset, value):
            return [f"{value.type}[{_text(address)} + {_text(offset)}] = {_text(value)}"]
        case s.Call(target, function, arguments):
            call = f"call {_text(function)}({_listed(arguments)})"
            return [call if target is None else f"let {_text(target)} = {call}"]
        case s.If(condition, then, otherwise):
            return [f"if {_text(condition)}", *_block(then), *["else"] * bool(otherwise), *_block(otherwise)]
        case s.Block(label, body):
            return [f"block {label}", *_block(body)]
        case s.Leave(label):
            return [f"leave {label}"]
        case s.Repeat(body):
            return ["repeat", *_block(body)]
        case s.Return(value):
            return [f"return {_text(value)}"]
    return [
        f"map {_listed(statement.extents)}",
        *(f"  let {_text(each.element)} = {_place(each)}" for each in statement.sources),
        *(f"  {_place(each)} = {_text(each.element)}" for each in statement.targets),
    ]


def _place(access: s.Access) -> str:
    return f"{access.element.type}[{_text(access.address)}; {_listed(access.strides)}]"
