"""A file of the script, as statements and as highlighted lines."""

import ast
import warnings
from contextlib import suppress
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

_STYLES = (
    (Comment, "c"), (String.Doc, "c"), (String, "s"), (Number, "n"), (Keyword, "k"), (Operator.Word, "k"),
    (Name.Function, "f"), (Name.Class, "f"),
)  # fmt: skip


class Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    line: int
    last_line: int
    node: ast.stmt | None = None
    #: The first line of the innermost loop that it is or is in, within its function.
    loop: int | None = None

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, ast.For | ast.While)

    def expressions(self) -> list[ast.AST]:
        """Return every node of its own, without those of its body."""
        own = [] if self.node is None else ast.iter_child_nodes(self.node)
        heads = [each for each in own if not isinstance(each, ast.stmt | ast.ExceptHandler | ast.match_case)]
        return [node for head in heads for node in ast.walk(head)]

    def calls(self) -> dict[str, ast.Call]:
        """Return its calls, by the last part of each function's name."""
        calls = [node for node in self.expressions() if isinstance(node, ast.Call)]
        return {getattr(call.func, "attr", None) or getattr(call.func, "id", ""): call for call in calls}


class Source:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines[:-1] if lines[-1:] == [""] else lines
        self._statements: dict[int, Statement] = {}
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            self._index(ast.parse("\n".join(lines)), None)

    def _index(self, parent: ast.AST, loop: int | None) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.ExceptHandler | ast.match_case):
                self._index(node, loop)
            elif isinstance(node, ast.stmt):
                inner = None if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else loop
                inner = node.lineno if isinstance(node, ast.For | ast.While) else inner
                last = node.end_lineno or node.lineno
                if hasattr(node, "body") or isinstance(node, ast.Match):
                    head = Statement(node.lineno, last, node).expressions()
                    last = max([node.lineno, *(getattr(each, "end_lineno", 0) for each in head)])
                statement = self._statements.get(node.lineno, Statement(node.lineno, last, node, inner))
                for line in range(node.lineno, last + 1):
                    self._statements.setdefault(line, statement)
                self._index(node, inner)

    def statement_at(self, line: int) -> Statement:
        return self._statements.get(line) or Statement(line, line)

    def highlighted(self) -> list[list[tuple[str, str]]]:
        """Return each line as pieces of text, each with the name of its style."""
        lines: list[list[tuple[str, str]]] = [[]]
        for kind, text in PythonLexer(stripnl=False).get_tokens("\n".join(self.lines) + "\n"):
            style = next((name for family, name in _STYLES if kind in family), "")
            for at, piece in enumerate(text.split("\n")):
                if at:
                    lines.append([])
                if lines[-1] and lines[-1][-1][0] == style:
                    lines[-1][-1] = style, lines[-1][-1][1] + piece
                elif piece:
                    lines[-1].append((style, piece))
        return lines[: len(self.lines)]
