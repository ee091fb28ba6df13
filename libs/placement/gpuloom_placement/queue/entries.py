"""The jobs that a queue holds, waiting and running, and the operator's rules for it."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuloom_placement.core.cluster import Demand, Placement, tally
from gpuloom_placement.core.free_capacity import FreeNode
from gpuloom_placement.core.placer import Profile

#: A job that is this far past its time limit has no known end.
OVERRUN_S = 300.0
#: The same holds this long after a job was told to stop, which allows for a long grace period.
_STOPPING_S = 3600.0


@dataclass(eq=False, slots=True)
class QueuedJob:
    """A job as the queue knows it. Its fields must not change while it is waiting or running."""

    #: The caller's own record of the job.
    job: Any
    demand: Demand
    replicas: int
    since_s: float
    priority: int = 0
    team: str = ""
    profile: Profile | None = None
    #: The milli-GPU charged to quotas and fair share. None charges the job's share of compute.
    charge_milli: int | None = None
    #: Orders jobs that have waited equally long.
    arrival: int = 0
    user: str = ""
    time_limit_s: float | None = None
    preemptible: bool = False

    @property
    def gpu_milli(self) -> int:
        if self.charge_milli is not None:
            return self.charge_milli
        return self.replicas * self.demand.gpu_count * self.demand.gpu_milli

    @property
    def longest_s(self) -> float:
        return self.time_limit_s or math.inf


@dataclass(frozen=True)
class QueueRules:
    #: The most that each listed team may hold, in milli-GPU.
    quotas: Mapping[str, int] = field(default_factory=dict)
    #: Each team's weight in fair sharing. A team that is not listed weighs one.
    shares: Mapping[str, float] = field(default_factory=dict)
    #: The most that any one user may hold in milli-GPU, and the most jobs that they may run at once.
    user_quota_milli: int | None = None
    user_jobs: int | None = None
    #: Waiting this much longer than another job is worth one level of priority.
    ageing_s: float = 3600.0
    #: Quota, and nodes whose jobs have no known end, are held only for a job that has waited this long.
    patience_s: float = 1800.0


class Run:
    """A running job."""

    __slots__ = ("entry", "is_stopping", "limit_s", "placements", "shares", "started_s", "stop_s")

    def __init__(self, entry: QueuedJob, placements: Iterable[Placement], started_s: float) -> None:
        self.entry, self.placements, self.started_s = entry, tuple(placements), started_s
        #: When the job reaches its time limit, and when it was first seen to be stopping.
        self.limit_s, self.stop_s = started_s + entry.longest_s, math.inf
        self.is_stopping = False
        #: By node, each set of GPUs that the job has and its number of replicas there.
        self.shares: dict[str, list[tuple[tuple[int, ...], int]]] = {}
        for placement, count in tally(self.placements):
            self.shares.setdefault(placement.node, []).append((placement.gpus, count))

    def end_s(self, now_s: float) -> float:
        """Return the time by which the job should have ended, or infinity if there is no telling."""
        if self.is_stopping:
            self.stop_s = min(self.stop_s, now_s)
            return now_s if now_s - self.stop_s < _STOPPING_S else math.inf
        return max(self.limit_s, now_s) if now_s - self.limit_s < OVERRUN_S else math.inf

    def leave(self, node: FreeNode) -> None:
        for gpus, count in self.shares[node.node.name]:
            node.add(self.entry.demand, gpus, -count)

    def enter(self, node: FreeNode) -> None:
        for gpus, count in self.shares[node.node.name]:
            node.add(self.entry.demand, gpus, count)


class Running:
    """The running jobs. Dicts stand in for sets, so that a simulation depends on its seed alone."""

    def __init__(self) -> None:
        self.runs: dict[QueuedJob, Run] = {}
        self.on_node: dict[str, dict[Run, None]] = {}
        self.preemptible: dict[Run, None] = {}
        self.stopping: dict[Run, None] = {}
        self.with_limits = 0
        #: The milli-GPU held, and the sum of that times the second at which it started.
        self._held = self._held_since = 0

    def mean_age_s(self, now_s: float, but: Collection[Run] = ()) -> float:
        """Return how long the GPUs in use have been with their jobs on average, leaving out some jobs."""
        held = self._held - sum(run.entry.gpu_milli for run in but)
        since = self._held_since - sum(run.entry.gpu_milli * round(run.started_s) for run in but)
        return now_s - since / held if held else 0.0

    def add(self, run: Run) -> None:
        self.runs[run.entry] = run
        self._total(run, 1)
        for name in run.shares:
            self.on_node.setdefault(name, {})[run] = None
        if run.entry.preemptible:
            self.preemptible[run] = None

    def stop(self, run: Run) -> None:
        run.is_stopping = True
        self.stopping[run] = None
        self.preemptible.pop(run, None)

    def remove(self, run: Run) -> None:
        del self.runs[run.entry]
        self._total(run, -1)
        for name in run.shares:
            del self.on_node[name][run]
        self.preemptible.pop(run, None)
        self.stopping.pop(run, None)

    def _total(self, run: Run, sign: int) -> None:
        self.with_limits += sign * (run.limit_s < math.inf)
        self._held += (milli := sign * run.entry.gpu_milli)
        self._held_since += milli * round(run.started_s)
