"""Gathers, counts and ranges run as kernels on an emulated GPU that holds their inputs."""

import numpy as np
import pytest

import gpuloom
import gpuloom.numpy as gnp
from gpuloom._runtime import local_runner
from gpuloom._runtime.context import context
from tests.support.arrays import assert_same, lazy
from tests.support.cuda import emulator

pytestmark = emulator.needs_emulator

MIN_ELEMENTS = 100


def test_the_inputs_are_not_downloaded(monkeypatch, report):
    monkeypatch.setattr(local_runner, "MIN_GPU_WORK_US", 0)
    monkeypatch.setattr(context, "active_runner", None)
    gpu = emulator.install(monkeypatch)
    data, keys = np.arange(4096.0), np.arange(4096) * 7 % 50
    values, indices = gpuloom.evaluate(lazy(data) * 2, lazy(keys) + 1)
    monkeypatch.setattr(context.costs, "always_fuse", False)

    total = (values[-indices] * gnp.arange(4096)).max()
    assert total == ((data * 2)[-keys - 1] * np.arange(4096)).max()
    assert_same(gnp.bincount(indices), np.bincount(keys + 1))
    assert gpu.driver.downloaded_bytes < data.nbytes / 10 and not report.fallbacks
    with pytest.raises(IndexError, match="index 5000 is out of bounds"):
        values[gnp.where(indices > 9, 5000, 0)]
