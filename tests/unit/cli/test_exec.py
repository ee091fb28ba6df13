"""`gpuloom exec` and `logs` as real processes, against a scheduler in this one."""

import os
import pty
import select
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from gpuloom import connect
from gpuloom_scheduler.service import start
from gpuloom_store.database import sqlite_url
from tests.support.clusters import GPULOOM, eventually, gpuloom
from tests.unit.scheduler.clusters import node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exec needs Linux")

HERE = socket.gethostname()
NODES = [node(HERE, gpus=2), node("elsewhere", gpus=2)]
SLEEPER = "echo $$; exec sleep 600"


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with ExitStack() as stack:
        server = stack.enter_context(start(database=sqlite_url(tmp_path), nodes=NODES))
        monkeypatch.setenv("GPULOOM_CLUSTER", server.address)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        client, started = stack.enter_context(connect()), []

        def begin(*options, script=SLEEPER, **streams):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
            command = [*GPULOOM, "exec", *map(str, options), "--", "sh", "-c", script]
            started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
            return stack.enter_context(started[-1])

        yield SimpleNamespace(server=server, client=client, begin=begin, stack=stack)
        for process in started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def states(rig):
    return [job.state for job in rig.client.jobs(include_ended=True)]


def is_gone(pid):
    return not psutil.pid_exists(pid)


def test_the_command_has_its_streams_its_gpus_and_its_status(rig):
    script = (
        'read line; echo "$line $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $GPULOOM_JOB_ID"; echo e >&2; exit 3'
    )
    process = rig.begin("--gpu", 2, "--memory", "1GiB", script=script)
    out, err = process.communicate("typed\n")
    [job] = rig.client.jobs(include_ended=True)
    assert (process.returncode, out, err) == (3, f"typed 0,1 PCI_BUS_ID {job.id}\n", "e\n")
    assert (job.state, job.node, job.name, job.memory_mib) == ("released", HERE, "sh", 1024)
    assert (job.outcome, job.exit_status) == ("failed", 3)
    assert 1 <= job.peak_memory_mib < 10  # the shell alone, and not the supervisor that started it


def test_a_job_without_a_gpu_sees_none_and_a_broken_pipe_kills_as_usual(rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    process = rig.begin("--cpu", 1, script='echo "[${CUDA_VISIBLE_DEVICES-unset}]"; kill -PIPE $$')
    assert (process.communicate()[0], process.returncode) == ("[]\n", 128 + signal.SIGPIPE)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("--cpu", 1, "--", "no-such\x1b[31m"), 127, r"cannot run no-such\x1b[31m: command not found"),
        (("--gpu", 3, "--", "true"), 125, "can never fit"),
        (("--gpu", 1, "--node", "elsewhere", "true"), 125, "gpuloom submit --node elsewhere"),
        pytest.param(("--cpu", 1, "--", __file__), 126, "not an executable", marks=pytest.mark.slow),
        pytest.param(("--gpu", 1.5, "true"), 125, "a fraction below 1", marks=pytest.mark.slow),
        pytest.param(("--cpu", 1, "--node", "z", "true"), 125, "no node 'z'", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_run_says_why_and_holds_nothing(rig, arguments, status, said):
    done = gpuloom("exec", *arguments)
    assert done.returncode == status and said in done.stderr
    assert states(rig) == []


def test_it_keeps_within_the_callers_visible_gpus(rig):
    show = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
    rig.client.submit(gpu=0.5, allowed_nodes=[HERE])
    free = 1 - rig.client.jobs()[0].gpus[0]
    assert gpuloom("exec", "--gpu", "1/3", *show, CUDA_VISIBLE_DEVICES=free).stdout == f"{free}\n"
    refused = gpuloom("exec", "--gpu", 1, *show, CUDA_VISIBLE_DEVICES="")
    assert refused.returncode == 125 and "CUDA_VISIBLE_DEVICES is ''" in refused.stderr


def test_inside_another_job_it_uses_that_share_or_is_refused(rig):
    inner = shlex.join([*GPULOOM, "exec"])
    show = "sh -c 'echo $CUDA_VISIBLE_DEVICES $GPULOOM_JOB_ID'"
    script = f"CUDA_VISIBLE_DEVICES=1 {inner} --gpu 1 {show}; {inner} --gpu 3 true"
    out, err = (process := rig.begin("--gpu", 2, script=script)).communicate()
    [job] = rig.client.jobs(include_ended=True)
    assert (out, process.returncode) == (f"1 {job.id}\n", 125)
    assert f"inside {job.id}, which holds 2 GPU" in err
    after = gpuloom("exec", "--gpu", 1, "true", GPULOOM_JOB_ID=job.id)
    assert (after.returncode, len(states(rig))) == (0, 2)


def test_it_waits_saying_why_and_where_there_is_room(rig):
    held = rig.client.submit(gpu=2, allowed_nodes=[HERE], owner="ada")
    refused = gpuloom("exec", "--gpu", 0.5, "--no-wait", "--", "true")
    assert refused.returncode == 75
    assert "GPU 1: ada holds 1" in refused.stderr and "there is room now on elsewhere" in refused.stderr
    interrupted, patient = (rig.begin("--gpu", 0.5, script="echo ran") for _ in range(2))
    assert "is waiting" in interrupted.stderr.readline() and "is waiting" in patient.stderr.readline()
    os.killpg(interrupted.pid, signal.SIGINT)
    assert (interrupted.communicate()[0], interrupted.returncode) == ("", 130)
    eventually(lambda: len(rig.client.jobs()) == 2)
    rig.client.release(held.id)
    assert (patient.communicate()[0], patient.returncode) == ("ran\n", 0)
    assert states(rig) == ["released"] * 4


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill -9", "cancel"])
def test_a_waiting_job_leaves_the_queue_with_its_exec(rig, ending):
    rig.client.submit(gpu=2, allowed_nodes=[HERE])
    process = rig.begin("--gpu", 1)
    process.stderr.readline()
    if ending == "cancel":
        rig.client.cancel(rig.client.jobs()[1].id)
        assert "did not start: it was cancelled" in process.communicate()[1] and process.returncode == 125
    else:
        os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: len(rig.client.jobs()) == 1)


