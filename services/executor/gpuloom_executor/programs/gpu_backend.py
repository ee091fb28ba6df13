"""The GPUs that an executor offers, and the leases on each."""

import logging
import math
import os
import threading
import time
from collections import Counter
from pathlib import Path

from gpuloom_compiler.cuda.discovery import Found
from gpuloom_compiler.cuda.driver import Gpu
from gpuloom_compiler.runtime.errors import DeviceError
from gpuloom_executor.monitoring.meter import POLL_INTERVAL_S, WINDOW_S, Meter
from gpuloom_executor.monitoring.monitor import Monitor
from gpuloom_executor.monitoring.nvml import Card, Nvml, describe_gpu
from gpuloom_executor.programs.backends import CpuBackend, Resize, Workspace
from gpuloom_executor.programs.gpu_process import SpareProcess
from gpuloom_executor.programs.gpu_workspace import FAILED, LEFT_TO_MPS, RETRY_AFTER_S, GpuWorkspace
from gpuloom_executor.programs.worker_device import WorkerDevice
from gpuloom_executor.programs.worker_lifetime import WorkerLifetime
from gpuloom_perf.devices.readings import GpuEvent
from gpuloom_rpc.periodic import Periodic

#: Not offered to leases: the worker's CUDA context and its loaded kernels live there.
_RESERVE_BYTES = 768 << 20
MONITOR_INTERVAL_S = 1.0

log = logging.getLogger(__name__)


class GpuBackend:
    def __init__(
        self, index: int, gpu: Gpu, card: Card | None, cpu: CpuBackend, mps_control: Path, spare: SpareProcess
    ) -> None:
        """Raises ValueError if CUDA's description of the GPU is unusable."""
        self.spec = describe_gpu(gpu, card)
        self.spec.check()
        self.index = index
        self.uuid = gpu.uuid if card is None else card.uuid
        self.memory_mib = (gpu.memory_bytes - min(_RESERVE_BYTES, gpu.memory_bytes // 8)) >> 20
        self.monitor = Monitor(index, card)
        self.meter = Meter(card)
        self._card, self._cpu, self._mps_control = card, cpu, mps_control
        self._worker = WorkerLifetime(gpu, spare, self.monitor.tenants)
        self._by_lease: dict[str, GpuWorkspace] = {}
        self._sessions: Counter[GpuWorkspace] = Counter()
        self._leases_ever = 0
        self._failed_at = -math.inf
        self._lock = threading.Lock()

    def open(self, lease_id: str, memory_mib: int, resize: Resize) -> Workspace:
        """Return the lease's workspace. All the sessions of a lease share it, and so share one limit."""
        with self._lock:
            if lease_id not in self._by_lease:
                device = self._why_unusable() or self._open_device(lease_id, memory_mib << 20)
                self._by_lease[lease_id] = GpuWorkspace(self, self._cpu, device, resize)
                self._leases_ever += 1
            self._sessions[self._by_lease[lease_id]] += 1
            return self._by_lease[lease_id]

    def _why_unusable(self) -> str:
        # The worker's context would keep the MPS server off such a card.
        if os.path.exists(self._mps_control) and self._card is not None and self._card.is_exclusive():
            return LEFT_TO_MPS
        return FAILED if time.monotonic() - self._failed_at < RETRY_AFTER_S else ""

    def _open_device(self, lease_id: str, limit_bytes: int) -> WorkerDevice | str:
        try:
            return self._worker.attach(lease_id, limit_bytes)
        except (DeviceError, MemoryError, OSError) as error:  # the card may be too full for a CUDA context
            self.note_failure(error)
            return FAILED

    def leave(self, workspace: GpuWorkspace) -> None:
        """Detach one session. A lease's memory goes with its last session."""
        with self._lock:
            self._sessions -= Counter([workspace])
            for lease_id in [key for key, each in self._by_lease.items() if each not in self._sessions]:
                del self._by_lease[lease_id]
                self._worker.detach(lease_id)

    def stop(self) -> None:
        with self._lock:
            for lease_id in self._by_lease:
                self._worker.detach(lease_id)

    def workspaces(self) -> list[GpuWorkspace]:
        return list(self._by_lease.copy().values())

    def lease_counts(self) -> tuple[int, int]:
        return len(self._by_lease), self._leases_ever

    def note_failure(self, error: Exception) -> None:
        log.warning(
            "GPU %d (%s) failed, so its work goes to the CPU: %s", self.index, self.spec.model, str(error)
        )
        self._failed_at = time.monotonic()
        self._worker.retire()
        self.monitor.add(GpuEvent("cuda_failure", time.time()))


class Gpus:
    """The GPU backends, and the threads that poll their cards and shrink their idle leases."""

    def __init__(self, found: Found, cpu: CpuBackend, mps_control: Path) -> None:
        self.backends: list[GpuBackend] = []
        self._nvml = Nvml()
        if self._nvml.failure:
            log.info("the GPUs will have no readings, since NVML is unusable: %s", self._nvml.failure)
        self._spare = SpareProcess()
        for gpu in found.gpus:
            try:
                self.backends.append(
                    GpuBackend(
                        len(self.backends), gpu, self._nvml.card(gpu.uuid), cpu, mps_control, self._spare
                    )
                )
            except ValueError as error:
                log.warning("CUDA's device %d (%s) is not offered: %s", gpu.ordinal, gpu.name, error)
        self._threads = [
            Periodic("gpuloom-gpu-monitor", MONITOR_INTERVAL_S, self._poll_monitors),
            Periodic("gpuloom-gpu-meter", POLL_INTERVAL_S, self._poll_meters),
            Periodic("gpuloom-gpu-leases", MONITOR_INTERVAL_S, self._shrink_idle_leases),
        ]

    def stop(self) -> None:
        for thread in self._threads:
            thread.stop()
        for backend in self.backends:
            backend.stop()
        self._spare.stop()
        self._nvml.close()

    def _poll_monitors(self) -> None:
        for backend in self.backends:
            backend.monitor.poll()

    def _poll_meters(self) -> None:
        for backend in self.backends:
            if any(time.monotonic() < each.busy_until + WINDOW_S for each in backend.workspaces()):
                backend.meter.poll()

    def _shrink_idle_leases(self) -> None:
        for backend in self.backends:
            for workspace in backend.workspaces():
                workspace.shrink_if_idle()
