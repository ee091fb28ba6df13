"""Starts a command, and keeps hold of every process that descends from it."""

import ctypes
import errno
import os
import shutil
import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

from gpuloom_supervisor import procfs
from gpuloom_supervisor.job import NOT_FOUND, NOT_RUNNABLE, SIGNALLED

Result = TypeVar("Result")

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Make orphaned descendants this process's children, so that `os.wait` fails only when none is left."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, "cannot adopt the command's orphans")


@contextmanager
def not_adopting() -> Iterator[None]:
    """Undo `adopt_orphans` for the block."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 0, "cannot stop adopting orphans")
    try:
        yield
    finally:
        adopt_orphans()


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that forked it ends. A change of user undoes this."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, "cannot tie the command to its supervisor")


def _prctl(option: int, value: int, failure: str) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), failure)


def why_not_runnable(program: str, path: str | None = None) -> tuple[int, str] | None:
    """Return the exit status and the message for a program that `path`, or else PATH, does not lead to."""
    if shutil.which(program, path=path) is not None:
        return None
    if os.sep in program and os.path.exists(program):
        return NOT_RUNNABLE, f"cannot run {program}: it is not an executable file"
    return NOT_FOUND, f"cannot run {program}: command not found"


def why_not_started(program: str, error: OSError) -> tuple[int, str]:
    """Return the exit status and the message for an error from `spawn` or `execute`."""
    status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    return status, f"cannot run {program}: {error.strerror}"


def spawn(command: Sequence[str], environment: Mapping[str, str], mask: Collection[int]) -> int:
    """Start a command as a shell would: it inherits descriptors and signals, and sh runs a bare script."""

    def start(program: str, arguments: list[str]) -> int:
        python_ignores = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawn(program, arguments, environment, setsigmask=mask, setsigdef=python_ignores)

    return _as_a_shell(start, command, None)


def execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command, which is found by the PATH of its own environment."""

    def start(program: str, arguments: list[str]) -> NoReturn:
        os.execve(program, arguments, environment)

    _as_a_shell(start, command, environment.get("PATH", os.defpath))


def _as_a_shell(
    start: Callable[[str, list[str]], Result], command: Sequence[str], path: str | None
) -> Result:
    if (program := shutil.which(command[0], path=path)) is None:
        raise FileNotFoundError(errno.ENOENT, "command not found")
    try:
        return start(program, list(command))
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        with open(program, "rb") as file:
            if b"\0" in file.readline(256):
                raise
        return start("/bin/sh", ["/bin/sh", program, *command[1:]])


def descendants() -> list[int]:
    """Return the processes that descend from this one, with each parent before its children."""
    return procfs.with_descendants([os.getpid()])[1:]


def freeze() -> None:
    """Pause every descendant, including those that are forked meanwhile."""
    paused: set[int] = set()
    while found := [pid for pid in descendants() if pid not in paused]:
        send(found, signal.SIGSTOP)
        paused.update(found)


def send(process_ids: Collection[int], *numbers: int) -> None:
    for pid in process_ids:
        for number in numbers:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def fill_standard_descriptors() -> None:
    """Occupy closed standard descriptors, so that no socket gets one. The command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def inherited_descriptors() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the descriptor that listed the folder is closed by now
            if os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def redirect(descriptors: Collection[int], to: int | None = None) -> None:
    """Point the descriptors at `to`, or else at /dev/null, so that no pipe's reader waits on this process."""
    target = os.open(os.devnull, os.O_RDWR) if to is None else to
    for descriptor in descriptors:
        os.dup2(target, descriptor)
    if to is None:
        os.close(target)


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else SIGNALLED - code
