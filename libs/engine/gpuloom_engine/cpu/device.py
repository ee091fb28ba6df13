"""This machine's processors as a device."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuloom_engine.cpu import memory, schedule
from gpuloom_engine.cpu.workers import allowed_cores
from gpuloom_engine.device import Call, Returned
from gpuloom_engine.geometry import Geometry
from gpuloom_engine.kernel import Kernel
from gpuloom_ir.errors import IRError

if TYPE_CHECKING:
    from gpuloom_engine.cpu.jit import Machine


class CpuDevice:
    """`machine` compiles for a subset of this CPU's instructions. LLVM is loaded at the first launch."""

    def __init__(self, threads: int | None = None, machine: Machine | None = None) -> None:
        self.threads = threads or allowed_cores()
        self._machine = machine

    def allocate(self, length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        return memory.allocate(length, dtype)

    def address(self, buffer: Any) -> int:
        return memory.address_of(buffer)

    def slice_rows(self, kernel: Kernel, geometry: Geometry) -> int:
        return schedule.slice_rows(kernel, geometry)

    def launch(self, call: Call) -> Returned:
        from gpuloom_engine.cpu import jit, launch

        for buffer in call.buffers:
            if buffer is not None and not (isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous):
                raise IRError("a vector must be a contiguous NumPy array")
        return launch.launch(call, self._machine or jit.host(), self.threads)


@cache
def shared_device() -> CpuDevice:
    return CpuDevice()
