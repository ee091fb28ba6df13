"""The devices that an executor offers. The rest of the service sees them only as `Backend`s."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from gpuloom_engine.cpu.device import CpuDevice, shared_device
from gpuloom_engine.cpu.memory import release_idle
from gpuloom_engine.device import Call, Device, Returned
from gpuloom_executor.memory import available_bytes
from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.host import cpu_spec
from gpuloom_wire.arrays import fill, split

#: Asking the system what is free costs more than a smaller allocation does.
_UNCHECKED_BYTES = 64 << 20


class Backend(Protocol):
    """One device. Its buffers have `dtype`, `nbytes` and a length."""

    spec: DeviceSpec
    #: Position among the executor's devices of the same kind.
    index: int
    #: The device's own memory; zero if it uses the machine's.
    memory_mib: int

    def for_run(self) -> Device:
        """What the engine launches on, for one run."""

    def receive(self, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> Any: ...

    def send(self, buffer: Any) -> Iterator[bytes]: ...


def discover() -> list[Backend]:
    return [CpuBackend()]


class CpuBackend:
    index = 0
    memory_mib = 0

    def __init__(self) -> None:
        self._threads = shared_device().threads
        self.spec = cpu_spec(self._threads)

    def for_run(self) -> Device:
        return _WithinMemory(self._threads)

    def receive(self, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> Any:
        buffer = self.for_run().allocate(length, dtype)
        fill(buffer, chunks)
        return buffer

    def send(self, buffer: Any) -> Iterator[bytes]:
        return split(buffer)


class _WithinMemory(CpuDevice):
    """Refuses what the machine cannot hold. Linux would grant it, and kill the process once it is written."""

    _unwritten_bytes = 0

    def allocate(self, length: int, dtype: np.dtype[Any]) -> Any:
        self._unwritten_bytes += length * dtype.itemsize
        if self._unwritten_bytes > _UNCHECKED_BYTES and self._unwritten_bytes > available_bytes():
            release_idle()
            if self._unwritten_bytes > (available := available_bytes()):
                raise MemoryError(f"{self._unwritten_bytes >> 20:,} MiB needed, {available >> 20:,} MiB free")
        return super().allocate(length, dtype)

    def launch(self, call: Call) -> Returned:
        self._unwritten_bytes = 0
        return super().launch(call)
