"""What a back end provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpuloom_engine.geometry import Geometry
from gpuloom_engine.kernel import Kernel


@dataclass(slots=True)
class Call:
    """One launch with its arguments, every bound already checked."""

    kernel: Kernel
    counter: Kernel | None
    geometry: Geometry
    scalars: Sequence[Any]
    #: For each stream, its buffer (None for a range) and its offset in elements.
    buffers: Sequence[Any]
    offsets: Sequence[int]
    cancelled: Callable[[], bool] | None = None


@dataclass(slots=True)
class Returned:
    #: One for each sink that is not dense: a filter's buffer, a scalar or a pair of scalars.
    values: list[Any]
    kernel_us: float
    compile_us: float


class Device(Protocol):
    """A buffer is a flat, contiguous array in the device's memory."""

    def allocate(self, length: int, dtype: np.dtype[Any]) -> Any: ...

    def address(self, buffer: Any) -> int:
        """Where a buffer starts."""

    def slice_rows(self, kernel: Kernel, geometry: Geometry) -> int:
        """How much of a lone inner loop's first axis one slice should take, or zero for all of it."""

    def launch(self, call: Call) -> Returned: ...
