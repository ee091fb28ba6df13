"""An executor never keeps another user from NVIDIA's MPS, which serves one user at a time."""

import dataclasses
from contextlib import ExitStack

import numpy as np
import pynvml
import pytest

from gpuloom_compiler.cuda import discovery
from gpuloom_executor import service
from gpuloom_executor.programs.backends import CpuBackend
from tests.support import nvml
from tests.support.cuda import fake_cupy, workers
from tests.support.cuda.emulator import emulated_gpu


@pytest.mark.parametrize(
    ("mps_runs", "mode", "contexts"),
    [
        (True, pynvml.NVML_COMPUTEMODE_DEFAULT, {0}),
        (True, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, set()),
        (False, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, {0}),
    ],
)
def test_the_executor_is_no_client_and_leaves_exclusive_cards_to_mps(
    monkeypatch, tmp_path, mps_runs, mode, contexts
):
    cuda = fake_cupy.Cuda()
    driver = fake_cupy.driver_over(cuda, monkeypatch).CupyDriver(0, (8, 0))
    gpu = dataclasses.replace(emulated_gpu(), driver=driver)
    nvml.install(monkeypatch, nvml.FakeCard(gpu.uuid, compute_mode=mode))
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(discovery, "would_start_cuda", lambda: True)
    monkeypatch.setattr(discovery, "find_gpus", lambda: cuda.initialise() or discovery.Found((gpu,)))
    if mps_runs:
        (tmp_path / "control").touch()
    with ExitStack() as parts:
        parts.enter_context(workers.in_threads([gpu]))
        [backend] = service._start_gpus(CpuBackend(), parts)
        assert not cuda.is_mps_client and not cuda.contexts
        workspace = backend.open("lease", 64, lambda *_: None)
        assert len(workspace.receive(1, np.dtype("f8"), [bytes(8)])) == 1
        assert cuda.contexts == contexts
