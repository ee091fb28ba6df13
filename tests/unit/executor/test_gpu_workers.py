"""A GPU's CUDA context is in a worker process, which lasts only as long as the GPU has leases."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from gpuloom_compiler.cuda.discovery import Found
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.nodes import Program
from gpuloom_compiler.ir.types import Scalar
from gpuloom_compiler.lowering.plan import prepare
from gpuloom_compiler.runtime.errors import Cancelled, DeviceError
from gpuloom_executor.programs import gpu_backend, gpu_process, gpu_workspace
from gpuloom_executor.programs.backends import CpuBackend, on_host
from gpuloom_wire.arrays import split
from tests.support import nvml
from tests.support.clusters import BUSY, HOURS_OF_WORK, SCALE, background, eventually
from tests.support.cuda.emulator import emulated_gpu, needs_emulator

pytestmark = needs_emulator

_STEP = Program((Scalar.F64,), (build.const(True, Scalar.BOOL), build.param(0, Scalar.F64)))
_ITERATION = build.iterate(_STEP, build.const(HOURS_OF_WORK), [build.const(0, Scalar.F64)])
ENDLESS = prepare(Program((), (build.field(_ITERATION, 0),)))


@pytest.fixture
def backend(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[3])
    monkeypatch.setattr(gpu_process, "_COMMAND", (sys.executable, "-m", "tests.support.cuda.workers"))
    nvml.uninstall(monkeypatch)
    gpus = gpu_backend.Gpus(Found((emulated_gpu(),)), CpuBackend(), tmp_path / "no-mps")
    yield gpus.backends[0]
    gpus.stop()


def lease(backend, name):
    """Return a lease's workspace, and the process that serves it."""
    workspace = backend.open(name, 64, lambda *_: None)
    return workspace, psutil.Process(backend._worker._current.pid)


def doubled(workspace, values):
    stored = workspace.receive(len(values), values.dtype, split(values))
    result = workspace.run(prepare(SCALE), [stored, np.float64(2)], None, lambda: False)
    assert not result.cpu_reason
    return result.execution.values[0]


def test_leases_share_a_worker_that_ends_with_the_last_of_them(backend):
    (first, worker), (second, same) = lease(backend, "first"), lease(backend, "second")
    assert worker == same and worker.pid != os.getpid()
    values = np.random.default_rng(0).random(300_001)
    kept = doubled(second, values)
    with pytest.raises(IRError, match="sent only 3"):
        first.receive(1, values.dtype, [b"abc"])
    first.close()
    assert (on_host(kept) == 2 * values).all()
    second.close()
    eventually(lambda: not worker.is_running())
    third, new = lease(backend, "third")
    assert new != worker and on_host(doubled(third, np.ones(3))).tolist() == [2, 2, 2]


def test_a_python_built_for_an_old_libc_can_use_a_gpu(backend, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    workspace, _ = lease(backend, "first")
    assert on_host(doubled(workspace, np.ones(2))).tolist() == [2, 2]


def test_a_worker_that_dies_is_a_failed_gpu_and_later_leases_get_a_new_one(backend, monkeypatch):
    workspace, worker = lease(backend, "first")
    lost = doubled(workspace, np.ones(3))
    worker.send_signal(signal.SIGKILL)
    with pytest.raises(DeviceError, match="worker process died"):
        on_host(lost)
    result = workspace.run(prepare(BUSY), [np.int64(1)], None, lambda: False)
    assert (result.cpu_reason, result.execution.values) == (gpu_workspace.FAILED, [0])
    monkeypatch.setattr(gpu_backend, "RETRY_AFTER_S", 0)
    later, _ = lease(backend, "later")
    assert on_host(doubled(later, np.ones(2))).tolist() == [2, 2]


def test_a_run_whose_caller_leaves_stops_and_the_lease_carries_on(backend):
    workspace, _ = lease(backend, "first")
    with pytest.raises(Cancelled):
        workspace.run(ENDLESS, [], None, lambda: True)
    assert on_host(doubled(workspace, np.ones(2))).tolist() == [2, 2]


def test_a_lease_that_ends_during_a_run_is_no_failure_of_the_gpu(backend):
    workspace, worker = lease(backend, "first")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(workspace.run, ENDLESS, [], None, lambda: False)
        eventually(lambda: workspace.busy_until == np.inf)
        workspace.close()
        assert isinstance(run.exception(), Cancelled)
    eventually(lambda: not worker.is_running())
    assert not backend._why_unusable()


def test_a_worker_ends_when_its_executor_is_killed():
    script = (
        f"import {gpu_process.__name__} as m; p = m.GpuProcess(); print(p.pid, flush=True); p._reaper.join()"
    )
    with background(sys.executable, "-c", script) as executor:
        worker = psutil.Process(int(executor.stdout.readline()))
        executor.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