def test_a_terminal_reaches_the_command_and_ctrl_c_arrives_once(rig):
    program = (
        "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2])\n"
        "print('got', input(), os.isatty(1))\n"
        "print('from', signal.sigwaitinfo([2]).si_pid, 'then', signal.sigtimedwait([2], 0.5))"
    )
    master, slave = pty.openpty()
    rig.stack.callback(os.close, master)
    login = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"]
    command = [*login, *GPULOOM, "exec", "--cpu", "1", "--", sys.executable, "-c", program]
    process = rig.stack.enter_context(subprocess.Popen(command, stdin=slave))
    rig.stack.callback(process.kill)
    rig.stack.callback(os.close, slave)
    screen = bytearray()

    def shows(text):
        if select.select([master], [], [], 0)[0]:
            screen.extend(os.read(master, 4096))
        return text in screen

    os.write(master, b"hello\n")
    eventually(lambda: shows(b"got hello True"))
    os.write(master, b"\x03")
    eventually(lambda: shows(b"from 0 then None"))
    assert process.wait() == 0


def test_a_command_that_exits_at_once_spares_the_callers_paused_processes(rig, tmp_path):
    script = tmp_path / "script"
    script.write_text("exit 5\n")  # without `#!`, so a first attempt to run it exits before the spawn returns
    script.chmod(0o700)
    caller = (
        "import os, signal, subprocess, sys\n"
        "paused = subprocess.Popen(['sleep', '600'])\n"
        "paused.send_signal(signal.SIGSTOP); os.waitpid(paused.pid, os.WUNTRACED)\n"
        "status = subprocess.call(sys.argv[1:])\n"
        "paused.kill(); print(status, paused.wait())"
    )
    command = [sys.executable, "-c", caller, *GPULOOM, "exec", "--cpu", "1", "--", script]
    # In a session of its own, as under cron or systemd.
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True, check=False)
    assert (done.returncode, done.stdout) == (0, "5 -9\n"), done.stderr


def test_a_signal_is_passed_on(rig):
    process = rig.begin("--cpu", 1, script="trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done")
    process.stdout.readline()
    process.terminate()
    assert (process.wait(), states(rig)) == (7, ["released"])


