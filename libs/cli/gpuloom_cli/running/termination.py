"""Lets a profiled run write its page when it is ended by SIGTERM, as `timeout` and `kill` end it."""

import os
import signal
from collections.abc import Callable


def before_termination(finish: Callable[[], None]) -> None:
    """Call `finish` before SIGTERM ends this process. The script may still set a handler of its own."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            finish()
        finally:
            signal.raise_signal(number)

    def restore() -> None:
        if signal.getsignal(signal.SIGTERM) is handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handle)
        os.register_at_fork(after_in_child=restore)
