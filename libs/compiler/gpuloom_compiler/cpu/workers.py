"""The pool of threads that help the calling thread to run a kernel."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue

from gpuloom_compiler.cpu import address_space
from gpuloom_compiler.runtime.errors import Cancelled
from gpuloom_perf.devices.host import schedulable_cores

_THREAD_NAME = "gpuloom-worker"


def is_worker() -> bool:
    return threading.current_thread().name == _THREAD_NAME


def allowed_cores() -> int:
    """Return `GPULOOM_THREADS`, or else the cores that this process's affinity and CPU quota allow."""
    if setting := os.environ.get("GPULOOM_THREADS"):
        if not setting.isdecimal() or not 0 < int(setting) <= 4096:
            raise ValueError(f"GPULOOM_THREADS is {setting!r}; it must be a whole number from 1 to 4096")
        return int(setting)
    return min(schedulable_cores(), _quota_cores())


@cache
def _quota_cores() -> int:
    # There may be no cgroup, or its quota may be "max".
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = file.read().split()
        return math.ceil(int(quota) / int(period))
    return sys.maxsize


class _Job:
    """Work that helpers may join until it is closed. The caller never waits for one that has not joined."""

    def __init__(self, work: Callable[[], int]) -> None:
        self.work: Callable[[], int] | None = work
        #: Each helper holds a lock while it works. Ctrl-C can leave a `Condition` locked, but not these.
        self.helping: list[threading.Lock] = []

    def help(self) -> None:
        with (lock := threading.Lock()):
            self.helping.append(lock)
            while (work := self.work) is not None and work():
                pass
            work = None

    def close(self) -> None:
        """Stop the work, and wait until no helper can touch the buffers any more."""
        self.work = None
        for lock in self.helping:
            with lock:
                pass


def _is_spawned() -> bool:
    """Return True if `multiprocessing` or joblib started this process.

    While such a child imports `__main__`, it has no parent on record and is marked as inheriting instead.
    """
    process = sys.modules.get("multiprocessing.process")
    return process is not None and (
        process.parent_process() is not None or hasattr(process.current_process(), "_inheriting")
    )


class _Allowance(threading.local):
    threads: int | None = None


_allowance = _Allowance()


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Limit the threads that this thread's kernels use, where another framework shares out the cores."""
    outer, _allowance.threads = _allowance.threads, threads
    try:
        yield
    finally:
        _allowance.threads = outer


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0
        self.is_forked = False
        #: Whether the system has refused another thread.
        self.is_full = False

    def after_fork(self) -> None:
        self.jobs, self.size, self.is_forked, self.is_full = SimpleQueue(), 0, True, False

    def offer(self, job: _Job, helpers: int) -> None:
        if _allowance.threads is not None:
            helpers = min(helpers, _allowance.threads - 1)
        elif is_confined():
            return
        while self.size < helpers and not self.is_full:
            self.is_full = not self._start_thread()  # the caller does whatever work is left
        for _ in range(min(helpers, self.size)):
            self.jobs.put(job)

    def _start_thread(self) -> bool:
        if not address_space.has_room_for_thread(self.size):
            return False
        try:
            threading.Thread(target=self.serve, name=_THREAD_NAME, daemon=True).start()
        except (RuntimeError, MemoryError):  # under a limit on processes, or at shutdown
            return False
        self.size += 1
        return True

    def serve(self) -> None:
        while True:
            self.jobs.get().help()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.after_fork)


def is_confined() -> bool:
    """Return True if a parent process shares out the cores, most likely one to each child."""
    return (_pool.is_forked or _is_spawned()) and not os.environ.get("GPULOOM_THREADS")


def thread_limit() -> int | None:
    """Return the number of threads that kernels have, if the system has refused them more."""
    return _pool.size + 1 if _pool.is_full else None


def share(work: Callable[[], int], threads: int, cancelled: Callable[[], bool] | None) -> None:
    """Call `work` on up to `threads` threads until it returns zero. Cancellation acts between calls."""
    job = _Job(work) if threads > 1 else None
    try:
        if job is not None:
            _pool.offer(job, threads - 1)
        while True:
            if cancelled is not None and cancelled():
                raise Cancelled("the run was cancelled")
            if not work():
                return
    finally:
        interruption = None
        while job is not None:  # even Ctrl-C must wait, or the buffers would be freed under the helpers
            try:
                job.close()
                break
            except BaseException as error:
                interruption = error
        if interruption is not None:
            raise interruption


def share_items(
    work: Callable[[int], None], items: Iterable[int], threads: int, cancelled: Callable[[], bool] | None
) -> None:
    """Call `work` for each item on up to `threads` threads. If a call fails, stop and raise its error."""
    left = iter(items)
    errors: list[Exception] = []

    def take() -> int:
        item = next(left, None)
        if item is None or errors:
            return 0
        try:
            work(item)
        except Exception as error:
            errors.append(error)
        return 1

    share(take, threads, cancelled)
    if errors:
        raise errors.pop()
