"""Neither asking about a card nor an idle executor may take memory on it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuloom_compiler.cuda.device import CudaDevice
from gpuloom_compiler.cuda.discovery import Found
from gpuloom_compiler.lowering.plan import prepare
from gpuloom_executor.programs.backends import CpuBackend
from gpuloom_executor.programs.gpu_backend import Gpus
from tests.support.clusters import ARANGE, eventually

DISCOVER = """
import ctypes
from gpuloom_compiler.cuda import cupy_driver, discovery
for gpu in discovery.find_gpus().gpus:
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    state = cupy_driver._libcuda().cuDevicePrimaryCtxGetState
    print(gpu.driver.holds(4096), state(gpu.ordinal, *map(ctypes.byref, (flags, is_active))), is_active.value)
"""


def test_discovery_creates_no_context():
    done = subprocess.run([sys.executable, "-c", DISCOVER], capture_output=True, text=True)
    assert set(done.stdout.splitlines()) == {"False 0 0"}, done.stderr


def test_a_thread_finds_an_addresss_card_without_a_context(gpu):
    from cupy.cuda import driver

    buffer = CudaDevice(gpu, 1 << 20).upload(np.arange(9))
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(lambda: (gpu.driver.holds(buffer.address + 8), driver.ctxGetCurrent()))
    assert found.result() == (True, 0)


def test_an_executor_is_on_a_card_only_while_it_has_a_lease(gpu, tmp_path):
    gpus = Gpus(Found((gpu,)), CpuBackend(), tmp_path / "no-mps")
    try:
        [backend] = gpus.backends
        before = backend._card.processes()
        workspace = backend.open("lease", 64, lambda *_: None)
        assert not workspace.run(prepare(ARANGE), [np.int64(9)], None, lambda: False).cpu_reason
        assert backend._card.processes() == before + 1
        workspace.close()
        eventually(lambda: backend._card.processes() == before)
    finally:
        gpus.stop()
