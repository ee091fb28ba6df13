"""The interface between the executor and a device (`Backend` and `Workspace`), and its CPU implementation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuloom_compiler.cpu.device import CpuDevice, shared_device
from gpuloom_compiler.cpu.memory import release_idle
from gpuloom_compiler.lowering.plan import Plan
from gpuloom_compiler.runtime.device import Call, Returned
from gpuloom_compiler.runtime.execute import Execution, Target, execute
from gpuloom_executor.monitoring.meter import Meter, Span
from gpuloom_executor.programs.memory import available_bytes
from gpuloom_executor.programs.stored_array import StoredArray
from gpuloom_perf.devices.host import cpu_spec
from gpuloom_perf.devices.spec import DeviceSpec
from gpuloom_wire.arrays import fill, split

#: Allocations up to this size are not checked, because the check would cost more than they do.
_UNCHECKED_BYTES = 64 << 20

#: Asks the scheduler to resize a lease, given the wanted and the least MiB. Returns the MiB held, or None.
Resize = Callable[[int, int], int | None]


@dataclass(frozen=True, slots=True)
class RunResult:
    #: The vectors among the execution's values are `StoredArray`s.
    execution: Execution
    device: DeviceSpec
    #: Why the CPU did a GPU's work, if it did.
    cpu_reason: str = ""
    metered: tuple[Meter, Span] | None = None


class Workspace(Protocol):
    """A session's use of a device. Vectors, a target's among them, are `StoredArray`s."""

    def receive(self, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> StoredArray: ...

    def run(
        self, plan: Plan, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> RunResult:
        """Run a plan. Raises IRError, MemoryError, Cancelled, or DeviceError if a GPU loses an array."""

    def close(self) -> None: ...


class Backend(Protocol):
    spec: DeviceSpec
    #: Position among the executor's devices of the same kind.
    index: int
    #: The device's own memory that leases may have; zero if it uses the machine's.
    memory_mib: int
    uuid: str

    def open(self, lease_id: str, memory_mib: int, resize: Resize) -> Workspace: ...


class CpuBackend:
    """The CPU. It keeps no state for a session, so the backend itself is every session's workspace."""

    index = 0
    memory_mib = 0
    uuid = ""

    def __init__(self) -> None:
        self._threads = shared_device().threads
        self.spec = cpu_spec(self._threads)

    def open(self, lease_id: str, memory_mib: int, resize: Resize) -> Workspace:
        return self

    def receive(self, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> StoredArray:
        array = _MemoryCheckedCpu(self._threads).allocate(length, dtype)
        fill(array, chunks)
        return StoredArray(host=array)

    def run(
        self, plan: Plan, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> RunResult:
        arrays = [on_host(arg) if isinstance(arg, StoredArray) else arg for arg in args]
        target = None
        if into is not None:
            target = replace(into, array=on_host(into.array))
            into.array.device = None
        execution = execute(plan, arrays, _MemoryCheckedCpu(self._threads), target, cancelled)
        return RunResult(wrap_results(execution, "host"), self.spec)

    def close(self) -> None:
        """There is nothing to give back."""


def on_host(vector: StoredArray) -> NDArray[Any]:
    """Return the vector's copy in host memory, downloading it first if there is none."""
    if (host := vector.host) is None:
        buffer = vector.device
        _check_available(buffer.nbytes)
        host = vector.host = buffer.device.download(buffer)
    return host


def send(vector: StoredArray) -> Iterator[bytes]:
    host, buffer = vector.host, vector.device
    return buffer.device.read(buffer) if host is None else split(host)


def vectors_of(args: Sequence[Any], into: Target | None) -> list[StoredArray]:
    """Return the distinct vectors among the arguments and the destination."""
    return list(dict.fromkeys(each for each in (*args, into and into.array) if isinstance(each, StoredArray)))


def wrap_results(execution: Execution, place: Literal["host", "device"]) -> Execution:
    values = [
        v if v is None or isinstance(v, np.generic) else StoredArray(**{place: v}) for v in execution.values
    ]
    return replace(execution, values=values)


def _check_available(nbytes: int) -> None:
    """Raise MemoryError if the machine is short of memory. Linux would overcommit, then kill the process."""
    if nbytes > _UNCHECKED_BYTES and nbytes > available_bytes():
        release_idle()
        if nbytes > (available := available_bytes()):
            raise MemoryError(f"{nbytes >> 20:,} MiB needed, {available >> 20:,} MiB free")


class _MemoryCheckedCpu(CpuDevice):
    """A CPU device that checks free memory against all that was allocated since the last launch."""

    _unwritten_bytes = 0

    def allocate(self, length: int, dtype: np.dtype[Any]) -> Any:
        self._unwritten_bytes += length * dtype.itemsize
        _check_available(self._unwritten_bytes)
        return super().allocate(length, dtype)

    def launch(self, call: Call) -> Returned:
        self._unwritten_bytes = 0
        return super().launch(call)
