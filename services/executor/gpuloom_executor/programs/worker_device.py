"""The executor's side of one lease's device, which lives in the GPU's worker process."""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloom_compiler.cpu.memory import allocate as allocate_on_host
from gpuloom_compiler.cuda.driver import Gpu
from gpuloom_compiler.cuda.transfers import pieces
from gpuloom_compiler.ir.nodes import Program
from gpuloom_compiler.runtime.errors import Cancelled, DeviceError
from gpuloom_compiler.runtime.execute import Execution, Target
from gpuloom_executor.programs.gpu_messages import CANCEL, Handle, Reply, Request
from gpuloom_executor.programs.gpu_process import GpuProcess
from gpuloom_executor.programs.plan_cache import MAX_PLANS
from gpuloom_wire.arrays import CHUNK_BYTES, fill
from gpuloom_wire.programs import encode_program

#: How often a run checks whether its caller has left.
_CANCEL_POLL_S = 0.05
_MFD_CLOEXEC = 1


class WorkerBuffer:
    """A flat array on the GPU. The worker frees it at the first request after this object is dropped."""

    def __init__(self, device: WorkerDevice, handle: Handle) -> None:
        self.device, self.handle, self.dtype = device, handle, handle.dtype
        self.nbytes = handle.length * handle.dtype.itemsize

    def __len__(self) -> int:
        return self.handle.length

    def __del__(self) -> None:
        self.device.dropped.append(self.handle.number)  # the collector can run this anywhere: no lock


class WorkerDevice:
    """Calls raise what a `CudaDevice` would, DeviceError if the worker dies, and Cancelled after `close`."""

    def __init__(self, process: GpuProcess, gpu: Gpu, limit_bytes: int) -> None:
        self.gpu = gpu
        self.dropped: deque[int] = deque()
        #: Set by a run that may have written to its destination, and cleared by the caller.
        self.has_written = False
        self._limit_bytes, self._used_bytes, self._is_closed = limit_bytes, 0, False
        #: Guards the socket and the window.
        self._lock = threading.RLock()
        self._socket, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._socket.fileno()))
        try:
            with theirs, _file_in_memory() as window:
                window.truncate(CHUNK_BYTES)
                self._window = memoryview(mmap.mmap(window.fileno(), CHUNK_BYTES))
                process.add_lease(theirs.fileno(), window.fileno())
            self._call("open", gpu.uuid, limit_bytes)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Make the worker stop the lease's run and free its memory. A call in progress is not waited for."""
        self._is_closed = True
        with self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    @property
    def limit_bytes(self) -> int:
        return self._limit_bytes

    @limit_bytes.setter
    def limit_bytes(self, limit: int) -> None:
        self._call("set_limit", limit)
        self._limit_bytes = limit

    @property
    def used_bytes(self) -> int:
        if self.dropped:
            with suppress(DeviceError):  # the next call that matters raises it again
                self._call("report")
        return self._used_bytes

    def trim(self) -> None:
        self._call("trim")

    def allocate(self, length: int, dtype: np.dtype[Any]) -> WorkerBuffer:
        return WorkerBuffer(self, self._call("allocate", length, dtype))

    def write(self, buffer: WorkerBuffer, chunks: Iterable[Any]) -> None:
        """Overwrite a buffer with bytes-like chunks, which must add up to its size."""
        for offset, piece in pieces(chunks, buffer.nbytes, CHUNK_BYTES):
            with self._lock:
                self._window[: len(piece)] = piece.data
                self._call("write", buffer.handle.number, offset, len(piece))

    def read(self, buffer: WorkerBuffer) -> Iterator[bytes]:
        for start in range(0, buffer.nbytes, CHUNK_BYTES):
            nbytes = min(CHUNK_BYTES, buffer.nbytes - start)
            with self._lock:
                self._call("read", buffer.handle.number, start, nbytes)
                piece = bytes(self._window[:nbytes])
            yield piece

    def upload(self, array: NDArray[Any]) -> WorkerBuffer:
        buffer = self.allocate(len(array), array.dtype)
        self.write(buffer, [array.view(np.uint8)])
        return buffer

    def download(self, buffer: WorkerBuffer) -> NDArray[Any]:
        array = allocate_on_host(len(buffer), buffer.dtype)
        fill(array, self.read(buffer))
        return array

    def execute(
        self, program: Program, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> Execution:
        """Run a program whose vectors, in and out, are `WorkerBuffer`s."""
        handles = [arg.handle if isinstance(arg, WorkerBuffer) else arg for arg in args]
        target = into and replace(into, array=into.array.handle)
        self.has_written = into is not None  # which stands if the worker dies before it can tell
        reply = self._exchange("execute", (_encoded(program), handles, target), cancelled)
        self.has_written = reply.has_written
        execution: Execution = _value_of(reply)
        values = [WorkerBuffer(self, each) if isinstance(each, Handle) else each for each in execution.values]
        return replace(execution, values=values)

    def _call(self, method: str, *args: Any) -> Any:
        return _value_of(self._exchange(method, args, None))

    def _exchange(self, method: str, args: tuple[Any, ...], cancelled: Callable[[], bool] | None) -> Reply:
        with self._lock:
            dropped = [self.dropped.popleft() for _ in range(len(self.dropped))]
            try:
                self._connection.send(Request(method, args, dropped))
                while cancelled is not None and not self._connection.poll(_CANCEL_POLL_S):
                    if cancelled():
                        self._connection.send(CANCEL)
                        break
                reply: Reply = self._connection.recv()
            except (EOFError, OSError):
                raise Cancelled if self._is_closed else DeviceError("its worker process died") from None
            self._used_bytes = reply.used_bytes
            return reply


def _file_in_memory() -> BinaryIO:
    """Return an empty file that is on no disk.

    conda-forge's Python has no `os.memfd_create`, so this calls the C library's. glibc has it from 2.27.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"gpuloom-window", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return open(descriptor, "r+b")


def _value_of(reply: Reply) -> Any:
    if reply.error is not None:
        family, text = reply.error
        raise family(text)
    return reply.value


@lru_cache(maxsize=MAX_PLANS)
def _encoded(program: Program) -> bytes:
    return encode_program(program).SerializeToString()
