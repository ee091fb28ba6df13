"""Lists the processes on a GPU, other than the executor's workers."""

from collections.abc import Mapping
from contextlib import suppress

from gpuloom_perf.devices.host import in_container
from gpuloom_perf.devices.readings import MAX_NAME_CHARS, MAX_PROCESSES, GpuProcess

#: The MPS server idles on a GPU, and its clients are listed separately. Linux cuts its name to this length.
_MPS_SERVER = "nvidia-cuda-mps"


class Tenants:
    def __init__(self) -> None:
        self._in_container = in_container()
        #: The driver's ids for the executor's workers that are on the GPU.
        self._workers: frozenset[int] = frozenset()
        self._newest_worker = 0
        self._last_seen: frozenset[int] = frozenset()
        self._is_arriving = False

    def expect_worker(self, pid: int) -> None:
        """Note a new worker. In a container the driver may use other ids, so it is the next new process."""
        self._newest_worker = pid
        self._is_arriving = self._in_container

    def expect_nobody(self) -> None:
        """Note that the new worker has stopped, perhaps before the driver ever listed it."""
        self._is_arriving = False

    def others(self, memory_mib: Mapping[int, int | None]) -> tuple[GpuProcess, ...]:
        """Describe the processes that the driver lists, largest first, except the workers and MPS."""
        if self._is_arriving and (new := memory_mib.keys() - self._last_seen):
            self._is_arriving = False
            if self._newest_worker not in memory_mib and len(new) == 1:
                self._workers |= new
        self._last_seen = frozenset(memory_mib)
        self._workers = (self._workers | {self._newest_worker}) & self._last_seen
        others = sorted(memory_mib.keys() - self._workers, key=lambda pid: (-(memory_mib[pid] or 0), pid))
        described = (GpuProcess(pid, memory_mib[pid], *self._names(pid)) for pid in others[:MAX_PROCESSES])
        return tuple(process for process in described if not process.name.startswith(_MPS_SERVER))

    def _names(self, pid: int) -> tuple[str, str]:
        """Return a process's program and user names. Both are empty in a container, where ids differ."""
        import psutil

        if not self._in_container:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                return _sendable(process.name()), _sendable(process.username())
        return "", ""


def _sendable(name: str) -> str:
    """Make a name fit a protobuf string, which must be UTF-8 though a program's name need not be."""
    return name.encode(errors="replace").decode()[:MAX_NAME_CHARS]
