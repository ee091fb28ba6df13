"""Runs one lease's work on its GPU, and falls back to the CPU when the GPU cannot do the work."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gpuloom_compiler.ir.check import check_arguments
from gpuloom_compiler.ir.nodes import Program
from gpuloom_compiler.lowering.features import count
from gpuloom_compiler.lowering.plan import Plan
from gpuloom_compiler.runtime.errors import Cancelled, DeviceError, Unsupported
from gpuloom_compiler.runtime.execute import Target
from gpuloom_executor.monitoring.meter import Meter, Span
from gpuloom_executor.programs.backends import (
    CpuBackend,
    Resize,
    RunResult,
    on_host,
    vectors_of,
    wrap_results,
)
from gpuloom_executor.programs.gpu_allowance import Allowance
from gpuloom_executor.programs.stored_array import StoredArray
from gpuloom_executor.programs.worker_device import WorkerDevice
from gpuloom_perf.devices.spec import DeviceSpec

# The reasons for a fallback. A script's summary groups its evaluations by them, so they hold no figures.
TOO_LARGE = "too large for the lease's GPU memory"
UNSUPPORTED = "not supported on the GPU"
FAILED = "the GPU failed"
LEFT_TO_MPS = "the GPU is in exclusive-process mode, and is left to MPS"
_REASONS = ((MemoryError, TOO_LARGE), (Unsupported, UNSUPPORTED), (DeviceError, FAILED))

#: Work that the GPU refused is tried again after this long, or sooner if the lease has more room.
RETRY_AFTER_S = 60.0
#: A lease counts as having more room once it has gained this much.
_NOTABLE_BYTES = 1 << 20
_MAX_REFUSALS = 1024

log = logging.getLogger(__name__)


class SharedGpu(Protocol):
    """The part of `GpuBackend` that its workspaces use."""

    spec: DeviceSpec
    meter: Meter

    def lease_counts(self) -> tuple[int, int]:
        """Return how many leases are on the GPU now, and how many have ever been."""

    def leave(self, workspace: "GpuWorkspace") -> None: ...

    def note_failure(self, error: Exception) -> None: ...


@dataclass(frozen=True, slots=True)
class _Refusal:
    """A record that the GPU could not do some work, which saves trying the same work again at once."""

    reason: str
    #: The free memory that the lease was expected to have left after the work.
    spare_bytes: int
    at: float

    def still_applies(self, spare_bytes: int) -> bool:
        more_room = self.reason == TOO_LARGE and spare_bytes - self.spare_bytes >= _NOTABLE_BYTES
        return not more_room and time.monotonic() - self.at < RETRY_AFTER_S


class GpuWorkspace:
    def __init__(self, card: SharedGpu, cpu: CpuBackend, device: WorkerDevice | str, resize: Resize) -> None:
        """`device` is the lease's device, or the reason why it has none."""
        #: When a run on the GPU last ended; infinity during one.
        self.busy_until = 0.0
        self._card = card
        self._cpu = cpu
        self._refusals: dict[tuple[Program, int], _Refusal] = {}
        #: Keeps the limit from shrinking during a run. It costs nothing, as one stream runs serially.
        self._lock = threading.Lock()
        #: Why the GPU cannot be used at all, or nothing.
        self._unusable = ""
        if isinstance(device, str):
            self._unusable = device
        else:
            self._device, self._allowance = device, Allowance(device, resize)

    def receive(self, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> StoredArray:
        """Store an uploaded array on the GPU, or in host memory if the lease has no room for it."""
        with self._lock:
            try:
                if (buffer := self._allocate(length, dtype)) is not None:
                    self._device.write(buffer, chunks)
                    self._allowance.note_use()
                    return StoredArray(device=buffer)
            except DeviceError as error:
                self._fail(error)
                raise
        return self._cpu.receive(length, dtype, chunks)

    def run(
        self, plan: Plan, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> RunResult:
        with self._lock:
            result = self._unusable or self._try_on_gpu(plan, args, into, cancelled)
        if isinstance(result, RunResult):
            return result
        return replace(self._cpu.run(plan, args, into, cancelled), cpu_reason=result)

    def shrink_if_idle(self) -> None:
        if not self._unusable and self._lock.acquire(blocking=False):
            try:
                self._allowance.shrink_if_idle()
            except DeviceError as error:
                self._fail(error)
            except Cancelled:
                pass  # the lease has just ended
            finally:
                self._lock.release()

    def close(self) -> None:
        self._card.leave(self)

    def _allocate(self, length: int, dtype: np.dtype[Any]) -> Any:
        try:
            if not self._unusable and self._allowance.make_room(length * dtype.itemsize):
                return self._device.allocate(length, dtype)
        except MemoryError:
            pass  # a process without a lease has taken the memory
        except DeviceError as error:
            self._fail(error)
        return None

    def _try_on_gpu(
        self, plan: Plan, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> RunResult | str:
        """Run on the GPU, or else leave every array's values unchanged and return the reason."""
        check_arguments(plan.program, args)
        vectors = vectors_of(args, into)
        upload_bytes = sum(vector.nbytes for vector in vectors if vector.device is None)
        written_bytes = int(sum(kernel.global_write_bytes or 0 for kernel in count(plan, args)))
        more_bytes = upload_bytes + max(written_bytes - _destination_bytes(into), 0)
        kind = (plan.program, (sum(vector.nbytes for vector in vectors) + written_bytes).bit_length())
        refusal = self._refusals.get(kind)
        if refusal is not None and refusal.still_applies(self._free_bytes() - more_bytes):
            return refusal.reason
        device, make_room = self._device, self._allowance.make_room
        device.has_written = False
        try:
            if not (make_room(more_bytes) or (_may_need_less(plan) and make_room(upload_bytes))):
                return TOO_LARGE
            try:
                return self._execute(plan, args, into, cancelled)
            except MemoryError:
                if device.has_written or not self._allowance.grow():
                    raise
            return self._execute(plan, args, into, cancelled)
        except (MemoryError, Unsupported, DeviceError) as error:
            if isinstance(error, DeviceError):
                self._fail(error)
            if into is not None and device.has_written and into.array.host is None:
                raise  # the destination's old values are gone, so the CPU cannot redo the work
            reason = next(reason for family, reason in _REASONS if isinstance(error, family))
            log.info("running on the CPU: %s", str(error))  # the error itself would keep arrays alive
        finally:
            self._allowance.note_use()
        if len(self._refusals) >= _MAX_REFUSALS:
            self._refusals.clear()
        self._refusals[kind] = _Refusal(reason, self._free_bytes() - more_bytes, time.monotonic())
        return reason

    def _execute(
        self, plan: Plan, args: Sequence[Any], into: Target | None, cancelled: Callable[[], bool]
    ) -> RunResult:
        """Upload the missing arrays and run the plan. The uploads are kept only if the run succeeds."""
        buffers = {
            vector: self._device.upload(on_host(vector)) if vector.device is None else vector.device
            for vector in vectors_of(args, into)
        }
        placed = [buffers[arg] if isinstance(arg, StoredArray) else arg for arg in args]
        target = into and replace(into, array=buffers[into.array])
        lease_counts, start = self._card.lease_counts(), time.monotonic()
        self.busy_until = math.inf
        try:
            execution = self._device.execute(plan.program, placed, target, cancelled)
        except BaseException:
            if into is not None and self._device.has_written and into.array.host is not None:
                into.array.device = None
            raise
        finally:
            self.busy_until = time.monotonic()
        for vector, buffer in buffers.items():
            vector.device = buffer
        if into is not None:
            into.array.host = None
        span = Span(start, self.busy_until, lease_counts[0] > 1 or lease_counts != self._card.lease_counts())
        return RunResult(wrap_results(execution, "device"), self._card.spec, metered=(self._card.meter, span))

    def _free_bytes(self) -> int:
        return self._device.limit_bytes - self._device.used_bytes

    def _fail(self, error: Exception) -> None:
        self._unusable = FAILED
        self._card.note_failure(error)


def _may_need_less(plan: Plan) -> bool:
    """Return True if the estimate may be high: it assumes that filters keep all and nothing is freed."""
    return len(plan.launches) > 1 or any(launch.counter or launch.kernel.tables for launch in plan.launches)


def _destination_bytes(into: Target | None) -> int:
    """Return the destination's size. A result is usually written straight there, and needs no buffer."""
    return 0 if into is None else math.prod(into.shape) * int(into.array.dtype.itemsize)
