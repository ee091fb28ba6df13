"""Moves waiting work along: settles dependencies, makes arrays' next tasks, and starts what fits.

Not thread-safe: `Scheduler` is its one writer.
"""

import logging
import time

from gpuloom_rpc.errors import UnavailableError
from gpuloom_scheduler.batch.arrays import Arrays
from gpuloom_scheduler.batch.dependencies import Dependencies
from gpuloom_scheduler.queue.dispatcher import Dispatcher

#: Starting tasks makes room for more in the queue, and a skipped job skips others. One call follows such
#: steps for this long, and the next sweep carries on.
_LONGEST_RUN_S = 0.1

log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, dependencies: Dependencies, arrays: Arrays, dispatcher: Dispatcher) -> None:
        self._dependencies, self._arrays, self._dispatcher = dependencies, arrays, dispatcher
        self._is_stuck = self._has_backlog = False

    def run_unless_behind(self) -> None:
        """Do as `run` does, but leave a backlog to the sweep. It would add up over many heartbeats."""
        if not self._has_backlog:
            self.run()

    def run(self, *, thorough: bool = False) -> None:
        """Start what fits. The change that made room is committed, so a failure waits for the next sweep.

        The queue bounds its own work for each pass. With `thorough`, it is given more passes.
        """
        stop_at = time.monotonic() + _LONGEST_RUN_S
        try:
            while True:
                self._dependencies.advance()
                self._arrays.advance()
                self._dispatcher.start_queued()
                is_behind = thorough and self._dispatcher.is_behind
                is_due = self._dependencies.due or self._arrays.due or is_behind
                if not is_due or time.monotonic() > stop_at:
                    break
            self._has_backlog = bool(is_due) or self._dispatcher.is_behind
        except UnavailableError as error:
            if not self._is_stuck:
                log.warning("queued jobs cannot start yet: %s", error)
            self._is_stuck = True
        else:
            self._is_stuck = False
