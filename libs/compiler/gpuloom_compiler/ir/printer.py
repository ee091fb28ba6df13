"""Prints programs as text, in the style of Weld."""

from collections import Counter
from collections.abc import Sequence

from gpuloom_compiler.ir.build import ONE, const_value
from gpuloom_compiler.ir.nodes import Node, Program, walk
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Scalar, is_builder

_INFIX = {
    Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.AND: "&", Op.OR: "|",
    Op.EQ: "==", Op.NE: "!=", Op.LT: "<", Op.LE: "<=",
}  # fmt: skip
_WIDTH = 60


def show(program: Program) -> str:
    """Return a checked program's text. Loops, and expressions that are long or used twice, get names."""
    signature = ", ".join(f"p{position}: {type_}" for position, type_ in enumerate(program.params))
    printer = _Printer(program)
    outputs = printer.block(program.outputs, {}, 0, "  ")
    return "\n".join([f"|{signature}|", *printer.lines, "  " + ", ".join(outputs)])


class _Printer:
    def __init__(self, program: Program) -> None:
        self.uses = Counter(arg for node in walk(program.outputs) for arg in node.args)
        self.lines: list[str] = []
        self.names = 0

    def name(self) -> str:
        self.names += 1
        return f"t{self.names - 1}"

    def block(self, roots: Sequence[Node], text: dict[Node, str], depth: int, indent: str) -> list[str]:
        """Print the nodes that belong at this depth, and return the roots' text."""

        def belongs(node: Node) -> bool:
            return node not in text and (depth > 0 or not (node.axes or is_builder(node.type)))

        for node in walk(roots, lambda node: depth == 0 or (node not in text and node.op is not Op.RESULT)):
            if not belongs(node) or node.op is Op.FOR:
                continue
            if node.op is Op.RESULT:
                text[node] = self.loop(node.args[0], text, indent)
                continue
            text[node] = expression(node, [text[arg] for arg in node.args])
            if node.body is not None:
                call, text[node] = text[node], self.name()
                self.lines.append(f"{indent}let {text[node]} = {call} with")
                self.lines += [f"{indent}  {line}" for line in show(node.body).splitlines()]
                continue
            shared = self.uses[node] > 1 and node.op not in (Op.FIELD, Op.LEN)
            if node.args and not is_builder(node.type) and (shared or len(text[node]) > _WIDTH):
                name = self.name()
                self.lines.append(f"{indent}let {name} = {text[node]}")
                text[node] = name
        return [text.get(root, "") for root in roots]

    def loop(self, loop: Node, text: dict[Node, str], indent: str) -> str:
        name = self.name()
        inside = dict(text)
        opening, closing, body = f"let {name} = result(", ")", loop
        while body.op is Op.FOR:
            builder, _, *extents = body.args
            axes = ", ".join(f"i{body.attr + axis} < {text[extent]}" for axis, extent in enumerate(extents))
            start = self.block([builder], inside, 1, indent)[0]
            self.lines.append(f"{indent}{opening}for({axes}; {start}) |b|")
            opening, closing, indent, body = "", closing + ")", indent + "  ", body.args[1]
        last = self.block([body], inside, 1, indent)[0]
        self.lines.append(indent + last + closing[1:])
        return name


def expression(node: Node, args: list[str]) -> str:
    match node.op:
        case Op.PARAM:
            return f"p{node.attr}"
        case Op.CONST:
            suffix = "" if node.type in (Scalar.I64, Scalar.F64, Scalar.BOOL) else str(node.type)
            return f"{const_value(node)}{suffix}".lower()
        case Op.ITER:
            return f"{args[0]}[{_address(node.args[1:], args[1:])}]"
        case Op.RANGE:
            return f"({_address(node.args, args)})"
        case Op.STRUCT:
            return "{" + ", ".join(args) + "}"
        case Op.FIELD:
            return f"{args[0]}.{node.attr}"
        case Op.CAST:
            return f"{node.type}({args[0]})"
        case Op.BITCAST:
            return f"bitcast[{node.type}]({args[0]})"
        case Op.NEW:
            return f"{node.type}({args[0]})" if args else str(node.type)
        case Op.BUILDER:
            return "b"
        case op if op in _INFIX:
            return f"({args[0]} {_INFIX[op]} {args[1]})"
    return f"{node.op}({', '.join(args)})"


def _address(nodes: Sequence[Node], text: Sequence[str]) -> str:
    terms = [] if nodes[0].is_zero else [text[0]]
    for axis, (stride, name) in enumerate(zip(nodes[1:], text[1:], strict=True)):
        if not stride.is_zero:
            terms.append(f"i{axis}" if stride is ONE else f"i{axis}*{name}")
    return " + ".join(terms) or "0"
