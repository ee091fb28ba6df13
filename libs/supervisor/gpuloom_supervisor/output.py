"""Copies a job's output from a pipe to its log.

A command that had the log itself would empty it with `echo > /dev/stderr`, which opens the file afresh.
"""

import os
import select
import subprocess
import threading
from contextlib import suppress

from gpuloom_supervisor import processes

#: One read of this size empties the pipe.
_MOST_BYTES = 1 << 20
#: Waits in the background for its input to end, and then copies the pipe whose descriptor is the argument.
_STANDBY = 'exec 3<&0 4</proc/self/fd/"$1"; { read -r _ <&3; exec cat <&4; } &'


class Output:
    def __init__(self, log: int, owner_id: int | None) -> None:
        """`owner_id` is the user who must be able to open the pipe again, if that is another user."""
        self._log = log
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        if owner_id is not None:
            os.fchown(self.writer, owner_id, -1)
        #: The pipe as /proc shows it among a process's descriptors.
        self.name = os.readlink(f"/proc/self/fd/{self.writer}")
        self._lost_bytes = 0
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start copying. Call it after the last fork."""
        threading.Thread(target=self._follow, daemon=True).start()

    def outlast_this_process(self) -> None:
        """Have `cat` take over the copying if this process dies, so that SIGPIPE does not end the job."""
        tether, _held_until_exit = os.pipe()
        command = ["/bin/sh", "-c", _STANDBY, "gpuloom-log", str(self._reader)]
        with processes.not_adopting():  # or it would count as one of the job's processes
            subprocess.run(
                command,
                stdin=tether,
                stdout=self._log,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._reader],
                cwd="/",
                check=False,
            )
        os.close(tether)

    def flush(self, then: bytes = b"") -> None:
        """Copy what the job has written so far, and add `then` to the log."""
        with self._lock:
            with suppress(BlockingIOError):
                then = os.read(self._reader, _MOST_BYTES) + then
            self._append(then)

    def _follow(self) -> None:
        readable = select.poll()
        readable.register(self._reader, select.POLLIN)
        while readable.poll():
            self.flush()

    def _append(self, data: bytes) -> None:
        """Write to the log. What a full disk refuses is dropped, so that the job runs on."""
        try:
            if self._lost_bytes:
                note = f"\ngpuloom: the node could not write {self._lost_bytes:,} bytes of output here\n"
                os.write(self._log, note.encode())
                self._lost_bytes = 0
            while data:
                data = data[os.write(self._log, data) :]
        except OSError:
            self._lost_bytes += len(data)
