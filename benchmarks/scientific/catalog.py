"""Finds the programs, and makes each into a script that times it."""

import ast
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.scientific import programs

ELEMENT_LOOP, LARGE_STENCIL, ROW_APPLY, OTHER = "element loop", "large stencil", "row-wise apply", "other"
_SCRIPT = """\
import pickle
import sys
import time
from pathlib import Path

{definitions}


def timed_call():
    arguments = pickle.loads(Path(__file__).with_suffix(".inputs").read_bytes())
    started = time.perf_counter()
    result = {name}(*arguments)
    parts = [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]
    for part in parts:
        memoryview(part).release()  # Only a value that has been computed has a buffer.
    return time.perf_counter() - started, parts


for call in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
    seconds, parts = timed_call()
    print(f"{{seconds:.6f}}")
    if len(sys.argv) > 2:
        Path(sys.argv[2], str(call)).write_bytes(pickle.dumps(parts, protocol=5))
    del parts
"""


class Program(NamedTuple):
    name: str
    family: str
    kind: str
    function: Callable[..., Any]
    make_inputs: Callable[..., tuple[Any, ...]]

    def inputs(self, **size: int) -> tuple[Any, ...]:
        return self.make_inputs(np.random.default_rng(0), **size)

    def script(self, decorator: str = "") -> str:
        """Return a script with the function and what it uses, which prints the seconds of each call."""
        source = inspect.getsource(inspect.getmodule(self.function))
        nodes = ast.parse(source).body
        used, kept = {self.name}, []
        # A family defines each name above the definitions that use it.
        for node in reversed(nodes):
            if isinstance(node, ast.Import) or _defined_names(node) & used:
                used |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                prefix = decorator if isinstance(node, ast.FunctionDef) else ""
                kept.append(f"{prefix}{ast.get_source_segment(source, node)}")
        return _SCRIPT.format(definitions="\n\n\n".join(reversed(kept)), name=self.name)


def _defined_names(node: ast.stmt) -> set[str]:
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Assign(targets=[ast.Name(id=name)]):
            return {name}
    return set()


def all_programs() -> list[Program]:
    found = []
    for family in pkgutil.iter_modules(programs.__path__):
        names = vars(importlib.import_module(f"{programs.__name__}.{family.name}"))
        for name in names:
            if make_inputs := names.get(f"{name}_inputs"):
                kind = names.get("KINDS", {}).get(name, OTHER)
                found.append(Program(name, family.name, kind, names[name], make_inputs))
    return found
