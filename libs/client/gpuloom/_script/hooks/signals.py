"""Makes a script's signal handler wait for the end of an array operation, as it does under NumPy.

Python runs a handler between any two lines, gpuloom's too. One that saves a checkpoint there would find an
array half written, and an error that it raises in a finaliser of gpuloom's would be lost. Ctrl-C with
Python's own handler still stops a kernel at once.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from gpuloom._compat import cpython
from gpuloom._runtime.context import context

#: The lock is kept from the main thread for this long at most, while a signal is on its way to it again.
#: A signal that lands just before that thread sleeps on the lock costs all of it, and is then sent once more.
_DELIVERY_S = 0.03


def deferring(handler: Any) -> Any:
    """Return what to give `signal.signal` in place of a script's handler."""
    is_users = callable(handler) and handler is not sys.modules["signal"].default_int_handler
    return _DeferringHandler(handler) if is_users and type(handler) is not _DeferringHandler else handler


class _DeferringHandler:
    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.__wrapped__ = handler
        #: Held while a signal is being sent again, and released by its delivery.
        self._undelivered = _thread.allocate_lock()

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __call__(self, number: int, frame: FrameType | None) -> Any:
        if cpython.holds_lock(context.lock) or any(map(cpython.is_own_finaliser, cpython.callers())):
            _thread.start_new_thread(self._send_again, (number,))  # `Thread.start` takes locks of its own
            return None
        if self._undelivered.locked():
            self._undelivered.release()
        if context.publish_loop_state is not None:
            context.publish_loop_state()
        return self.__wrapped__(number, frame)

    def _send_again(self, number: int) -> None:
        """Hold the graph's lock meanwhile, so that the signal comes before the next operation starts."""
        signal = sys.modules["signal"]
        with context.lock:
            if signal.getsignal(number) is self:
                self._undelivered.acquire(blocking=False)
                signal.pthread_kill(threading.main_thread().ident or 0, number)
                self._undelivered.acquire(timeout=_DELIVERY_S)
