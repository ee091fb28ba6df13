"""The process that waits for a share, starts the command in it, and is the ancestor of all that follows.

The supervisor waits outside the caller's process group, and then leaves the session, so that what kills the
launcher or the command spares it. The command is in the caller's group, so the terminal treats it as usual.
"""

import os
import queue
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from gpuloom.v1 import scheduler_pb2 as pb
from gpuloom_rpc.errors import GpuloomError
from gpuloom_supervisor import logs, processes
from gpuloom_supervisor.channel import Channel
from gpuloom_supervisor.holder import Holder
from gpuloom_supervisor.job import FAILED, NO_ROOM, SIGNALLED, TRANSIENT_ERRORS, End, Job, Outcome, Share
from gpuloom_supervisor.memory import own_peak_kib
from gpuloom_supervisor.monitor import Events, Started
from gpuloom_supervisor.output import Output

_POLL_S = 0.25
_EXPLAIN_EVERY_S = 5.0


class _NotStarted(Exception):
    def __init__(self, status: int, why: str = "", outcome: Outcome = "cancelled") -> None:
        self.status, self.why = status, why
        #: Only a command that was tried has a status of its own.
        self.end = End(outcome, status if outcome == "failed" and status != FAILED else None, reason=why)


class Supervisor:
    def __init__(
        self, job: Job, channel: Channel, group: int, mask: Collection[int], inherited: list[int]
    ) -> None:
        """`group`, `mask` and `inherited` are the caller's process group, blocked signals and descriptors."""
        self._job, self._channel = job, channel
        self._group, self._mask, self._inherited = group, mask, inherited
        self._events: Events = queue.SimpleQueue()
        self._is_detached = False
        self._log: logs.LogCopy | None = None

    def run(self) -> None:
        processes.adopt_orphans()
        threading.Thread(target=self._listen, daemon=True).start()
        share = None
        try:
            share = self._job.open_share("")
            record = share.submit()
            self._channel.send("job", record.id)
            if record.state == pb.JOB_STATE_QUEUED and self._job.no_wait:
                for line in share.why_waiting():
                    self._say(line)
                raise _NotStarted(NO_ROOM, "there is no room now, and --no-wait was given")
            if self._job.detach:
                self._detach(share, record)
            environment = self._wait(share, record)
            if self._is_detached:
                self._log = logs.LogCopy(self._job.state, record.id, share.append_log, self._output.flush)
            pid = self._start(environment)
        except (_NotStarted, GpuloomError) as error:
            self._give_up(share, error)
            return
        # The scheduler fills in the cluster's longest time, if the caller gave none.
        limit_s = self._job.time_limit_s or record.request.time_limit_s
        started = Started(pid, time.monotonic() + limit_s if limit_s else None, share.grace_s, own_peak_kib())
        self._channel.send("started", *started)
        if not self._is_detached:
            self._leave_session()
            processes.redirect(self._inherited)
        Holder(share, self._events, self._say, self._finish, self._log).run(started)

    def _give_up(self, share: Share | None, error: _NotStarted | GpuloomError) -> None:
        failure = error if isinstance(error, _NotStarted) else _NotStarted(FAILED, str(error), "failed")
        if failure.why:
            self._say(failure.why)
        if self._log:
            self._log.finish(1.0)
        if share:
            with suppress(GpuloomError):  # an unreleased share expires
                share.release(failure.end.message(), timeout_s=1.0)
        self._finish(failure.status)

    def _wait(self, share: Share, record: pb.Job) -> dict[str, str]:
        """Wait for the job to be placed, saying why whenever that changes. Return its environment."""
        said: list[str] = []
        explain_at, has_waited = 0.0, False
        while True:
            self._pause(_POLL_S if has_waited else 0)
            lines = said
            try:
                record = share.renew() if has_waited else record
                if record.state == pb.JOB_STATE_RUNNING:
                    environment = share.environment(record, has_waited=has_waited)
                    self._pause(0)
                    if said:
                        self._say(f"{record.id} is starting")
                    return environment
                if record.state != pb.JOB_STATE_QUEUED:
                    raise _NotStarted(
                        FAILED, f"{record.id} did not start: {record.reason or 'it was released'}"
                    )
                if time.monotonic() >= explain_at:
                    lines, explain_at = share.why_waiting(), time.monotonic() + _EXPLAIN_EVERY_S
            except TRANSIENT_ERRORS:
                lines, explain_at = [f"{record.id} is waiting for the scheduler to come back"], 0.0
            if lines != said:
                for line in lines:
                    self._say(line)
            said, has_waited = lines, True

    def _pause(self, seconds: float) -> None:
        """Sleep, but give up on the job if a signal arrives or the launcher has died."""
        with suppress(queue.Empty):
            match self._events.get(timeout=seconds):
                case ("signal", number, _):
                    raise _NotStarted(SIGNALLED + number)
                case ("orphaned",) if not self._is_detached:
                    raise _NotStarted(FAILED)

    def _start(self, environment: dict[str, str]) -> int:
        command = self._job.command
        try:
            if not self._is_detached:
                self._join_group()
            return processes.spawn(command, environment, self._mask)
        except OSError as error:
            raise _NotStarted(*processes.why_not_started(command[0], error), "failed") from None

    def _join_group(self) -> None:
        """Rejoin the caller's process group, from within which the command must start.

        If the command exited while its parent was in another group of the session, the kernel could take
        the caller's group for newly orphaned, and send it SIGHUP.
        """
        if self._group:
            os.setpgid(0, self._group)

    def _leave_session(self) -> None:
        with suppress(OSError):
            self._join_group()  # the leader of a group may not start a session
            os.setsid()

    def _detach(self, share: Share, record: pb.Job) -> None:
        log = logs.create(self._job.state, record.id)
        for line in share.why_waiting() if record.state == pb.JOB_STATE_QUEUED else ():
            self._say(line)
        self._leave_session()
        processes.redirect({0, *self._inherited})
        self._output = Output(log, None)
        self._output.outlast_this_process()
        self._output.start()
        processes.redirect((1, 2), to=self._output.writer)
        self._is_detached = True
        threading.Thread(target=self._stop_on_request, daemon=True).start()
        self._channel.send("detached")

    def _listen(self) -> None:
        for message in self._channel:
            self._events.put(tuple(message))
        self._events.put(("orphaned",))

    def _stop_on_request(self) -> None:
        """Take the signals of a detached job, whose supervisor is the only `gpuloom exec` in `ps`."""
        while True:
            self._events.put(("signal", signal.sigwait({signal.SIGTERM, signal.SIGINT}), False))

    def _say(self, text: str) -> None:
        if self._is_detached:
            self._job.say(text)
            self._output.flush()
        else:
            self._channel.send("say", text)

    def _finish(self, status: int) -> None:
        if self._is_detached:
            self._say(f"exit status {status}")
        self._channel.send("exit", status)
