"""Each waiting job's place in line, and its start if every job ran to its time limit and no other came."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpuloom_placement.queue.entries import QueuedJob
from gpuloom_placement.queue.state import QueueState

#: Runs a copy of the queue in which only the given jobs wait, and yields their starts.
Rehearse = Callable[[list[QueuedJob]], Iterator[tuple[QueuedJob, float]]]

#: A forecast rehearses this many waiting jobs, and none in a cluster that runs more than the second number.
_REHEARSED, _MOST_REHEARSED_RUNS = 200, 10_000
#: With more jobs than the first number, a forecast outlives changes for a second, and the second per job.
_ALWAYS_FRESH, _FORECAST_S_PER_JOB = 32, 5e-5
#: Each running job adds this much, since a rehearsal copies them all, and open dashboards keep asking.
_FORECAST_S_PER_RUN = 1e-3
#: Within that time, a forecast is made again for a job that it lacks, but only this often.
_MOST_REMADE = 2


class Forecaster:
    """Keeps the latest forecast for as long as it will do."""

    def __init__(self, state: QueueState) -> None:
        self._state = state
        self._forecast: _Forecast | None = None
        #: When the latest forecast that was not merely for a new job was made, and how many followed it.
        self._made_s, self._remade = -math.inf, 0

    def of(self, entry: QueuedJob, now_s: float, rehearse: Rehearse) -> tuple[int, float | None]:
        if (serial := self._state.lanes.serial(entry)) is None:
            return 0, None
        forecast = self._covering(serial, now_s, rehearse)
        return forecast.of(entry, serial) if serial <= forecast.serials[-1] else (0, None)

    def line(self, now_s: float, rehearse: Rehearse) -> Iterator[QueuedJob]:
        """Return the jobs in the order of the places that `of` gives. Some may have left since."""
        lanes = self._state.lanes
        if not lanes.members:
            return iter(())
        forecast = self._covering(lanes.serial(next(reversed(lanes.members))) or 0, now_s, rehearse)
        return map(forecast.entries.__getitem__, forecast.line)

    def _covering(self, serial: int, now_s: float, rehearse: Rehearse) -> "_Forecast":
        """Return a recent forecast. It has the job of this number, unless too many were made lately."""
        state, forecast, waiting = self._state, self._forecast, len(self._state.lanes.members)
        reuse_s = 1 + _FORECAST_S_PER_JOB * waiting + _FORECAST_S_PER_RUN * len(state.running.runs)
        is_recent = 0 <= now_s - self._made_s < reuse_s
        if forecast and is_recent and (waiting > _ALWAYS_FRESH or not state.is_forecast_stale):
            if serial <= forecast.serials[-1] or self._remade == _MOST_REMADE:
                return forecast
            self._remade += 1
        else:
            self._made_s, self._remade = now_s, 0
        self._forecast, state.is_forecast_stale = _Forecast(state, now_s, rehearse), False
        return self._forecast


class _Forecast:
    def __init__(self, state: QueueState, now_s: float, rehearse: Rehearse) -> None:
        lanes, running = state.lanes, state.running
        rows, since_s, arrival, serials = lanes.every_job()
        ranks = state.rank(rows, now_s, (since_s, arrival))
        if state.reservation and state.reservation.is_firm:
            ranks.handicap[serials == lanes.serial(state.reservation.entry)] = -1
        #: The positions in `entries`, from the first in line to the last.
        self.line = line = ranks.order()
        self.entries = entries = list(lanes.members)
        self.serials, self._places = serials.copy(), np.zeros(len(rows), np.int64)
        self._places[line] = np.arange(1, len(line) + 1)
        self._starts: dict[QueuedJob, float] = {}
        first = [entries[at] for at in line[:_REHEARSED]]
        if not (running.with_limits or running.stopping) or len(running.runs) > _MOST_REHEARSED_RUNS:
            first = []
        self._rehearsed = set(first)
        #: The rehearsal is run only as far as questions require.
        self._rehearsal = rehearse(first) if first else iter(())

    def of(self, entry: QueuedJob, serial: int) -> tuple[int, float | None]:
        if entry in self._rehearsed:
            while entry not in self._starts and (step := next(self._rehearsal, None)):
                self._starts[step[0]] = step[1]
        return int(self._places[self.serials.searchsorted(float(serial))]), self._starts.get(entry)
