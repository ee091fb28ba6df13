"""Which elements of a value a loop visits, as an affine map from the loop's indices to the value's own.

A slice, a transpose, a broadcast and a reshape that splits axes are all such maps, and so is a chain of them.
That lets a loop compute a pending value's elements where it needs them, from that value's own operands.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

Index = tuple[int, ...]


class Box(NamedTuple):
    """The indices from `corner` on, with this many along each axis."""

    corner: Index
    shape: Index


class Line(NamedTuple):
    """A position that moves with a loop: `offset` at its first iteration, and a stride for each axis."""

    offset: int
    strides: Index

    def reach(self, domain: Index) -> tuple[int, int]:
        """Return the lowest and the highest position in a loop with these extents."""
        spans = [stride * (extent - 1) for stride, extent in zip(self.strides, domain, strict=True)]
        return self.offset + sum(s for s in spans if s < 0), self.offset + sum(s for s in spans if s > 0)


class Window(NamedTuple):
    """A loop's extents, and the index that it visits along each axis of a value.

    Under one piece of an assembled array, the indices leave the value wherever another piece is chosen.
    """

    domain: Index
    indices: tuple[Line, ...]

    def position(self, line: Line, corner: Index) -> Line:
        """Return a position that moves with the value's indices from `corner`, as this loop moves it."""
        pairs = list(zip(line.strides, self.indices, corner, strict=True))
        offset = line.offset + sum(stride * (index.offset - first) for stride, index, first in pairs)
        axes = range(len(self.domain))
        return Line(offset, tuple(sum(stride * index.strides[a] for stride, index, _ in pairs) for a in axes))


@lru_cache(maxsize=1024)
def whole(shape: Index) -> Window:
    axes = range(len(shape))
    return Window(shape, tuple(Line(0, tuple(int(a == axis) for a in axes)) for axis in axes))


def _unravelled(position: int, shape: Index) -> list[int]:
    index = []
    for extent in reversed(shape):
        position, along = divmod(position, extent)
        index.append(along)
    return index[::-1]


@lru_cache(maxsize=4096)
def window_on(shape: Index, line: Line, domain: Index) -> Window | None:
    """Return the window of a strided read of a value, or None if it runs on from one row to the next."""
    start = _unravelled(line.offset, shape)
    after = [_unravelled(line.offset + stride, shape) for stride in line.strides]
    indices = [Line(first, tuple(step[axis] - first for step in after)) for axis, first in enumerate(start)]
    for index, extent in zip(indices, shape, strict=True):
        lowest, highest = index.reach(domain)
        if lowest < 0 or highest >= extent:
            return None
    return Window(domain, tuple(indices))


class Read(NamedTuple):
    """How a loop reads an operand of a value that it computes."""

    line: Line
    #: None if the operand is stored, or if no window describes the read.
    window: Window | None
    #: The lowest and the highest position.
    reach: tuple[int, int]


@lru_cache(maxsize=4096)
def read_through(outer: Window, box: Box, line: Line, shape: Index | None) -> Read:
    """Return the read of an operand that fills `box` along `line`. Only a pending one has a `shape`."""
    own = None if shape is None else window_on(shape, line, box.shape)
    if own is not None:
        own = Window(outer.domain, tuple(outer.position(index, box.corner) for index in own.indices))
    moved = outer.position(line, box.corner)
    return Read(moved, own, moved.reach(outer.domain))


@lru_cache(maxsize=1024)
def pieces_in(window: Window, boxes: tuple[Box, ...]) -> tuple[tuple[int, tuple[Line, ...]], ...]:
    """Return the boxes that a window can meet, each with the positions that are negative outside it.

    The last box needs no such test, since it is what remains.
    """
    reaches = [index.reach(window.domain) for index in window.indices]
    met: list[tuple[int, tuple[Line, ...]]] = []
    for at, box in enumerate(boxes):
        tests = []
        for index, (lowest, highest), first, extent in zip(window.indices, reaches, *box, strict=True):
            if highest < first or lowest >= first + extent:
                break
            if lowest < first:
                tests.append(Line(index.offset - first, index.strides))
            if highest >= first + extent:
                tests.append(Line(first + extent - 1 - index.offset, tuple(-s for s in index.strides)))
        else:
            met.append((at, tuple(tests)))
    return (*met[:-1], (met[-1][0] if met else 0, ()))


def frame(box: Box, shape: Index) -> list[Box]:
    """Return the slabs around a box: for each axis, the one before it and the one after. Some may be empty.

    A corner belongs to the slab of the later axis.
    """
    corner, inner = box
    return [
        Box((*[0] * axis, start, *corner[axis + 1 :]), (*shape[:axis], stop - start, *inner[axis + 1 :]))
        for axis, extent in enumerate(shape)
        for start, stop in ((0, corner[axis]), (corner[axis] + inner[axis], extent))
    ]


def split_axes(shape: Index, strides: Index, domain: Index) -> list[Index]:
    """Return the extents to split each axis of a loop into, so that none runs across the rows of a value."""
    rows = {math.prod(shape[axis + 1 :]): extent for axis, extent in enumerate(shape) if extent > 1}
    parts = []
    for extent, stride in zip(domain, strides, strict=True):
        inner: Index = ()
        while (row := rows.get(stride, extent)) < extent and extent % row == 0:
            inner, extent, stride = (row, *inner), extent // row, stride * row
        parts.append((extent, *inner))
    return parts


def split_strides(strides: Index, parts: Sequence[Index]) -> Index:
    pairs = zip(strides, parts, strict=True)
    return tuple(stride * math.prod(part[at + 1 :]) for stride, part in pairs for at in range(len(part)))
