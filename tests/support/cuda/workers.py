"""Runs the executor's GPU workers as threads, so that a test can watch and break the emulated GPUs.

Run as a module, this is a real worker process with an emulated GPU.
"""

import os
import socket
import threading
from unittest import mock

from gpuloom_compiler.cuda import discovery
from gpuloom_executor.programs import gpu_process, gpu_worker


def in_threads(gpus):
    """A context in which every worker is a thread that finds what the list `gpus` then holds."""

    class Thread(gpu_process.GpuProcess):
        pid = os.getpid()

        def __init__(self):
            self._control, theirs = socket.socketpair()
            self._reaper = threading.Thread(target=self._serve, args=(theirs,), daemon=True)
            self._reaper.start()

        def _serve(self, control):
            with control:
                gpu_worker.serve(control, discovery.Found(gpus))

        def stop(self):
            self._control.close()

    return mock.patch.object(gpu_process, "GpuProcess", Thread)


if __name__ == "__main__":
    from tests.support.cuda.emulator import emulated_gpu

    discovery.find_gpus = lambda: discovery.Found((emulated_gpu(),))
    gpu_worker.main()
