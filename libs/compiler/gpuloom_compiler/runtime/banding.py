"""Writes a stencil's result over its own input, a band of rows at a time.

In `t[1:-1] = t[2:] + t[:-2]`, every row must be computed from the old elements. Each band therefore goes to a
small buffer first, and is copied to its place once no later band reads that place. The buffers stay in the
cache, so memory is read and written once, and no array of the result's size is needed.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from gpuloom_compiler.runtime.device import Call, HostDevice, Returned
from gpuloom_compiler.runtime.geometry import measure, row_major
from gpuloom_compiler.runtime.tiling import launch_tiled

BAND_BYTES = 4 << 20
_MIN_BANDS = 4


class Bands(NamedTuple):
    #: The first row of each band, and then the number of rows.
    bounds: Sequence[int]
    #: How many later bands must be computed before a band can be copied to its place.
    delay: int


def bands_for(place: Any, reads: Sequence[tuple[int, tuple[int, ...]]]) -> Bands | None:
    """Return the bands for writing to the view `place`, or None if they would not be safe or would not help.

    `reads` has each read of the same memory: its distance from the view's first element, and its strides.
    """
    shape, strides = place.shape, [stride // place.itemsize for stride in place.strides]
    count = min(place.nbytes // BAND_BYTES, shape[0] // 2)  # a band of one row would need another kernel
    if count < _MIN_BANDS or strides[0] <= 0 or any(own[:1] != (strides[0],) for _, own in reads):
        return None

    def spans(own: Sequence[int]) -> list[int]:
        return [stride * (extent - 1) for stride, extent in zip(own[1:], shape[1:], strict=False)]

    last_written = sum(span for span in spans(strides) if span > 0)
    first_read = min(gap + sum(span for span in spans(own) if span < 0) for gap, own in reads)
    rows_back = max((last_written - first_read) // strides[0], 0)
    delay = -(-rows_back // (shape[0] // count))
    return Bands([shape[0] * at // count for at in range(count + 1)], delay) if delay < count // 2 else None


def launch_banded(
    device: HostDevice, call: Call, strides: Sequence[tuple[int, ...]], place: Any, bands: Bands
) -> Returned:
    """Run a map with one result, into `place`. The call and `strides` have only the streams that are read."""
    row = place.shape[1:]
    longest = max(stop - start for start, stop in pairwise(bands.bounds)) * math.prod(row)
    idle = [device.allocate(longest, place.dtype) for _ in range(bands.delay + 1)]
    waiting: deque[tuple[Any, Any]] = deque()
    total = Returned([], 0.0, 0.0)
    for start, stop in pairwise(bands.bounds):
        shape, buffer = (stop - start, *row), idle.pop()
        moved = [at + start * (own[0] if own else 0) for at, own in zip(call.offsets, strides, strict=True)]
        geometry = measure(call.kernel, (shape,), (*strides, row_major(shape)))
        band = replace(call, geometry=geometry, buffers=[*call.buffers, buffer], offsets=[*moved, 0])
        done = launch_tiled(device, replace(band, cancelled=None) if start else band)
        total.kernel_us += done.kernel_us
        total.compile_us += done.compile_us
        waiting.append((place[start:stop], buffer))
        while len(waiting) > (bands.delay if stop < len(place) else 0):
            rows, buffer = waiting.popleft()
            device.copy(buffer[: rows.size].reshape(rows.shape), rows)
            idle.append(buffer)
    return total
