"""Samples the script's thread, to see inside loops that run as written and inside calls of libraries."""

import _thread
import sys
from collections import defaultdict
from collections.abc import Callable, Container
from time import perf_counter
from types import FrameType
from typing import NamedTuple

from gpuloom._compat import cpython
from gpuloom._runtime.line_profile import Place

_INTERVAL_S = 0.002


class Sample(NamedTuple):
    #: The statement whose time this is part of.
    owner: Place
    #: The innermost line of the script that was running.
    place: Place
    #: Whether a loop was going back to its top. Python stops for a sample only there and at calls.
    is_turning: bool
    #: The library's function that the line had called, if it is written in Python.
    callee: str


class Sampler:
    def __init__(self, files: Container[str], owner: Callable[[], Place | None]) -> None:
        self.seconds: defaultdict[Sample, float] = defaultdict(float)
        self._files, self._owner, self._thread = files, owner, _thread.get_ident()
        self._running, self._sampling = _thread.allocate_lock(), _thread.allocate_lock()
        self._running.acquire()
        self._sampling.acquire()
        # A script that lists or joins the threads of `threading` must not find this one.
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        self._running.release()
        self._sampling.acquire()

    def _run(self) -> None:
        try:
            last = perf_counter()
            while not self._running.acquire(timeout=_INTERVAL_S):
                now = perf_counter()
                if (sample := self._take()) is not None:
                    self.seconds[sample] += now - last
                last = now
        finally:
            self._sampling.release()

    def _take(self) -> Sample | None:
        frame: FrameType | None = sys._current_frames().get(self._thread)
        innermost, callee = frame, ""
        while frame is not None and frame.f_code.co_filename not in self._files:
            module, name = frame.f_globals.get("__name__"), frame.f_code.co_qualname
            if type(module) is str and module.startswith("gpuloom"):
                if name == "reach":  # the line has begun, but is not yet the owner of the time
                    return None
                callee = ""
            elif type(module) is str and module in sys.modules and "<" not in name and name != "__getattr__":
                callee = f"{module}:{name}"
            frame = frame.f_back
        if frame is None or (owner := self._owner()) is None:
            return None
        is_statement = frame.f_code.co_name == "<module>" or not frame.f_code.co_name.startswith("<")
        is_turning = frame is innermost and is_statement and "BACKWARD" in cpython.current_instruction(frame)
        return Sample(owner, (frame.f_code.co_filename, frame.f_lineno or owner[1]), is_turning, callee)
