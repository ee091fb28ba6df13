"""Decides which waiting job starts next, for the scheduler and the simulator.

Jobs are tried in the order that `order` gives. The first that does not fit gets a `reservation`, and others
start only if they cannot delay it. `selection` walks the line, `claims` preempts and `forecast` looks ahead,
all on one `state`.
"""

import copy
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

from gpuloom_placement.core.cluster import Placement
from gpuloom_placement.core.placer import Placer
from gpuloom_placement.queue import admission, claims
from gpuloom_placement.queue.caps import CapName, is_within_limits
from gpuloom_placement.queue.entries import QueuedJob, QueueRules, Run
from gpuloom_placement.queue.fair_share import RecentUse
from gpuloom_placement.queue.forecast import Forecaster
from gpuloom_placement.queue.selection import LONG_QUEUE_WORK, WALK_WORK, Selector
from gpuloom_placement.queue.state import UNCOMPILED_WORK, QueueState, Start

__all__ = ["JobQueue", "QueueRules", "QueuedJob", "Reason"]

Reason = CapName | Literal["held", "behind", "room"]

_WORK_PER_FORECAST = 120_000


class JobQueue:
    """The waiting and running jobs of one placer. Not thread-safe."""

    def __init__(
        self, placer: Placer, rules: QueueRules | None = None, recent_use: RecentUse | None = None
    ) -> None:
        self.placer = placer
        self._state = state = QueueState(placer, recent_use or RecentUse())
        self._selector, self._forecaster = Selector(state), Forecaster(state)
        #: What each team's and each user's running jobs hold toward their quota, in milli-GPU.
        self.usage: Counter[str] = state.caps[0].used
        self.user_usage: Counter[str] = state.caps[1].used
        #: By team, the job that part of its quota is being kept for.
        self.quota_holds = state.caps[0].holds
        self.rules = rules or QueueRules()

    def __len__(self) -> int:
        return len(self._state.lanes.members)

    @property
    def rules(self) -> QueueRules:
        return self._state.rules

    @rules.setter
    def rules(self, rules: QueueRules) -> None:
        state = self._state
        state.rules = rules
        state.fair_share.set_shares(rules.shares)
        for cap in state.caps:
            cap.set_rules(rules)
        self.room_changed()

    @property
    def protected(self) -> QueuedJob | None:
        """The job that has the reservation."""
        return self._state.protected

    @property
    def promised_start_s(self) -> float:
        """When the job that has a firm reservation will start at the latest, or infinity if none is known."""
        reservation = self._state.reservation
        return reservation.plan.start_s if reservation and reservation.is_firm else math.inf

    @property
    def unfinished(self) -> bool:
        """Whether `start` has work left, and so should be called again soon."""
        return self._selector.unfinished

    def add(self, entry: QueuedJob) -> None:
        state = self._state
        row = state.lanes.add(entry)
        if state.lanes.first(row) is entry:
            self._selector.added(entry, row)
            state.lanes.victimless[row] = False
        state.may_preempt = state.is_forecast_stale = True

    def remove(self, entry: QueuedJob) -> None:
        """Take a job off the queue, if it is waiting."""
        state = self._state
        if entry not in state.lanes.members:
            return
        row = state.lanes.row(entry)
        state.lanes.remove(entry)
        state.is_forecast_stale = True
        if entry is state.protected:
            state.reserve(None)
        if entry in state.claims:
            claims.drop(state, entry)
        for cap in state.caps:
            state.is_stale |= cap.release(entry)
        self._selector.removed(row)

    def count(self, entry: QueuedJob, placements: Collection[Placement], started_s: float) -> None:
        """Reserve and count a job that started by other means than `start`."""
        self.remove(entry)
        self.placer.reserve(entry.demand, placements)
        self._state.count(run := Run(entry, placements, started_s))
        if not self.placer.held.isdisjoint(run.shares):
            self._state.is_stale = True

    def stopping(self, entry: QueuedJob) -> None:
        """Note that a running job was told to stop, so that its room is on its way."""
        state = self._state
        if (run := state.running.runs.get(entry)) and run not in state.running.stopping:
            state.running.stop(run)
            state.gained(())

    def ended(self, entry: QueuedJob, now_s: float) -> None:
        """Free a job's share and quota and charge its use, if it is running."""
        state = self._state
        if (run := state.running.runs.get(entry)) is None:
            return
        state.running.remove(run)
        self.placer.free(entry.demand, run.placements)
        state.fair_share.ended(run, now_s)
        for cap in state.caps:
            cap.charge(entry, -1)
        state.gained(run.shares)

    def room_changed(self) -> None:
        """Look at everything again, after a change to the policy or to a node's condition."""
        state = self._state
        state.lanes.untried[:], state.lanes.hopeless[:] = True, False
        for cap in state.caps:
            for entry in list(cap.holds.values()):
                is_capped = cap.limit(entry) < math.inf and is_within_limits(state.caps, entry)
                if not (is_capped and self.placer.room_for(entry.demand, entry.replicas)):
                    cap.release(entry)
        for entry, claim in list(state.claims.items()):
            if not self.placer.closed.isdisjoint(claim.replicas):
                claims.drop(state, entry)
        state.gained(())

    def start(self, now_s: float) -> Iterator[Start]:
        """Yield the jobs that can start now, each reserved in the placer and counted as running."""
        for found in self._selector.starts(now_s):
            self.remove(found[0])
            self._state.count(Run(*found, now_s))
            yield found

    def why(self, entry: QueuedJob) -> Reason:
        state = self._state
        if entry is state.protected or entry in state.claims:
            return "held"
        for cap in state.caps:
            if cap.blocks(entry, beside=state.protected if state.yields(entry, state.now_s) else None):
                return cap.name
        return "room" if state.lanes.first(state.lanes.row(entry)) is entry else "behind"

    def victims(self, now_s: float) -> list[tuple[QueuedJob, QueuedJob]]:
        """Return the running jobs to stop now, each with the waiting job that its room will be kept for."""
        return claims.victims(self._state, now_s, is_starting=self.unfinished)

    def forecast(self, entry: QueuedJob, now_s: float) -> tuple[int, float | None]:
        """Return a waiting job's place in line, from 1, and its estimated start if there is any telling.

        In a long queue the answer may be a few seconds old, and place zero means that it is not known yet.
        """
        return self._forecaster.of(entry, now_s, lambda line: self._copy(line)._rehearse(now_s))

    def line(self, now_s: float) -> Iterator[QueuedJob]:
        """Return the jobs in order of the places that `forecast` gives, which may be as old as it says."""
        return self._forecaster.line(now_s, lambda line: self._copy(line)._rehearse(now_s))

    def _copy(self, waiting: list[QueuedJob]) -> "JobQueue":
        """Return a queue in the same state, on a copy of the placer, in which only these jobs wait.

        The jobs for which nodes or quota are being kept wait there too.
        """
        state, placer = self._state, self.placer.copy()
        placer.hold(())
        other = JobQueue(placer, self.rules, state.fair_share.recent.copy())
        other._selector.short_work = LONG_QUEUE_WORK
        for run in state.running.runs.values():
            other._state.count(own := copy.copy(run))
            if run in state.running.stopping:
                other._state.running.stop(own)
        reserved = [reservation.entry] if (reservation := state.reservation) else []
        for entry in dict.fromkeys([*waiting, *reserved, *state.claims, *state.caps[0].holders]):
            other.add(entry)
        for cap, own_cap in zip(state.caps, other._state.caps, strict=True):
            for entry in cap.holds.values():
                own_cap.hold(entry)
        for entry, claim in state.claims.items():
            claims.keep(other._state, entry, claim)
        if reservation:
            other._state.reserve(replace(reservation, kept=set(reservation.kept)))
        return other

    def _rehearse(self, now_s: float) -> Iterator[tuple[QueuedJob, float]]:
        """Run this queue, which must be a copy, with each job ending at its limit. Yield the starts."""
        state = self._state
        runs, work = state.running.runs, 0.0
        while len(self) and work < _WORK_PER_FORECAST:
            yield from ((entry, now_s) for entry, _ in self.start(now_s))
            work += state.work + WALK_WORK + len(runs) / 2
            if self.unfinished:
                continue
            work += LONG_QUEUE_WORK // 4 * bool(state.running.preemptible)
            for victim, _ in self.victims(now_s):
                self.stopping(victim)
            ends = {entry: run.end_s(now_s) for entry, run in runs.items()}
            if (now_s := min(ends.values(), default=math.inf)) == math.inf:
                return
            if state.wake_s < now_s:  # the real queue would have kept quota for overdue jobs meanwhile
                admission.hold_caps(state.lanes, state.overdue(now_s), self.placer)
            for entry, end_s in ends.items():
                if end_s == now_s:
                    self.ended(entry, now_s)
                    work += UNCOMPILED_WORK
