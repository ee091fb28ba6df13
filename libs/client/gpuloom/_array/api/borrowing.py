"""Runs a function fused on arrays that another framework owns, and has promised not to change meanwhile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gpuloom._array.api.lazy_array  # noqa: F401  (defines the class of lazy arrays)
from gpuloom._array.graph import bits, limits
from gpuloom._array.graph.handle import new_handle
from gpuloom._array.graph.layout import dense
from gpuloom._array.graph.storage import Storage
from gpuloom._array.graph.values import Value
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Vector
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE

_counting = threading.Lock()
_calls = 0
_was_fusing = False


def constant(real: Any, is_numpys: bool = True) -> Any:
    """Return a large array as a lazy one, with no copy unless it is strided. A write takes a copy first.

    Unless the array `is_numpys`, nobody expects NumPy's last digits, and so its functions run in kernels.
    """
    if real.size < context.min_elements or real.dtype not in SCALAR_OF_DTYPE or real.ndim > limits.MAX_RANK:
        return real
    if not (real.flags.forc and real.flags.aligned):
        real = real.copy()
    flat, axes = real.ravel("K")[:], range(real.ndim)
    value = Value.holding(Vector(flat.dtype, len(flat), flat))
    value.frozen = True
    if not is_numpys:
        value.lineage = bits.Lineage(bits.Form.LONG)
    with context.lock:
        return new_handle(Storage(value), dense(real.shape, axes if real.flags.c_contiguous else axes[::-1]))


@contextmanager
def always_fusing() -> Iterator[None]:
    """The function will come again with other data, so its compiles will be repaid."""
    global _calls, _was_fusing
    with _counting:
        if not _calls:
            _was_fusing, context.costs.always_fuse = context.costs.always_fuse, True
        _calls += 1
    try:
        yield
    finally:
        with _counting:
            _calls -= 1
            context.costs.always_fuse = bool(_calls) or _was_fusing
