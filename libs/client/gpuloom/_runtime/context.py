"""The state that all of a process's lazy work shares: its settings, cost model, runner and report.

`gpuloom run` imports this before the script's first line, so it loads neither NumPy nor the compiler.
"""

from __future__ import annotations

import os
import resource
import sys
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gpuloom._compat import cpython
from gpuloom._runtime.cost_model import CostModel
from gpuloom._runtime.report import Report

if TYPE_CHECKING:
    from gpuloom._runtime.runner import Runner
    from gpuloom_compiler.ir.nodes import Program

#: Under a lower limit on memory, LLVM alone would take over a tenth of what the script may need.
_MIN_LIMIT_GIB = 2


class Context:
    def __init__(self, environ: Mapping[str, str]) -> None:
        #: Smaller arrays and frames are the libraries' plain objects.
        self.min_elements = _min_elements(environ.get("GPULOOM_MIN_ELEMENTS") or "65536")
        self.costs = CostModel(always_fuse=environ.get("GPULOOM_ALWAYS_FUSE", "") not in ("", "0"))
        self.costs.on_no_room = lambda: self.stop_compiling("a ulimit leaves no room for LLVM")
        #: Whether the script's loops are compiled where that pays, always or never.
        self.compiles_loops = _choice(environ, "GPULOOM_COMPILE_LOOPS", ("auto", "always", "never"))
        #: Stores the globals that a running compiled loop has assigned. None while none runs.
        self.publish_loop_state: Callable[[], None] | None = None
        #: None unless `gpuloom run` or a benchmark wants one.
        self.report: Report | None = None
        #: Whether the real library repeats each recorded call, for `run --check`.
        self.is_checking = False
        #: Whether code that is not instrumented may be given lazy arrays, as after `import gpuloom.pandas`.
        self.arrays_escape = False
        #: Whether a script's large arrays are left to NumPy until they would repay loading the front end.
        self.defers_arrays = False
        #: The thread in which instrumented code is recording. It will say when other code is about to run, so
        #: its work on shared memory may stay pending until then.
        self.guarded_thread: int | None = None
        #: Whether such work may be pending, or a copy of shared memory may be on a device.
        self.reads_shared_memory = False
        #: Whether pending work or the pool of buffers may be holding much memory that the script has dropped.
        self.holds_spare_memory = False
        #: Frees what pending frames hold of dropped memory. None until a frame is next dropped.
        self.release_frames: Callable[[], None] | None = None
        #: Checks that came due in a finaliser, where their errors would have been lost.
        self.overdue_checks: list[Callable[[], None]] = []
        #: Checks whose errors a running `try` would catch, by the id of its frame and its line.
        self.checks_after_try: dict[tuple[int, int], list[Callable[[], None]]] = {}
        #: The open blocks of the script that would catch a MemoryError.
        self.memory_error_handlers = 0
        #: Whether the script can tell a view from an array that owns its memory, as results then must.
        self.results_own_memory = False
        #: Whether the script will compare, round or sort the result of the expression that is running.
        self.foresees_discrete_use = False
        #: Held while the graph of pending work changes or is computed.
        self.lock = threading.RLock()
        #: The program that ran last, for `explain`. None if NumPy did the work.
        self.latest_program: Program | None = None
        #: What returns the latest scalar or small result, and the program that made it.
        self.latest_result: tuple[Callable[[], object], Program | None] = lambda: None, None
        #: Makes the runner when the first program needs it. None means this process.
        self.make_runner: Callable[[], Runner] | None = None
        self.active_runner: Runner | None = None
        #: Whether the user has asked for the work to run on a cluster.
        self.runs_on_cluster = False
        self._inherited: list[Runner | None] = []
        self._noted: set[str] = set()

    @property
    def is_guarded(self) -> bool:
        return self.guarded_thread == threading.get_ident()

    def note(self, sentence: str) -> None:
        """Tell the user why something is not fused: in the summary if there will be one, or else in a log."""
        if self.report is not None:
            self.report.notes.append(sentence)
        else:
            import logging

            logging.getLogger("gpuloom").warning("gpuloom: %s", sentence)

    def note_once(self, sentence: str) -> None:
        if sentence not in self._noted:
            self._noted.add(sentence)
            self.note(sentence)

    def stop_compiling(self, reason: str) -> None:
        """Leave to NumPy and pandas all later work that they can do."""
        self.costs.can_compile = False
        self.note_once(f"NumPy and pandas took over, because {reason}.")

    def check_python(self) -> None:
        """Turn laziness off if this Python's internals are not what gpuloom assumes, or memory is short."""
        if self.min_elements < sys.maxsize and (reason := _tight_limit() or cpython.self_test()) is not None:
            self.min_elements = sys.maxsize
            self.note(f"Nothing was fused, because {reason}.")

    def run_overdue_checks(self) -> None:
        while self.overdue_checks:
            self.overdue_checks.pop(0)()

    def count_fallback(self, name: str) -> None:
        """Note a call that the library takes. Call it once the arguments have been computed."""
        if self.report is not None:
            self.report.count_fallback(name)

    def count_unfused(self, operations: int) -> None:
        """Note operations that could have been fused, but would not have repaid it."""
        if self.report is not None:
            self.report.count_unfused(operations)

    def after_fork(self) -> None:
        """A child computes in its own process. It keeps its parent's runner, so as never to close it."""
        self.lock.release()
        self._inherited.append(self.active_runner)
        self.make_runner = self.active_runner = None
        self.report, self.is_checking = None, False


def _tight_limit() -> str | None:
    """Return why LLVM would take too much of the memory that this process may have, or None."""
    for kind, option in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if 0 <= (limit := resource.getrlimit(kind)[0]) < _MIN_LIMIT_GIB << 30:
            return f"`ulimit {option}` allows {limit >> 20} MiB, and fusing needs {_MIN_LIMIT_GIB} GiB"
    return None


def _choice(environ: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    if (setting := environ.get(name) or choices[0]) not in choices:
        raise ValueError(f"{name} is {setting!r}; it must be one of {', '.join(choices)}")
    return setting


def _min_elements(setting: str) -> int:
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"GPULOOM_MIN_ELEMENTS is {setting!r}; it must be a whole number, 1 or more")
    return int(setting)


context = Context(os.environ)
os.register_at_fork(
    before=context.lock.acquire, after_in_parent=context.lock.release, after_in_child=context.after_fork
)
