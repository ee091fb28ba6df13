"""Where an array's elements lie in a flat buffer, and the views that only change that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuloom._array.graph.limits import Unfusable
from gpuloom_compiler import unpatched as np


class Layout(NamedTuple):
    """Units are elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def permuted(self, order: Sequence[int]) -> Layout:
        """These axes, in this order. Any axis that is left out must have one element."""
        return Layout(
            self.offset, tuple([self.shape[a] for a in order]), tuple([self.strides[a] for a in order])
        )

    def broadcast_strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(own not in (1, n) for own, n in zip(self.shape, shape[extra:], strict=True)):
            raise Unfusable
        return (0,) * extra + tuple(
            [s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        )

    @property
    def is_broadcast(self) -> bool:
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def is_c_contiguous(self) -> bool:
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != expected:
                return False
            expected *= extent
        return True

    def reshaped(self, shape: Sequence[int]) -> Layout:
        """The same elements in C order. One extent may be -1. Raises Unfusable if that takes a copy."""
        size, known = self.size, math.prod(n for n in shape if n != -1)
        if known > 0 and list(shape).count(-1) == 1:
            shape = [size // known if n == -1 else n for n in shape]
        if min(shape, default=1) < 1 or math.prod(shape) != size:
            raise Unfusable
        if self.is_c_contiguous:
            return dense(tuple(shape))._replace(offset=self.offset)
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        (left, stride), strides = axes.pop(), []
        for extent in reversed(shape):
            while left % extent:  # the new axis runs on into the next old one
                outer, outer_stride = axes.pop()
                if left > 1 and outer_stride != left * stride:
                    raise Unfusable
                left, stride = left * outer, stride if left > 1 else outer_stride
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return Layout(self.offset, tuple(shape), tuple(strides[::-1]))

    def indexed(self, key: Any) -> Layout:
        """The result of basic indexing. Raises Unfusable for any other key, valid or not."""
        keys = key if type(key) is tuple else (key,)
        skipped = len(self.shape) - sum(item is not None and item is not Ellipsis for item in keys)
        if skipped < 0 or sum(item is Ellipsis for item in keys) > 1:
            raise Unfusable
        offset, axis = self.offset, 0
        shape: list[int] = []
        strides: list[int] = []
        for item in keys:
            if type(item) is slice:
                try:
                    start, stop, step = item.indices(self.shape[axis])
                except (TypeError, ValueError):
                    raise Unfusable from None
                shape.append(len(range(start, stop, step)))
                strides.append(self.strides[axis] * (step if shape[-1] > 1 else 1))
                offset += start * self.strides[axis] if shape[-1] else 0
                axis += 1
            elif item is None:
                shape.append(1)
                strides.append(0)
            elif item is Ellipsis:
                shape += self.shape[axis : axis + skipped]
                strides += self.strides[axis : axis + skipped]
                axis += skipped
            elif is_integer(item) and -self.shape[axis] <= item < self.shape[axis]:
                offset += int(item) % self.shape[axis] * self.strides[axis]
                axis += 1
            else:
                raise Unfusable
        return Layout(offset, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]))


#: The layout of a filter's result until its length is known.
UNSIZED = Layout(0, (-1,), (1,))


def is_integer(item: Any) -> bool:
    return type(item) is int or (isinstance(item, np.integer) and item.dtype.kind != "m")


def dense(shape: tuple[int, ...], order: Sequence[int] | None = None) -> Layout:
    """A buffer filled with no gaps, whose axes nest in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Layout(0, shape, tuple(strides))


def memory_order(rank: int, operands: Sequence[Sequence[int]]) -> list[int]:
    """How NumPy orders a result's axes: by its operands' strides, or in C order where they disagree."""
    order = list(range(rank))
    for start in reversed(range(rank - 1)):
        axis, place = order[start], start
        for later in range(start + 1, rank):
            votes = [abs(s[axis]) < abs(s[order[later]]) for s in operands if s[axis] and s[order[later]]]
            if votes and not all(votes):
                break
            place = later if votes else place
        order.insert(place, order.pop(start))
    return order


def normal_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names, counted from zero."""
    if axis is None:
        return tuple(range(rank))
    given = axis if type(axis) is tuple else (axis,)
    if not all(is_integer(item) and -rank <= item < rank for item in given):
        raise Unfusable
    axes = tuple(int(item) % rank for item in given)
    if len(set(axes)) < len(axes):
        raise Unfusable
    return axes


def like_order(layout: Layout) -> list[int]:
    """How `empty_like` orders the axes of its result, outermost first."""
    axes = list(range(len(layout.shape)))
    for order in (axes, axes[::-1]):
        if layout.permuted(order).is_c_contiguous:
            return order
    return sorted(axes, key=lambda axis: -abs(layout.strides[axis]))
