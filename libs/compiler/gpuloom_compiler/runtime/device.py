"""The interface between the runtime and a back end."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.lowering.kernel import Kernel
from gpuloom_compiler.lowering.vector_steps import Arrays
from gpuloom_compiler.runtime.geometry import Geometry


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
    #: For each table, its size, or a guess at the number of its keys.
    entries: Sequence[int] = ()


@dataclass(slots=True)
class Returned:
    """The results of one launch, and its times."""

    #: One for each sink that is not dense: a filter's buffer, a scalar or a pair of scalars.
    values: list[Any]
    kernel_us: float
    compile_us: float
    #: For each table, a buffer for each part of its keys unless it has a size, and then one for each column.
    #: Keys come in any order.
    tables: list[list[Any]] = field(default_factory=list)


class Device(Protocol):
    """A back end. Its buffers are flat, contiguous arrays in its own memory.

    The runtime gives it only tables whose columns are 64 bits wide. A table that has a size has no guard: its
    rows are left out by a position of -1.
    """

    #: The largest table in which empty entries cost nothing worth avoiding.
    free_entries: int

    def allocate(self, length: int, dtype: np.dtype[Any]) -> Any: ...

    def upload(self, array: NDArray[Any]) -> Any: ...

    def download(self, buffer: Any) -> NDArray[Any]: ...

    def arrays(self) -> AbstractContextManager[Arrays]:
        """Return a context for array work on the device. The work is done by the end of the block."""

    def address(self, buffer: Any) -> int:
        """Return the address at which a buffer starts."""

    def slice_rows(self, kernel: Kernel, geometry: Geometry) -> int:
        """Return how much of a lone inner loop's first axis one slice should take, or zero for all of it."""

    def launch(self, call: Call) -> Returned: ...


@runtime_checkable
class HostDevice(Device, Protocol):
    """A back end whose buffers are NumPy arrays."""

    def copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        """Copy between views of one shape that do not overlap, with no kernel to compile."""
