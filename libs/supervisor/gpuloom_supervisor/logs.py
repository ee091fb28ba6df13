"""The output of detached jobs. A job's supervisor locks the log while it lives, which readers can test."""

import fcntl
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpuloom_rpc.errors import FailedPreconditionError, GpuloomError, InvalidArgumentError, NotFoundError
from gpuloom_rpc.settings import load_settings
from gpuloom_supervisor.job import TRANSIENT_ERRORS

_POLL_S = 0.2
_COPY_S = 0.5
#: A node that has no executor is asked again after this long.
_NO_EXECUTOR_S = 10.0
_CHUNK_BYTES = 1 << 20


def create(state: Path | None, job_id: str) -> int:
    """Make a job's log, and return a descriptor that appends. The lock is on one that no child inherits."""
    path = _path(state, job_id)
    try:
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        fcntl.flock(os.open(path, os.O_RDWR), fcntl.LOCK_EX)
    except OSError as error:
        raise FailedPreconditionError(f"cannot write the job's log to {path}: {error.strerror}") from None
    return log


class LogCopy:
    """Sends a log to the node's executor as it grows, so that it can be read from other machines."""

    def __init__(
        self,
        state: Path | None,
        job_id: str,
        append: Callable[[int, bytes], int | None],
        flush: Callable[[], object],
    ) -> None:
        """`flush` brings the log up to date with what the job has written."""
        self._path, self._append, self._flush = _path(state, job_id), append, flush
        self._is_complete = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self, wait_s: float) -> None:
        """Note that the log will not grow, and wait for the rest of it to be sent."""
        self._flush()
        self._is_complete.set()
        self._thread.join(wait_s)

    def _run(self) -> None:
        with suppress(OSError), self._path.open("rb", buffering=0) as file:
            offset = 0
            while True:
                is_last, pause_s = self._is_complete.is_set(), _COPY_S
                try:
                    while data := os.pread(file.fileno(), _CHUNK_BYTES, offset):
                        if (size := self._append(offset, data)) in (None, offset):
                            pause_s = _NO_EXECUTOR_S
                            break
                        offset = size or 0
                except TRANSIENT_ERRORS:
                    time.sleep(_COPY_S)
                    continue
                except GpuloomError:
                    pause_s = _NO_EXECUTOR_S
                if is_last:
                    return
                self._is_complete.wait(pause_s)


def show(state: Path | None, job_id: str, *, follow: bool) -> None:
    path = _path(state, job_id)
    try:
        file = path.open("rb")
    except OSError as error:
        raise NotFoundError(
            f"cannot read {path}: {error.strerror}; only `exec --detach` keeps a log, "
            "on the machine where it was typed, for the user who typed it"
        ) from None
    with file:
        while True:
            is_growing = follow and _is_locked(file)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
            if not is_growing:
                return
            time.sleep(_POLL_S)


def _path(state: Path | None, job_id: str) -> Path:
    if not re.fullmatch(r"[\w-]{1,128}", job_id, re.ASCII):
        raise InvalidArgumentError(f"{job_id!r} is not a job's id; `gpuloom jobs --all` lists them")
    return (state or load_settings().state) / "logs" / f"{job_id}.log"


def _is_locked(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
