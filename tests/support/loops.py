"""Runs a script as written and with its loops compiled, and describes all that the two runs leave behind."""

import ast
import contextlib
import io
import struct
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np

from gpuloom._loops import compiled
from gpuloom._loops.translation.builder import MISMATCH
from gpuloom._runtime.context import context
from gpuloom._runtime.report import Report
from gpuloom._script import loading
from gpuloom._script.boundary import real
from gpuloom._script.compiler.scopes import Scopes
from gpuloom._script.hooks.registry import give_hooks

PREAMBLE = "import math, random\nimport numpy as np\nrng = np.random.default_rng(0)\n"


class Run(NamedTuple):
    variables: dict
    error: object
    output: str


class Work(NamedTuple):
    #: The runs of compiled code that got to the end of their loop, and those that stopped before it.
    finished: int
    stopped: int
    obstacles: list


def exactly(value):
    """Return what is equal for two values with the same type and bits. All NaNs are alike."""
    if isinstance(value, np.ndarray | np.generic):
        plain = np.array(value)
        for part in (
            (plain.real, plain.imag) if plain.dtype.kind == "c" else [plain] * (plain.dtype.kind == "f")
        ):
            part[np.isnan(part)] = np.nan
        strides = [stride for stride, extent in zip(value.strides, value.shape, strict=True) if extent > 1]
        return type(value), value.dtype, value.shape, strides * bool(value.size), plain.tobytes()
    if type(value) in (float, complex):
        return type(value), [part != part or struct.pack("d", part) for part in (value.real, value.imag)]
    if isinstance(value, list | tuple):
        return type(value).__name__, [*map(exactly, value)]
    if type(value) is dict:
        return {key: exactly(each) for key, each in value.items()}
    if type(value) is np.random.Generator:
        return value.bit_generator.state
    if type(value).__module__ == "script" and not isinstance(value, type):
        return exactly(getattr(value, "__dict__", {}))
    return (type(value), value) if type(value) in (int, bool, str, type(None)) else None


def _run(code, namespace):
    error, output = None, io.StringIO()
    with contextlib.redirect_stdout(output), warnings.catch_warnings(action="ignore"):
        try:
            exec(code, namespace)
        except Exception as caught:
            frames = [
                each for each in traceback.extract_tb(caught.__traceback__) if each.filename == "script.py"
            ]
            error = type(caught), str(caught), [(each.name, each.lineno) for each in frames]
    return Run({k: exactly(real(v)) for k, v in namespace.items() if k[0] != "_"}, error, output.getvalue())


def compare(source, backend=compiled.llvm):
    """Assert that the script does the same with its loops compiled, and return what compiled code did."""
    source = PREAMBLE + source
    code = compile(source, "script.py", "exec")
    expected = _run(code, {"__name__": "script"})
    scopes = Scopes(tree := ast.parse(source))
    scopes.module.transient = frozenset()
    give_hooks(namespace := {"__name__": "script"})
    ends, call, report = [], compiled.Compiled.call, Report()

    def spy(self, *args):
        ends.append(call(self, *args))
        return ends[-1]

    with (
        mock.patch.multiple(context, compiles_loops="always", report=report, min_elements=1 << 16),
        mock.patch.object(context.costs, "always_fuse", False),
        mock.patch.object(compiled.Compiled, "call", spy),
        mock.patch.object(compiled, "llvm", backend),
    ):
        actual = _run(compile(loading.instrument(tree, scopes, code), "script.py", "exec"), namespace)
    assert actual.error == expected.error, f"{actual.error} and {expected.error} differ after\n{source}"
    assert actual.output == expected.output, source
    different = {
        name
        for name in {*actual.variables, *expected.variables}
        if actual.variables.get(name, 0) != expected.variables.get(name, 0)
    }
    assert not different, f"{sorted(different)} differ after\n{source}"
    finished, stopped = sum(MISMATCH < end <= 0 for end in ends), sum(end > 0 for end in ends)
    return Work(finished, stopped, [each.obstacle for each in report.loops.values() if each.obstacle])
