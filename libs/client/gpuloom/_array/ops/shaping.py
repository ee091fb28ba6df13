"""The fused forms of the functions that move elements, and of complex parts, in tables for the dispatch.

A form takes NumPy's own arguments, among which may be real arrays and lists of arrays, and raises
`Unfusable` to decline.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuloom._array.ops import complex_parts, differences, joining, repeating, views
from gpuloom._array.ops.repeating import ufunc_outer
from gpuloom_compiler import unpatched as np

__all__ = ["ATTRIBUTES", "FUNCTIONS", "METHODS", "ufunc_outer"]

METHODS: dict[str, Callable[..., Any]] = {
    "conj": complex_parts.conjugate,
    "conjugate": complex_parts.conjugate,
    "repeat": repeating.repeat,
    "squeeze": views.squeeze,
}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.angle: complex_parts.angle,
    np.append: joining.append,
    np.broadcast_to: views.broadcast_to,
    np.column_stack: joining.column_stack,
    np.concatenate: joining.concatenate,
    np.diff: differences.diff,
    np.dstack: joining.dstack,
    np.flip: views.flip,
    np.fliplr: lambda m: views.flip(m, 1),
    np.flipud: lambda m: views.flip(m, 0),
    np.gradient: differences.gradient,
    np.hstack: joining.hstack,
    np.imag: partial(complex_parts.part, "imag"),
    np.moveaxis: views.moveaxis,
    np.outer: repeating.outer,
    np.pad: joining.pad,
    np.real: partial(complex_parts.part, "real"),
    np.repeat: repeating.repeat,
    np.roll: joining.roll,
    np.squeeze: views.squeeze,
    np.stack: joining.stack,
    np.tile: repeating.tile,
    np.vstack: joining.vstack,
}
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    name: partial(complex_parts.part, name) for name in ("real", "imag")
}
