"""The process that runs one allocation of a batch job, and stays until the scheduler knows how it ended."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress

from gpuloom_executor.commands.supervision import records
from gpuloom_executor.commands.supervision.launch import MAX_PROCESS_IDS, Launch
from gpuloom_executor.commands.supervision.lifeline import Lifeline
from gpuloom_executor.commands.supervision.spawn import Child
from gpuloom_supervisor import processes
from gpuloom_supervisor.channel import Channel
from gpuloom_supervisor.job import SIGNALLED, End
from gpuloom_supervisor.memory import own_peak_kib
from gpuloom_supervisor.monitor import LINGER_S, Events, Monitor, Started
from gpuloom_supervisor.output import Output

#: These signals are blocked from the start, and make a supervisor stop its job.
TERMINATING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
_TERMINATED = "its supervisor was terminated, as when the machine shuts down"
#: An end that the scheduler has committed by this time need not be forced to the node's disk too.
_SYNC_AFTER_S = 0.25
_CHECK_S = 1.0
#: Once its end is on the disk, a supervisor leaves it to the next executor after this long, or after the
#: shorter time if it was terminated.
_PATIENCE_S, _TERMINATED_PATIENCE_S = 3600.0, 3.0


def supervise(channel: int, record: int, log: int) -> int:
    """Run the job that the executor describes on the channel, and return this process's exit status."""
    processes.redirect((1, 2), to=log)
    os.close(log)
    try:
        os.setsid()
        processes.adopt_orphans()
        _Supervisor(Channel(socket.socket(fileno=channel)), records.Writer(record)).run()
    except Exception as error:
        with suppress(OSError):
            os.write(2, _line(f"the job's supervisor failed: {error!r}"))
        return 1
    return 0


class _Supervisor:
    def __init__(self, channel: Channel, record: records.Writer) -> None:
        self._channel, self._record = channel, record
        self._events: Events = Events()
        self._terminated = threading.Event()
        self._process_ids: list[int] = []

    def run(self) -> None:
        if (message := next(iter(self._channel), None)) is None:
            return  # the executor died first
        confirmed_at, launch = message[0], Launch(*message[1:])
        self._lifeline = Lifeline(launch, confirmed_at, self._channel, self._events)
        end = self._run_command(launch)
        self._record.write_end(end, sync=False)
        self._lifeline.tell_end(end)
        if not self._lifeline.is_recorded.wait(_SYNC_AFTER_S):
            self._stay_until_recorded(end, launch.record)
        if self._lifeline.is_recorded.is_set():
            records.remove(launch.record)

    def _run_command(self, launch: Launch) -> End:
        child = failure = None
        self._output = Output(1, launch.account[0] if launch.account else None)
        self._record.write_processes([], self._output.name)
        if self._lifeline.permit_s() <= 0:
            failure = End("lost", reason="its node stalled before starting it")
        else:
            try:
                child = Child(launch, self._output.writer)
            except OSError as error:
                failure = End("failed", reason=f"cannot start a process: {error.strerror}", declined=True)
        self._output.start()
        self._lifeline.start()
        threading.Thread(target=self._await_termination, daemon=True).start()
        if child is not None:
            end = self._monitor(launch, child.pid)
            self._output.flush()
            if (failure := child.failure()) is None:
                return end
        assert failure is not None
        self._say(failure.reason)
        return failure

    def _monitor(self, launch: Launch, pid: int) -> End:
        stop_at = time.monotonic() + launch.time_limit_s if launch.time_limit_s else None
        end = Monitor(
            launch.job_id,
            Started(pid, stop_at, launch.grace_s, own_peak_kib()),
            self._events,
            self._say,
            on_sample=self._note_processes,
            permit_s=self._lifeline.permit_s,
        ).run()
        # A shutdown signals every process at once, and the command may die before this process hears of it.
        wait_s = LINGER_S if end.exit_status == SIGNALLED + signal.SIGTERM else 0
        if end.outcome == "failed" and self._terminated.wait(wait_s):
            return end._replace(outcome="lost", reason=_TERMINATED)
        return end

    def _note_processes(self, process_ids: list[int]) -> None:
        if (process_ids := process_ids[:MAX_PROCESS_IDS]) != self._process_ids:
            self._process_ids = process_ids
            self._record.write_processes(process_ids, self._output.name)
            self._lifeline.tell_processes(process_ids)

    def _say(self, text: str) -> None:
        self._output.flush(_line(text))

    def _await_termination(self) -> None:
        signal.sigwait(TERMINATING)
        self._terminated.set()
        self._events.put(("stop", _TERMINATED, "lost"))

    def _stay_until_recorded(self, end: End, path: str) -> None:
        is_durable, began = self._record.write_end(end, sync=True), time.monotonic()
        # A record is removed by an executor that has reported it, or with the whole state folder.
        while not self._lifeline.is_recorded.wait(_CHECK_S) and os.path.exists(path):
            is_durable = is_durable or self._record.write_end(end, sync=True)
            patience_s = _TERMINATED_PATIENCE_S if self._terminated.is_set() else _PATIENCE_S
            if is_durable and time.monotonic() - began > patience_s:
                return


def _line(text: str) -> bytes:
    return f"gpuloom: {text}\n".encode(errors="backslashreplace")
