"""GPU time and energy for each person: metered from heartbeats where they can be, and estimated elsewhere."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from gpuloom_perf.devices.readings import GpuReport
from gpuloom_placement.core.cluster import Node
from gpuloom_rpc.errors import CancelledError, GpuloomError
from gpuloom_scheduler.ledger.allocations import AllocationKey
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.nodes.idleness import is_idle
from gpuloom_scheduler.nodes.occupancy import GpuUse
from gpuloom_scheduler.queue.teams import team_key

#: A reading is applied to at most this much of the time since the reading before it.
_LONGEST_STEP_S = 5.0
_REPORTS_AT_ONCE = 2
#: One save sums this many allocations in a commit, in at most this many commits.
_SUMMED_AT_ONCE, _SUMMING_COMMITS = 1000, 10
_ASK_IF_WANTED_S = 0.1

#: By allocation: joules, and the seconds with power readings and the idle ones, as means over its GPUs.
Readings = Mapping[AllocationKey, tuple[float, ...]]


@dataclass(slots=True)
class Usage:
    """The fields of the proto message `OwnerUsage`."""

    owner: str
    team: str
    jobs: int = 0
    gpu_s: float = 0.0
    measured_energy_j: float = 0.0
    estimated_energy_j: float = 0.0
    idle_gpu_s: float = 0.0


@dataclass(frozen=True, slots=True)
class DayUsage:
    """The fields of the proto message of the same name."""

    day: int
    gpu_s: float
    idle_gpu_s: float
    measured_energy_j: float
    estimated_energy_j: float


class History(Protocol):
    def days(self, first_day: int, last_day: int, now: float) -> list[DayUsage]: ...
    def sums(
        self, start: float, end: float, now: float, is_wanted: Callable[[], bool]
    ) -> Iterable[Usage]: ...


class UsageMeter:
    """Meters allocations and reports usage. Thread-safe; `meter` never touches the store."""

    def __init__(self, journal: Journal, history: History, wall: Callable[[], float]) -> None:
        self._journal = journal
        self._history = history
        self._wall = wall
        self._unsaved: dict[AllocationKey, tuple[float, ...]] = {}
        self._metered_at: dict[str, float] = {}  # by node
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._reporting = threading.Semaphore(_REPORTS_AT_ONCE)

    def meter(self, node: Node, reports: Sequence[GpuReport], uses: Sequence[GpuUse]) -> None:
        """Divide each board's power since the last heartbeat among those on it, by their shares."""
        now = self._wall()
        with self._lock:
            step_s = min(now - self._metered_at.get(node.name, now), _LONGEST_STEP_S)
            self._metered_at[node.name] = now
            for report in reports if step_s > 0 else ():
                gpu, use = node.gpus[report.index], uses[report.index]
                # A MIG instance's reading is its whole board's.
                power_w = (
                    report.reading.power_w if report.reading and not gpu.uuid.startswith("MIG-") else None
                )
                unleased = sum(each.memory_mib or 0 for each in use.unleased) / max(gpu.memory_mib, 1)
                total = unleased + sum(holder.share for holder in use.holders)
                for holder in (each for each in use.holders if each.share):
                    joules = holder.share / total * (power_w or 0.0) * step_s / len(holder.allocations)
                    own_s = step_s / holder.gpu_count
                    reading = joules, own_s * (power_w is not None), own_s * is_idle(holder, report, use)
                    if any(reading):
                        _add(self._unsaved, dict.fromkeys(holder.allocations, reading))

    def save(self) -> None:
        """Save the readings, and add the allocations that can get no more to the daily totals."""
        with self._saving:
            now = self._wall()
            with self._lock:
                readings, self._unsaved = self._unsaved, {}
            try:
                if readings:
                    self._journal.add_readings(readings)
            except BaseException:
                with self._lock:
                    _add(self._unsaved, readings)
                raise
            for _ in range(_SUMMING_COMMITS):
                if self._journal.sum_usage(now, _SUMMED_AT_ONCE) < _SUMMED_AT_ONCE:
                    break

    def save_if_possible(self) -> None:
        """Save, and ignore a failure of the store. Time whose energy was not saved is estimated."""
        with suppress(GpuloomError):
            self.save()

    def between(self, start: float, end: float, is_wanted: Callable[[], bool] = lambda: True) -> list[Usage]:
        """Return each user's usage, most GPU time first. Reports take turns, and stop when not wanted."""
        with self._turn(is_wanted):
            self.save_if_possible()
            rows = sorted(self._history.sums(start, end, self._wall(), is_wanted), key=_most_first)
        totals: dict[tuple[str, str], Usage] = {}
        for row in rows:  # a team that was spelt in several cases gets one row
            total = totals.setdefault((row.owner, team_key(row.team)), Usage(row.owner, row.team))
            for name in ("jobs", "gpu_s", "measured_energy_j", "estimated_energy_j", "idle_gpu_s"):
                setattr(total, name, getattr(total, name) + getattr(row, name))
        return sorted(totals.values(), key=_most_first)

    def by_day(
        self, first_day: int, last_day: int, is_wanted: Callable[[], bool] = lambda: True
    ) -> list[DayUsage]:
        """Return everyone's usage on each day, from the readings that have been saved."""
        with self._turn(is_wanted):
            return self._history.days(first_day, last_day, self._wall())

    @contextmanager
    def _turn(self, is_wanted: Callable[[], bool]) -> Iterator[None]:
        while not self._reporting.acquire(timeout=_ASK_IF_WANTED_S):
            if not is_wanted():
                raise CancelledError("the caller has left")
        try:
            if not is_wanted():
                raise CancelledError("the caller has left")
            yield
        finally:
            self._reporting.release()


def _most_first(usage: Usage) -> tuple[float, str, str]:
    return -usage.gpu_s, usage.owner, usage.team


def _add(total: dict[AllocationKey, tuple[float, ...]], readings: Readings) -> None:
    for key, amounts in readings.items():
        total[key] = tuple(map(sum, zip(total.get(key, (0.0,) * len(amounts)), amounts, strict=True)))
