"""Gives a GPU a worker process from its first lease to its last, so that an idle GPU has no CUDA context."""

from gpuloom_compiler.cuda.driver import Gpu
from gpuloom_executor.monitoring.tenants import Tenants
from gpuloom_executor.programs.gpu_process import GpuProcess, SpareProcess
from gpuloom_executor.programs.worker_device import WorkerDevice


class WorkerLifetime:
    """The caller makes one call at a time, except that `retire` may come from any thread."""

    def __init__(self, gpu: Gpu, spare: SpareProcess, tenants: Tenants) -> None:
        self._gpu, self._spare, self._tenants = gpu, spare, tenants
        self._by_lease: dict[str, tuple[GpuProcess, WorkerDevice]] = {}
        #: The worker that new leases join.
        self._current: GpuProcess | None = None
        self._last_stopped: GpuProcess | None = None

    def attach(self, lease_id: str, limit_bytes: int) -> WorkerDevice:
        process = self._current
        if process is None or not process.is_alive:
            if self._last_stopped is not None:
                self._last_stopped.wait()  # a card in exclusive-process mode takes one context
            process = self._current = self._spare.take()
            self._tenants.expect_worker(process.pid)
        try:
            device = WorkerDevice(process, self._gpu, limit_bytes)
            self._by_lease[lease_id] = process, device
            return device
        finally:
            self._stop_if_unused(process)

    def detach(self, lease_id: str) -> None:
        """Close the lease's device, if it has one."""
        if lease_id in self._by_lease:
            process, device = self._by_lease.pop(lease_id)
            device.close()
            self._stop_if_unused(process)

    def retire(self) -> None:
        """Give later leases a new worker, since a CUDA error may have ruined the context of this one."""
        self._current = None

    def _stop_if_unused(self, process: GpuProcess) -> None:
        if all(process is not each for each, _ in self._by_lease.values()):
            process.stop()
            self._last_stopped = process
            if self._current is process:
                self._current = None
                self._tenants.expect_nobody()
