"""Starts and stops the worker processes of `gpu_worker.py`."""

import socket
import subprocess
import sys
import threading

_COMMAND = (sys.executable, "-P", "-m", "gpuloom_executor.programs.gpu_worker")
#: The longest wait for a stopped worker's context to go. A worker on a hung card may never exit.
_EXIT_WAIT_S = 5.0


class GpuProcess:
    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:  # in a session of its own, a terminal's Ctrl-C reaches only the executor
            self._process = subprocess.Popen(_COMMAND, stdin=theirs.fileno(), start_new_session=True)
        self.pid = self._process.pid
        self._reaper = threading.Thread(target=self._process.wait, name="gpuloom-gpu-reaper", daemon=True)
        self._reaper.start()

    @property
    def is_alive(self) -> bool:
        return self._reaper.is_alive()

    def add_lease(self, socket_fd: int, window_fd: int) -> None:
        socket.send_fds(self._control, [b"."], [socket_fd, window_fd])

    def stop(self) -> None:
        self._control.close()
        self._process.kill()

    def wait(self) -> None:
        self._reaper.join(_EXIT_WAIT_S)


class SpareProcess:
    """Keeps one worker started, so that a GPU's first lease does not wait for Python and CuPy to load."""

    def __init__(self) -> None:
        self._spare = GpuProcess()
        self._lock = threading.Lock()

    def take(self) -> GpuProcess:
        with self._lock:
            if not self._spare.is_alive:
                self._spare.stop()
                self._spare = GpuProcess()
            taken, self._spare = self._spare, GpuProcess()
            return taken

    def stop(self) -> None:
        with self._lock:
            self._spare.stop()
