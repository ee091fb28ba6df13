"""The services and the commands, with the real CuPy and NVML."""

import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gpuloom._array.graph.bits import LARGE
from gpuloom._cluster.runner import ClusterRunner
from gpuloom._cluster.scheduler import Scheduler
from gpuloom_store.samples import newest_samples
from gpuloom_store.schema import open_database
from tests.support.clusters import BUSY, GPULOOM, background, cluster_here, eventually, gpuloom

DEMO = Path(__file__).parents[2] / "examples" / "option_pricing.py"
#: The functions of a smaller array are left to NumPy.
OPTIONS = str(LARGE)


def test_doctor_names_the_card(gpu):
    done = gpuloom("doctor")
    print(done.stdout)
    assert done.returncode == 0 and gpu.name in done.stdout


@pytest.mark.parametrize("joined", [False, True])
def test_the_demo_runs_on_the_card_and_prints_what_numpy_does(gpu, joined, tmp_path):
    expected = subprocess.run([sys.executable, DEMO, OPTIONS], capture_output=True, text=True).stdout
    report, state = tmp_path / "report.json", tmp_path / "state"
    with background(*GPULOOM, "up", "--state", state, "--port", 0) if joined else background("true") as up:
        up.stdout.readline()
        done = gpuloom("run", "--state", state, "--report", report, DEMO, OPTIONS)
    print(done.stderr)
    assert (done.returncode, done.stdout) == (0, expected)
    devices = {each["device"] for each in json.loads(report.read_text())["evaluations"] if each["kernels"]}
    assert devices and all(gpu.name in device for device in devices)


def test_heartbeats_carry_readings_and_a_long_loop_has_a_power(gpu, tmp_path):
    with (
        cluster_here(tmp_path, [gpu]) as rig,
        closing(Scheduler(rig.address)) as ledger,
        closing(ClusterRunner(rig.address)) as tenant,
    ):
        eventually(lambda: ledger.nodes()[0].gpus[0].reading.power_w)
        print(card := ledger.nodes()[0].gpus[0])
        assert 10 < card.reading.temperature_c < 100
        tenant.run(BUSY, [np.int64(2**33)])
        until = time.monotonic() + 5
        while time.monotonic() < until:
            assert gpu.name in tenant.run(BUSY, [np.int64(2**33)]).device
        rig.executor.stop()
    with closing(open_database(rig.database)) as store:
        samples = list(newest_samples(store, gpu.name, 1000).values())
    print(powers := [sample.power_w for sample in samples if sample.power_w], samples[:1])
    assert powers and all(card.reading.power_w < power < 1.2 * samples[0].device["tdp_w"] for power in powers)
