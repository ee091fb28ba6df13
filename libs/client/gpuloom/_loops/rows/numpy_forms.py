"""The compiled form of calling what `np.vectorize` returns."""

import math
from typing import Any

from gpuloom._loops.kinds import Unsupported
from gpuloom._loops.rows import arguments
from gpuloom._loops.rows.routines import Argument, each_row, given
from gpuloom_compiler import unpatched as np


def vectorized_call(vectorized: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy passes Python's own numbers, but finds the dtype by one call with scalars of its own."""
    if vectorized.signature is not None or vectorized.cache or len(vectorized.otypes or "d") != 1:
        return None
    every: dict[Any, Any] = dict(enumerate(args)) | kwargs
    arrays = {key: _as_array(each) for key, each in every.items() if key not in vectorized.excluded}
    if not (shape := np.broadcast_shapes(*(each.shape for each in arrays.values()))):
        return None

    def argument(key: Any) -> Argument:
        if key not in arrays or not arrays[key].ndim:
            return given(np.asarray(every[key], object).item() if key in arrays else every[key])
        return arguments.numbers(np.broadcast_to(arrays[key], shape).ravel())

    positional, named = [*map(argument, range(len(args)))], {name: argument(name) for name in kwargs}
    results = each_row(vectorized.pyfunc, math.prod(shape), positional, named)
    try:
        if (otypes := vectorized.otypes) is None:
            first = every | {key: each.flat[0] for key, each in arrays.items()}
            sample = vectorized.pyfunc(*map(first.get, range(len(args))), **{k: first[k] for k in kwargs})
            otypes = np.asarray(sample).dtype.char
        dtype, usual = np.dtype(otypes[0]), results.usual_dtype()
        if usual is not None and dtype.char in (usual.char, "d"):
            return results.as_usual(dtype).reshape(shape).copy()
        return results.converted(lambda objects: np.asarray(objects, otypes[0])).reshape(shape).copy()
    except (ArithmeticError, TypeError, ValueError):
        raise Unsupported("returns a value that the result's dtype cannot hold") from None


def _as_array(item: Any) -> Any:
    is_series = type(item).__name__ == "Series" and type(item).__module__.startswith("pandas")
    is_scalar = type(item) in (bool, int, float, str, np.float64)
    if not (is_scalar or ((is_series or type(item) is np.ndarray) and arguments.is_real(item.dtype))):
        raise Unsupported(f"is given a {type(item).__name__} that holds no plain numbers")
    array = np.asarray(item)
    if array.ndim > 1 and not array.flags.c_contiguous:  # the result would take over its order
        raise Unsupported("is given an array that is not in C order")
    return array