@pytest.mark.parametrize(
    "victims",
    ["group", *(pytest.param(each, marks=pytest.mark.slow) for each in ("exec", "command", "supervisor"))],
)
def test_the_share_is_held_until_the_last_process_exits_whatever_is_killed(rig, victims):
    daemon = "(setsid env -i sleep 600 <&- >&- 2>&- & echo $!); "
    process = rig.begin("--gpu", 1, script=daemon + SLEEPER)
    orphan, command = int(process.stdout.readline()), int(process.stdout.readline())
    rig.stack.callback(lambda: is_gone(orphan) or os.kill(orphan, signal.SIGKILL))
    supervisor = psutil.Process(command).ppid()
    eventually(lambda: os.getsid(supervisor) == supervisor and os.getsid(orphan) == orphan)
    [job] = rig.client.jobs()
    os.kill(
        {"exec": process.pid, "command": command, "supervisor": supervisor, "group": -process.pid}[victims], 9
    )
    if victims == "supervisor":  # while it is dying, it could still collect the command's status
        eventually(lambda: psutil.Process(command).ppid() == process.pid)
    if victims in ("exec", "supervisor"):
        os.kill(command, signal.SIGKILL)
    eventually(lambda: is_gone(command))
    if victims == "command":
        assert "keeps its share for 1 process" in process.communicate()[1] and process.returncode == 137
    with pytest.raises(AssertionError):
        eventually(lambda: rig.client.job(job.id).state != "running", limit_s=0.5)
    os.kill(orphan, signal.SIGKILL)
    eventually(lambda: states(rig) == ["released"], limit_s=10)  # before it could expire
    assert process.wait() in (137, -9)


@pytest.mark.parametrize("how", ["drain", pytest.param("force", marks=pytest.mark.slow)])
def test_cancelling_stops_every_process(rig, how):
    process = rig.begin("--gpu", 0.5, script="setsid sleep 600 & echo $!; wait")
    child = int(process.stdout.readline())
    rig.client.drain(HERE, force=how == "force")
    assert "was drained" in process.communicate()[1]
    assert (process.returncode, states(rig), is_gone(child)) == (143, ["cancelled"], True)


def test_time_is_a_limit(rig):
    process = rig.begin("--cpu", 1, "--time", "0.2s")
    assert "--time is up" in process.communicate()[1] and process.returncode == 124


@pytest.mark.slow
def test_a_command_that_ignores_sigterm_is_killed_and_holds_its_share_until_then(rig):
    process = rig.begin("--cpu", 1, script="trap '' TERM; " + SLEEPER)
    process.stdout.readline()
    rig.client.cancel(rig.client.jobs()[0].id)
    assert "stopping" in process.stderr.readline() and states(rig) == ["stopping"]
    assert (process.wait(), states(rig)) == (137, ["cancelled"])


@pytest.mark.slow
def test_running_and_waiting_jobs_outlast_a_restart_of_the_scheduler(rig, tmp_path):
    first = rig.begin("--gpu", 2, script="echo ready; read line")
    first.stdout.readline()
    second = rig.begin("--gpu", 1, script="echo ran")
    second.stderr.readline()
    rig.server.stop()
    assert "carries on" in first.stderr.readline()
    first.communicate("\n")
    assert first.returncode == 0
    with start(database=sqlite_url(tmp_path), nodes=NODES, listen=rig.server.address):
        assert (second.communicate()[0], second.returncode) == ("ran\n", 0)
        assert states(rig) == ["released"] * 2


def test_a_detached_job_waits_by_itself_and_keeps_a_private_log(rig, tmp_path):
    held = rig.client.submit(gpu=2, allowed_nodes=[HERE])
    script = "cat; echo out; echo err > /dev/stderr; exit 4"
    done = gpuloom("exec", "--gpu", 1, "--detach", "--state", tmp_path, "sh", "-c", script)
    job_id = done.stdout.strip()
    assert (done.returncode, rig.client.job(job_id).state) == (0, "queued")
    rig.client.release(held.id)
    log = gpuloom("logs", job_id, "--follow", "--state", tmp_path).stdout
    assert log.endswith("out\nerr\ngpuloom: exit status 4\n")
    assert (tmp_path / "logs" / f"{job_id}.log").stat().st_mode & 0o777 == 0o600
    assert states(rig) == ["released"] * 2


def test_a_detached_job_and_its_log_outlast_the_supervisor(rig, tmp_path):
    script = "kill -9 $PPID; seq 100000; echo done"
    job_id = gpuloom("exec", "--cpu", 1, "--detach", "--state", tmp_path, "sh", "-c", script).stdout.strip()
    eventually(lambda: (tmp_path / "logs" / f"{job_id}.log").read_text().endswith("\n100000\ndone\n"))


@pytest.mark.slow
def test_run_under_exec_uses_the_share_and_takes_no_other(rig, tmp_path):
    script = tmp_path / "total.py"
    script.write_text("import numpy as np\nprint(np.sqrt(np.ones(3_000_000) * 4).sum())\n")
    done = gpuloom("exec", "--cpu", 1, "--", *GPULOOM, "run", script)
    assert (done.returncode, done.stdout, states(rig)) == (0, "6000000.0\n", ["released"])
