"""The `Device` that runs kernels on this machine's processors."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu import address_space, memory, schedule
from gpuloom_compiler.cpu.workers import allowed_cores, share_items
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.lowering.kernel import Kernel
from gpuloom_compiler.lowering.vector_steps import Arrays
from gpuloom_compiler.runtime.device import Call, Returned
from gpuloom_compiler.runtime.errors import CompilerUnavailable
from gpuloom_compiler.runtime.geometry import Geometry

if TYPE_CHECKING:
    from gpuloom_compiler.cpu.jit import Machine


class _Arrays:
    xp: Any = np

    def view(self, buffer: Any) -> Any:
        return buffer

    def keep(self, array: Any) -> Any:
        """Return the array, copied if it is part of a larger one: callers take a buffer's base for it."""
        base = array.base
        is_part = isinstance(base, np.ndarray) and (base.shape, base.dtype) != (array.shape, array.dtype)
        return array.copy() if is_part else array


class CpuDevice:
    """Runs kernels on threads, loading LLVM at the first launch. `machine` overrides the host's CPU."""

    free_entries = 1024

    def __init__(self, threads: int | None = None, machine: Machine | None = None) -> None:
        self.threads = threads or allowed_cores()
        self._machine = machine

    def allocate(self, length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        return memory.allocate(length, dtype)

    def address(self, buffer: Any) -> int:
        if not (isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous):
            raise IRError("a vector must be a contiguous NumPy array")
        return memory.address_of(buffer)

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def download(self, buffer: Any) -> NDArray[Any]:
        return np.asarray(buffer)

    def copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        threads = min(self.threads, len(target))

        def copy_part(at: int) -> None:
            part = slice(len(target) * at // threads, len(target) * (at + 1) // threads)
            target[part] = source[part]

        share_items(copy_part, range(threads), threads, None)

    def arrays(self) -> AbstractContextManager[Arrays]:
        return nullcontext(_Arrays())

    def slice_rows(self, kernel: Kernel, geometry: Geometry) -> int:
        return schedule.slice_rows(kernel, geometry)

    def launch(self, call: Call) -> Returned:
        jit, launch = _back_end()
        returned: Returned = launch.launch(self, self.threads, call, self._machine or jit.host())
        return returned


@cache
def _back_end() -> tuple[ModuleType, ModuleType]:
    if not address_space.has_room_to_compile():
        raise CompilerUnavailable
    try:
        from gpuloom_compiler.cpu import jit, launch
    except (ImportError, OSError) as error:
        raise CompilerUnavailable(f"LLVM did not load ({str(error).splitlines()[0]})") from error
    return jit, launch


@cache
def shared_device() -> CpuDevice:
    return CpuDevice()
