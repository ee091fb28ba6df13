"""Measures a kernel's power on a GPU, and detects whether the GPU was shared while the kernel ran.

NVML's power is an average over a second on most cards, and its energy counter moves about every 100 ms.
So a kernel has a power only once it has kept the card busy by itself for a whole window, in one launch or
in many back to back.
"""

import itertools
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from gpuloom_executor.monitoring.nvml import Card

POLL_INTERVAL_S = 0.2
WINDOW_S = 1.5
#: The fraction of a window for which the kernel must have been running.
MIN_DUTY = 0.9
#: NVML averages its power readings over this long.
_AVERAGED_S = 1.0
#: A reading this long before or after a run still counts as evidence of who shared the card.
_NEAR_S = 1.0
_MAX_READINGS = 3000


@dataclass(frozen=True, slots=True)
class Span:
    """The interval in which a run had the GPU, by the monotonic clock."""

    start: float
    end: float
    with_other_leases: bool = False


@dataclass(frozen=True, slots=True)
class _Reading:
    at: float
    energy_j: float | None
    power_w: float | None
    processes: int | None


@dataclass(frozen=True, slots=True)
class _Streak:
    """Runs of the same kernel, back to back."""

    work: Hashable
    start: float
    busy_s: float


class Meter:
    """Call `poll` from any thread. Call `measure` from one thread, with runs in the order that they ended."""

    def __init__(self, card: Card | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._card = card
        self._clock = clock
        self._readings: deque[_Reading] = deque(maxlen=_MAX_READINGS)
        self._streak: _Streak | None = None
        self._lock = threading.Lock()

    def poll(self) -> None:
        if (card := self._card) is None:
            return
        with self._lock:
            energy_j = power_w = None
            # A MIG instance's board draws power for its neighbours too.
            if not card.is_instance and (energy_j := card.energy_j()) is None:
                power_w = card.power_w()
            self._readings.append(_Reading(self._clock(), energy_j, power_w, card.processes()))

    def measure(self, span: Span, work: Hashable, kernel_us: float) -> tuple[bool, float | None]:
        """Return whether a run shared the GPU, and its kernel's watts if the run completes a window."""
        if not self._between(span.end, math.inf):
            self.poll()
        near = (
            self._between(span.start - _NEAR_S, span.end + _NEAR_S) or self._between(span.end, math.inf)[:1]
        )
        # The executor's worker is one of the processes.
        shared = span.with_other_leases or any((each.processes or 0) > 1 for each in near)
        earlier, self._streak = self._streak, None
        if shared:
            return True, None
        streaks = [_Streak(work, span.start, kernel_us / 1e6)]
        if earlier is not None and earlier.work == work:
            streaks.insert(0, _Streak(work, earlier.start, earlier.busy_s + kernel_us / 1e6))
        streak = next((s for s in streaks if s.busy_s >= MIN_DUTY * (span.end - s.start)), None)
        if streak is None or span.end - streak.start < WINDOW_S:
            self._streak = streak
            return False, None
        return False, _power_w(self._between(streak.start, span.end), streak.start)

    def _between(self, start: float, end: float) -> list[_Reading]:
        with self._lock:
            recent = list(itertools.takewhile(lambda each: each.at >= start, reversed(self._readings)))
        return [each for each in reversed(recent) if each.at <= end]


def _power_w(readings: Sequence[_Reading], start: float) -> float | None:
    counted = [(each.at, each.energy_j) for each in readings if each.energy_j is not None]
    if counted:
        (first_at, first_j), (last_at, last_j) = counted[0], counted[-1]
        usable = last_at - first_at >= _AVERAGED_S and last_j > first_j
        return (last_j - first_j) / (last_at - first_at) if usable else None
    settled = [each.power_w for each in readings if each.power_w and each.at >= start + _AVERAGED_S]
    return statistics.fmean(settled) if settled else None
