"""The fused forms of the functions that move elements, and of complex numbers' parts, in tables for the dispatch.

A form takes NumPy's own arguments, among which may be real arrays and lists of arrays, and raises `Unfusable` to decline.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloom._array.graph.limits import Unfusable

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}


def ufunc_outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    raise Unfusable("outer products are not fused")
