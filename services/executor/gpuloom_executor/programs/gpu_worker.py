"""The process that does an executor's work on one GPU, and so holds the CUDA context in its place.

A context takes memory, bars other processes from a card in exclusive-process mode, and is ruined for good by
some errors. It cannot safely be destroyed under CuPy, whose caches would keep stale kernels. A worker
therefore lives only as long as the GPU has leases.

The executor sends a socket and a window of shared memory for each lease. A thread answers the requests on
that socket in turn, and arrays pass through the window.
"""

import itertools
import mmap
import os
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gpuloom.v1 import ir_pb2
from gpuloom_compiler.cuda import discovery
from gpuloom_compiler.cuda.device import Buffer, CudaDevice
from gpuloom_compiler.runtime.errors import DeviceError
from gpuloom_compiler.runtime.execute import Execution, Target, execute
from gpuloom_compiler.runtime.write_tracking import Watched
from gpuloom_executor.programs.gpu_messages import CANCEL, ERRORS, Handle, Reply, Request
from gpuloom_executor.programs.plan_cache import PlanCache


class _Lease:
    """One lease's device and buffers. A request names the method that `answer` calls."""

    def __init__(
        self, found: discovery.Found, plans: PlanCache, connection: Connection, window: memoryview
    ) -> None:
        self._found, self._plans, self._connection, self._window = found, plans, connection, window
        self._buffers: dict[int, Buffer] = {}
        self._numbers = itertools.count()
        self._is_open = self._has_written = False

    def open(self, uuid: str, limit_bytes: int) -> None:
        gpu = next((gpu for gpu in self._found.gpus if gpu.uuid == uuid), None)
        if gpu is None:
            raise DeviceError(self._found.reason or f"CUDA no longer lists {uuid}")
        self._device = CudaDevice(gpu, limit_bytes)
        self._is_open = True

    def set_limit(self, limit_bytes: int) -> None:
        self._device.limit_bytes = limit_bytes

    def trim(self) -> None:
        self._device.trim()

    def report(self) -> None:
        """Do nothing but what every request does: free the dropped buffers, and reply with the use."""

    def allocate(self, length: int, dtype: np.dtype[Any]) -> Handle:
        return self._store(self._device.allocate(length, dtype))

    def write(self, number: int, offset: int, nbytes: int) -> None:
        self._device.write(self._bytes_of(number, offset, nbytes), [self._window[:nbytes]])

    def read(self, number: int, offset: int, nbytes: int) -> None:
        done = 0
        for piece in self._device.read(self._bytes_of(number, offset, nbytes)):
            self._window[done : done + len(piece)] = piece
            done += len(piece)

    def execute(self, program: bytes, args: Sequence[Any], into: Target | None) -> Execution:
        plan = self._plans.get(ir_pb2.Program.FromString(program))
        placed = [self._buffers[arg.number] if isinstance(arg, Handle) else arg for arg in args]
        target = into and replace(into, array=self._buffers[into.array.number])
        watched = Watched(self._device)
        watched.destination = target and target.array
        try:  # during a run, the executor sends nothing but CANCEL or the end of the socket
            execution = execute(plan, placed, watched, target, self._connection.poll)
        finally:
            self._has_written = watched.has_written
        values = [self._store(value) if isinstance(value, Buffer) else value for value in execution.values]
        return replace(execution, values=values)

    def answer(self, request: Request) -> Reply:
        for number in request.dropped:
            del self._buffers[number]
        value, self._has_written = None, False
        error: tuple[type[Exception], str] | None = None
        try:
            value = getattr(self, request.method)(*request.args)
        except ERRORS as raised:
            error = next(family for family in ERRORS if isinstance(raised, family)), str(raised)
        except Exception:
            error = RuntimeError, traceback.format_exc()
        return Reply(value, error, self._device.used_bytes if self._is_open else 0, self._has_written)

    def _store(self, buffer: Buffer) -> Handle:
        self._buffers[number := next(self._numbers)] = buffer
        return Handle(number, buffer.length, buffer.dtype)

    def _bytes_of(self, number: int, offset: int, nbytes: int) -> Buffer:
        whole = self._buffers[number]
        return Buffer(self._device, whole, whole.address + offset, nbytes, np.dtype(np.uint8))


def _serve_lease(found: discovery.Found, plans: PlanCache, socket_fd: int, window_fd: int) -> None:
    with Connection(socket_fd) as connection, suppress(EOFError, ConnectionError):
        with open(window_fd, "r+b") as file:
            lease = _Lease(found, plans, connection, memoryview(mmap.mmap(file.fileno(), 0)))
        while True:
            if (request := connection.recv()) != CANCEL:
                connection.send(lease.answer(request))


def serve(control: socket.socket, found: discovery.Found) -> None:
    """Serve each lease that arrives on the control socket, until the executor closes it or dies."""
    plans = PlanCache()
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        threading.Thread(target=_serve_lease, args=(found, plans, *descriptors), daemon=True).start()


def main() -> None:
    # Finding the GPUs is the slow part of starting, and creates no context.
    serve(socket.socket(fileno=sys.stdin.fileno()), discovery.find_gpus())
    os._exit(0)  # CUDA's exit handlers could wait for a kernel that is still running


if __name__ == "__main__":
    main()
