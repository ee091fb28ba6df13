"""`status`, its `--watch`, and `usage`, from a fake NVML library through an executor and a scheduler."""

import json
import shutil
import signal
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
from rich.console import Console
from typer.testing import CliRunner

from gpuloom import connect
from gpuloom._cluster.scheduler import Scheduler
from gpuloom_cli.app import app
from gpuloom_cli.cluster_status import read_status
from gpuloom_cli.rendering.status import _gpu_row
from gpuloom_cli.rendering.watch import draw
from gpuloom_compiler.cuda.driver import Gpu
from gpuloom_executor.monitoring import tenants
from gpuloom_executor.programs import gpu_backend
from gpuloom_perf.devices.readings import GpuProcess
from tests.support import nvml
from tests.support.clusters import GPULOOM, background, cluster_here, eventually

GIB = 1 << 30
CARD = Gpu(
    ordinal=0,
    name="Fake GPU",
    uuid="GPU-a",
    capability=(8, 0),
    sm_count=80,
    memory_bytes=16 * GIB + (768 << 20),
    clock_mhz=1400,
    memory_gbps=900,
    driver=None,
)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_backend, "MONITOR_INTERVAL_S", 0.05)
    monkeypatch.setattr(tenants, "in_container", lambda: False)
    nvml.install(monkeypatch, card := nvml.FakeCard("GPU-a"))
    with (
        cluster_here(tmp_path, [CARD]) as cluster,
        connect(cluster.address) as client,
        closing(Scheduler(cluster.address)) as scheduler,
    ):
        monkeypatch.setenv("GPULOOM_CLUSTER", cluster.address)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        yield SimpleNamespace(card=card, client=client, status=lambda: read_status(scheduler))


def say(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_a_job_over_its_share_and_a_stranger_are_shown_as_text_and_counted(rig, tmp_path):
    program = shutil.copy(shutil.which("sh"), tmp_path / "[red]\x1b[2J")
    script = ("sh", "-c", "echo $$ $CUDA_VISIBLE_DEVICES; exec sleep 600")
    with (
        background(program, "-c", "read line", stdin=subprocess.PIPE) as stranger,
        background(*GPULOOM, "exec", "--gpu", 0.25, "--name", "\x1b[1m[b]", "--", *script) as job,
    ):
        pid, visible = job.stdout.readline().split()
        rig.card.tenants = {int(pid): 6 * GIB}
        rig.card.mps_clients = {stranger.pid: 4 * GIB}
        eventually(
            lambda: any(h["excess_memory_mib"] for h in rig.status()["nodes"][0]["gpus"][0]["holders"])
        )
        eventually(lambda: rig.status()["nodes"][0]["gpus"][0]["free_memory_mib"] == 6 * 1024)
        assert (visible, rig.client.submit(gpu=0.5, owner="[/b]").state) == ("GPU-a", "queued")
        table, jobs, console = say("status"), say("jobs"), Console(width=160, color_system=None)
        with console.capture() as drawn:
            console.print(draw(rig.status()))
        eventually(lambda: json.loads(say("usage", "--json"))["usage"][0]["measured_kwh"])
    assert "6.0 of 4.0 GiB  over its share by 2,048 MiB" in table
    assert rf"[red]\x1b[2J {stranger.pid}" in table and "no lease" in table
    assert r"\x1b[1m[b]" in jobs and "\x1b" not in table + jobs + drawn.get()
    for shown in ("#####!!!!!!!.......", "123 W", "ok 61C", "0.25 (over)", "(no lease)", "[/b]", "0.5 GPU"):
        assert shown in drawn.get()
    assert "GPU-HOURS" in say("usage", "--since", "1h") and "Nobody" in say("usage", "--until", "2001-01-01")


@pytest.mark.slow
def test_watch_prints_a_line_of_json_at_a_time_until_interrupted(rig):
    with background(*GPULOOM, "status", "--watch", "--json") as watch:
        assert json.loads(watch.stdout.readline())["jobs"]["running"] == 0
        rig.client.submit(gpu=1)
        eventually(lambda: json.loads(watch.stdout.readline())["jobs"]["running"])
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 0


def test_an_executor_in_a_container_learns_which_process_is_its_worker(monkeypatch):
    monkeypatch.setattr(tenants, "in_container", lambda: True)
    seen, first, second = tenants.Tenants(), 2**23, 2**23 + 1
    assert seen.others({first: 5}) == (GpuProcess(first, 5),)
    seen.expect_worker(7)
    assert seen.others({first: 5, second: 400}) == (GpuProcess(first, 5),)
    seen.others({})  # the worker has ended, so its id may be given to anyone
    seen.expect_worker(8)
    seen.expect_nobody()
    assert seen.others({second: 5}) == (GpuProcess(second, 5),)


def test_a_declared_gpu_of_unknown_size_shows_no_memory():
    readings = dict.fromkeys(("utilization", "used_memory_mib", "temperature_c", "power_w", "power_limit_w"))
    gpu = readings | {"index": 0, "model": "a100", "memory_mib": 0, "free_memory_mib": 0}
    assert _gpu_row("box", gpu) == ("box", "0", "a100", "", "", "", "", "")
