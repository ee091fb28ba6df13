"""Implements `driver.py` with CuPy. It makes no decisions, since only tests with a GPU can run it.

In a thread with no current context, most calls to CUDA's runtime create one on device 0, which may be
another user's. Every such call is therefore made within `_on`.
"""

import ctypes
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cuda import compiler
from gpuloom_compiler.cuda.driver import Gpu, Memory, Stream
from gpuloom_compiler.runtime.errors import DeviceError, Unsupported

#: cudaErrorMemoryAllocation, and CUDA_ERROR_OUT_OF_MEMORY.
_OUT_OF_MEMORY = 2
#: CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL.
_DEVICE_OF_POINTER = 9


@contextmanager
def _on(ordinal: int | None) -> Iterator[None]:
    """Select a device for the block, and translate CUDA's errors.

    The thread's context is restored afterwards, since the user's CuPy code may rely on it. A thread that
    had none keeps this device's: `cupy.cuda.Device` would select device 0, and so create a context there.
    """
    try:
        if ordinal is None:
            yield
            return
        earlier = driver.ctxGetCurrent()
        try:
            runtime.setDevice(ordinal)
            yield
        finally:
            if earlier:
                driver.ctxSetCurrent(earlier)
    except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
        raise (MemoryError if error.status == _OUT_OF_MEMORY else DeviceError)(str(error)) from None


def _give_thread_a_context(ordinal: int) -> None:
    with suppress(DeviceError, MemoryError), _on(ordinal):
        pass


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cupy_version() -> str:
    return str(cupy.__version__)


def newest_cuda() -> int:
    """Return the major version of the newest CUDA whose code the driver can load."""
    with _on(None):
        return int(runtime.driverGetVersion()) // 1000


def gpus() -> list[Gpu]:
    with _on(None):
        return [_describe(ordinal) for ordinal in range(runtime.getDeviceCount())]


def _describe(ordinal: int) -> Gpu:
    properties = runtime.getDeviceProperties(ordinal)
    capability = (properties["major"], properties["minor"])
    clock_khz, memory_khz, bus_bits = (  # CUDA 13 dropped the clocks from the properties
        runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), ordinal)
        for name in ("ClockRate", "MemoryClockRate", "GlobalMemoryBusWidth")
    )
    return Gpu(
        ordinal=ordinal,
        name=properties["name"].decode(errors="replace"),
        uuid=_uuid(ordinal),
        capability=capability,
        sm_count=properties["multiProcessorCount"],
        memory_bytes=properties["totalGlobalMem"],
        clock_mhz=clock_khz / 1e3,
        memory_gbps=2 * memory_khz * bus_bits / 8 / 1e6,
        driver=CupyDriver(ordinal, capability),
    )


def _uuid(ordinal: int) -> str:
    """Read a card's UUID from the driver itself, into a buffer of fixed size: it may hold a zero byte."""
    cuda = _libcuda()
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        or cuda.cuDeviceGetUuid_v2(raw, device)
    )
    if status:
        raise DeviceError(f"the driver gave error {status} for the UUID of device {ordinal}")
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


class CupyDriver:
    def __init__(self, ordinal: int, capability: tuple[int, int]) -> None:
        self._ordinal, self._capability = ordinal, capability

    def new_stream(self) -> Stream:
        return _CupyStream(self._ordinal)

    def load(self, source: str, names: tuple[str, ...]) -> tuple[Any, ...]:
        architecture = compiler.architecture_for(self._capability)
        if architecture is None:
            raise Unsupported(f"NVRTC cannot compile for compute capability {self._capability}")
        code = compiler.cubin(source, architecture)
        with _on(self._ordinal):
            module = cupy.cuda.Module()
            module.load(code)
            return tuple(map(module.get_function, names))  # each keeps the module loaded

    def free_bytes(self) -> int:
        with _on(self._ordinal):
            return int(runtime.memGetInfo()[0])

    def holds(self, address: int) -> bool:
        ordinal = ctypes.c_int()  # unlike the runtime, the driver answers without creating a context
        failed = _libcuda().cuPointerGetAttribute(
            ctypes.byref(ordinal), _DEVICE_OF_POINTER, ctypes.c_uint64(address)
        )
        return not failed and ordinal.value == self._ordinal

    def wait_for_stream(self, handle: int) -> None:
        with _on(self._ordinal):
            runtime.streamSynchronize(handle)

    def to_dlpack(self, array: Any, **options: Any) -> Any:
        with _on(self._ordinal):
            plain = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)
            return cupy.asarray(plain).__dlpack__(**options)

    def from_dlpack(self, array: Any) -> Any:
        with _on(self._ordinal), cupy.cuda.Stream.null:
            return cupy.from_dlpack(array)


class _CupyStream:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        with _on(ordinal):
            # A blocking stream is ordered against the default one, where CuPy and PyTorch work,
            # but not against other tenants' streams.
            self._stream = cupy.cuda.Stream(non_blocking=False)
            self._pool = cupy.cuda.MemoryPool()
        # Any thread may drop the stream and the pool, and their destructors call the runtime.
        weakref.finalize(self, _give_thread_a_context, ordinal).atexit = False

    def allocate(self, nbytes: int) -> Memory:
        with _on(self._ordinal), self._stream:  # the pool files its blocks under the current stream
            memory: Memory = self._pool.malloc(nbytes)
            return memory

    def limit_pool(self, nbytes: int) -> None:
        with _on(self._ordinal):
            self._pool.set_limit(size=max(nbytes, 1))  # zero would mean no limit

    def trim_pool(self) -> None:
        with _on(self._ordinal):
            self._pool.free_all_blocks()

    def pinned(self, nbytes: int) -> NDArray[Any]:
        with _on(self._ordinal):
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def copy_to_device(self, address: int, pinned: NDArray[Any]) -> None:
        self._copy(address, pinned.ctypes.data, pinned.nbytes, runtime.memcpyHostToDevice)

    def copy_to_host(self, pinned: NDArray[Any], address: int) -> None:
        self._copy(pinned.ctypes.data, address, pinned.nbytes, runtime.memcpyDeviceToHost)

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        with _on(self._ordinal):
            runtime.memcpyAsync(target, source, nbytes, direction, self._stream.ptr)

    def launch(self, function: Any, blocks: int, threads: int, words: NDArray[Any]) -> None:
        with _on(self._ordinal):  # CuPy passes a NumPy array of one element by value
            function((blocks,), (threads,), (words.view(f"V{words.nbytes}"),), stream=self._stream)

    @contextmanager
    def library(self) -> Iterator[Any]:
        try:
            with _on(self._ordinal), self._stream, cupy.cuda.using_allocator(self._pool.malloc):
                yield cupy
        except (cupy.cuda.compiler.CompileException, OSError) as error:  # it may fail to write its cache
            raise Unsupported(f"CuPy cannot compile its own kernels: {error}") from None

    def view(self, address: int, length: int, dtype: np.dtype[Any], owner: object) -> Any:
        memory = cupy.cuda.UnownedMemory(address, length * dtype.itemsize, owner, self._ordinal)
        return cupy.ndarray((length,), dtype, cupy.cuda.MemoryPointer(memory, 0))

    def record(self) -> Any:
        with _on(self._ordinal):
            return self._stream.record(cupy.cuda.Event())

    def wait(self, event: Any) -> None:
        with _on(self._ordinal):
            event.synchronize()

    def elapsed_us(self, start: Any, end: Any) -> float:
        with _on(self._ordinal):
            return 1e3 * float(cupy.cuda.get_elapsed_time(start, end))
