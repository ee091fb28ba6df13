"""`arange` and `linspace` as pending values. A kernel computes each element from its index."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from gpuloom._array.graph.layout import dense, is_integer
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.operations import Array, WholeVector
from gpuloom._array.graph.values import Value, View
from gpuloom._array.ops.elementwise import scalar_type
from gpuloom._array.ops.routines.creators import as_data, large_shape
from gpuloom._array.ops.threaded import passes
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Node
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Scalar

_NUMBERS = (int, float, np.int64, np.float64)
#: Every integer below this is a double.
_EXACT = 2**52
_ELEMENT_US = 1e-3


class _Progression(WholeVector, eq=False):
    """`index * step + start`, except for one element that NumPy sets by itself."""

    name: str
    builder: Callable[..., Node]
    inputs: tuple[Scalar, ...]
    output: Scalar
    has_eager = True

    def eager(self, arrays: Sequence[Array], domain: tuple[int, ...], spare: Array = None) -> Array:
        start, step, place, element = arrays
        if self.output is Scalar.I64:
            return np.arange(start, int(start) + domain[0] * int(step), step, dtype=np.int64)
        out = np.empty(domain, np.float64)
        indices = np.arange(min(passes.BLOCK_ELEMENTS, domain[0]), dtype=np.float64)

        def fill(part: slice) -> None:
            block = np.add(indices[: part.stop - part.start], part.start, out=out[part])
            block *= step
            block += start

        passes.on_threads(fill, passes.slices(domain[0], len(indices)))
        out[place] = element
        return out

    def cost(self, iterations: int, reads: Sequence[Scalar]) -> float:
        return iterations * _ELEMENT_US


@cache
def _progression(type_: Scalar) -> _Progression:
    def builder(extents: Sequence[Node], start: Node, step: Node, place: Node, element: Node) -> Node:
        index = build.index()
        regular = build.apply(Op.ADD, build.apply(Op.MUL, build.cast(index, type_), step), start)
        return build.collect(extents, build.select(build.apply(Op.EQ, index, place), element, regular))

    return _Progression("arange", builder, (type_, type_, Scalar.I64, type_), type_)


def _pending(type_: Scalar, length: int, start: Any, step: Any, place: int, element: Any) -> Any:
    shape, number = large_shape(length, type_.dtype), type_.dtype.type
    operands = number(start), number(step), np.int64(place), number(element)
    return as_data(View(Value.pending(_progression(type_), shape, operands), dense(shape)))


def _check(*numbers: Any) -> None:
    if not all(type(number) in _NUMBERS and -_EXACT < number < _EXACT for number in numbers):
        raise Unfusable


def arange(*bounds: Any, dtype: Any = None) -> Any:
    if not 1 <= len(bounds) <= 3:
        raise Unfusable
    _check(*bounds)
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_whole = all(map(is_integer, bounds))
    type_ = scalar_type(dtype) if dtype is not None else Scalar.I64 if is_whole else Scalar.F64
    if abs(step) < 1 / _EXACT or not (type_ is Scalar.F64 or (type_ is Scalar.I64 and is_whole)):
        raise Unfusable
    if not is_whole and (not _fills_without_fma() or (start == 0 and math.copysign(1, start) < 0)):
        raise Unfusable
    second = start + step
    return _pending(type_, math.ceil((stop - start) / step), start, second - start, 1, second)


@cache
def _fills_without_fma() -> bool:
    """Return True if NumPy's `arange` rounds each product, as kernels do."""
    numbers = np.arange(-7.3, 50, 0.0137)
    return bool((np.arange(len(numbers)) * (numbers[1] - numbers[0]) + numbers[0] == numbers)[2:].all())


def linspace(start: Any, stop: Any, num: Any, endpoint: Any = True) -> Any:
    _check(start, stop)
    if not is_integer(num) or not 1 < num < _EXACT or type(endpoint) is not bool:
        raise Unfusable
    length = int(num)
    step = (float(stop) - float(start)) / (length - endpoint)
    if not step:
        raise Unfusable
    last = stop if endpoint else (length - 1) * step + float(start)
    return _pending(Scalar.F64, length, start, step, length - 1, last)
