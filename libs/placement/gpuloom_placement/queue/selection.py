"""Chooses the next job to start, and the job that gets the reservation.

The work of one call is bounded: a long queue is screened with NumPy for a shortlist, and whatever is left
undone is taken up by the next call.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpuloom_placement.core.cluster import Placement
from gpuloom_placement.queue import admission, claims
from gpuloom_placement.queue import lanes as fields
from gpuloom_placement.queue.columns import Array
from gpuloom_placement.queue.entries import QueuedJob
from gpuloom_placement.queue.reservation import MOST_CONSIDERED, Planner, Reservation
from gpuloom_placement.queue.screening import passing
from gpuloom_placement.queue.state import QueueState, Start

#: A queue of more lanes than this is cut down to a shortlist of about this many.
_SHORTLIST = 256
#: In a cluster of more GPUs than this, a job is tried again only if it could use the room that was freed.
_FEW_GPUS = 512
_GPUS_SCREENED_PER_TRY = 100
#: One walk down the line makes at most this many plans for jobs that then get no reservation.
_MOST_PLANS = 4

#: The most work for one call, and the work of its steps.
_SHORT_QUEUE_WORK, LONG_QUEUE_WORK = 100_000, 20_000
_LANE_WORK, WALK_WORK, _PLAN_WORK = 0.15, 400, 200

_NO_ROWS = np.zeros(0, np.int64)


class Selector:
    def __init__(self, state: QueueState) -> None:
        self._state, self._planner = state, Planner(state.placer, state.running)
        #: The rows that are being walked, and those that were added since.
        self._shortlist: Array = _NO_ROWS
        self._fresh: list[int] = []
        #: Whether every lane must be looked at again once the shortlist is used up.
        self._has_more = False
        self._is_plan_stale = False
        self._surveyed_s = -math.inf
        #: The most work for a call while the queue is short, and for the call under way.
        self.short_work = self._most_work = _SHORT_QUEUE_WORK

    @property
    def unfinished(self) -> bool:
        is_behind = self._state.is_stale or self._has_more or self._fresh or len(self._shortlist)
        return bool(self._state.lanes.members and is_behind)

    def added(self, entry: QueuedJob, row: int) -> None:
        """Note that a job was added at the front of a lane."""
        state = self._state
        self._fresh.append(row)
        state.wake_s = min(state.wake_s, max(entry.since_s + state.rules.patience_s, self._rested_s()))

    def removed(self, row: int) -> None:
        """Note that a lane lost a job, and so may have another at its front."""
        state = self._state
        overdue_s = state.lanes.reals.item(fields.SINCE_S, row) + state.rules.patience_s
        if state.lanes.in_use[row] and overdue_s > self._surveyed_s:
            state.wake_s = min(state.wake_s, overdue_s)

    def starts(self, now_s: float) -> Iterator[Start]:
        """Yield placed jobs. The caller must count each as running before it asks for the next."""
        state = self._state
        state.now_s, state.work = now_s, 0.0
        self._most_work = LONG_QUEUE_WORK if len(state.lanes) > _SHORTLIST else self.short_work
        state.is_stale |= now_s >= state.wake_s
        while self.unfinished and state.work < self._most_work:
            if state.is_stale or len(self._fresh) > _SHORTLIST or not (self._fresh or len(self._shortlist)):
                if state.work and state.work + _LANE_WORK * len(state.lanes) > self._most_work:
                    return
                self._survey(now_s)
            if found := claims.start_claimant(state) or self._walk(now_s):
                yield found

    def _rested_s(self) -> float:
        """Return the earliest time for a survey that only waiting calls for, so that a long queue has few."""
        return self._surveyed_s + len(self._state.lanes) // _SHORTLIST / 100

    def _survey(self, now_s: float) -> None:
        """Look at every lane, and make a shortlist of those that may start or deserve the reservation."""
        state = self._state
        lanes, rows = state.lanes, state.lanes.rows()
        state.work += _LANE_WORK * len(rows)
        freed, state.freed, self._fresh, self._surveyed_s = state.freed, set(), [], now_s
        state.is_stale = self._has_more = False
        self._is_plan_stale = True
        overdue_s = lanes.reals[fields.SINCE_S][rows] + state.rules.patience_s
        state.wake_s = max(overdue_s.min(where=overdue_s > now_s, initial=math.inf), self._rested_s())
        admission.hold_caps(lanes, rows[overdue_s <= now_s], state.placer)
        if len(rows) <= _SHORTLIST and len(state.placer.state.gpus) <= _FEW_GPUS:
            lanes.untried[rows], self._shortlist = True, rows
            return
        self._review_reservation(now_s)
        if freed := freed | state.freed:
            offers = state.screen.openings(state.placer.state, freed)
            lanes.untried[: rows[-1] + 1] |= passing(lanes.needs[:, : rows[-1] + 1], offers)
        state.freed, state.is_stale = set(), False
        if not len(rows := admission.uncapped(lanes, rows[~lanes.hopeless[rows]], state.reservation, now_s)):
            self._shortlist = rows
            return
        passes = lanes.untried[rows] = self._screened(rows, now_s, held_too=False)
        ranks = state.rank(rows, now_s)
        chosen = [
            ranks.best(passes.nonzero()[0], _SHORTLIST),
            ranks.best(np.arange(len(rows)), 2 * _MOST_PLANS),
        ]
        if state.reservation:  # the first in line may be entitled to the held nodes
            lanes.untried[rows[chosen[1]]] = True
        else:
            chosen.append(
                ranks.best((ranks.since_s + state.rules.patience_s <= now_s).nonzero()[0], _MOST_PLANS)
            )
        self._shortlist, self._has_more = rows[np.unique(np.concatenate(chosen))], passes.sum() > _SHORTLIST

    def _walk(self, now_s: float) -> Start | None:
        """Go down the shortlist to the first job that starts. If none does, the shortlist is used up."""
        state = self._state
        lanes = state.lanes
        state.work += WALK_WORK
        self._review_reservation(now_s)
        line, levels = self._line(now_s)
        rows, fits = line.tolist(), self._screened(line, now_s, held_too=True).tolist()
        lanes.untried[line], hopeless = fits, lanes.hopeless[line].tolist()
        reserved_at = rows.index(lanes.row(state.reservation.entry)) if state.reservation else len(rows)
        admitted: list[bool] = []
        plans, has_advanced = 0, False
        for at, row in enumerate(rows):
            is_ahead, may_fit, reservation = at < reserved_at, fits[at], state.reservation
            if hopeless[at] or not (may_fit or is_ahead):
                continue
            if has_advanced and state.work >= self._most_work:
                return None
            entry = reservation.entry if reservation and at == reserved_at else lanes.first(row)
            if entry in state.claims:
                continue
            if may_fit and (reservation is None or at == reserved_at):
                if placements := state.place(entry):
                    return entry, placements
            elif may_fit and reservation:
                if is_ahead and (levels[at] > levels[reserved_at] or reservation.plan.is_ready):
                    if placements := state.place(entry):
                        if reservation.includes(placements):
                            state.reserve(None)
                        return entry, placements
                else:
                    admitted = admitted or self._screened(line, now_s, held_too=False).tolist()
                    if admitted[at] and (placements := self._backfill(entry, reservation, now_s)):
                        reservation.is_firm |= reservation.includes(placements)
                        return entry, placements
                    if not reservation.is_firm and state.would_fit(entry):
                        reservation.is_firm = True
                        if is_ahead:
                            return None  # the line has changed
            lanes.untried[row] = False
            if is_ahead and self._deserves_plan(entry, plans, now_s):
                if self._try_to_reserve(entry, now_s):
                    reserved_at, admitted = at, []
                    if any(fits[at + 1 :]) and any(cap.applies for cap in state.caps):
                        return None  # the reservation keeps quota too, which may bar some of the line
                plans += 1
            has_advanced |= may_fit or bool(lanes.hopeless[row])
        self._shortlist = _NO_ROWS
        return None

    def _line(self, now_s: float) -> tuple[Array, list[int]]:
        """Return the shortlisted and reserved rows that no cap bars, in order, and their levels."""
        state = self._state
        lanes, reservation = state.lanes, state.reservation
        rows = self._shortlist
        if self._fresh:  # for so few rows, a set is several times quicker than `np.union1d`
            rows = np.array(sorted({*rows.tolist(), *self._fresh}), np.int64)
        self._fresh = []
        self._shortlist = rows = rows[lanes.in_use[rows]]
        rows = admission.uncapped(lanes, rows, state.reservation, now_s)
        if reservation and (reserved := lanes.row(reservation.entry)) not in rows:
            rows = np.append(rows, reserved)
        if len(rows) < 2:
            return rows, [0] * len(rows)
        ranks = state.rank(rows, now_s)
        if reservation and reservation.is_firm:
            ranks.handicap[rows == reserved] = -1
        line = ranks.order()
        return rows[line], ranks.level[line].tolist()

    def _screened(self, rows: Array, now_s: float, *, held_too: bool) -> Array:
        """Return a mask of the rows that may fit on open nodes, and if `held_too`, on reserved ones."""
        state = self._state
        passes: Array = state.lanes.untried[rows]
        cluster, untried = state.placer.state, passes.nonzero()[0]
        if len(untried) <= 2 + len(cluster.gpus) // _GPUS_SCREENED_PER_TRY:  # asking the placer is quicker
            return passes
        state.work += len(cluster.gpus) // 4
        reservation, barred = state.reservation, state.placer.closed | state.claimed()
        if held_too or reservation is None or reservation.entry.preemptible:
            offers = state.screen.openings(cluster, but=barred)
        else:
            held = reservation.restrict(state.screen.openings(cluster, reservation.nodes, barred), now_s)
            offers = np.concatenate(
                [state.screen.openings(cluster, but=barred | reservation.nodes), held], axis=1
            )
        passes[untried] = passing(state.lanes.needs.take(rows[untried], axis=1), offers)
        return passes

    def _backfill(
        self, entry: QueuedJob, reservation: Reservation, now_s: float
    ) -> tuple[Placement, ...] | None:
        """Place a job where it cannot delay the reserved one."""
        state = self._state
        reserved = reservation.entry
        can_be_stopped = entry.preemptible and not reserved.preemptible
        if can_be_stopped and (entry.team == reserved.team or not state.sheltered().has_room(entry)):
            return state.place(entry)
        if not reservation.outlasts(entry, now_s):
            return state.place(entry)
        if placements := state.place(entry, state.placer.held):
            return placements
        if reservation.plan.future is not None and (placements := state.place(entry)):
            if reservation.admit(entry, placements):
                return placements
            state.placer.free(entry.demand, placements)
        return None

    def _deserves_plan(self, entry: QueuedJob, plans: int, now_s: float) -> bool:
        if now_s >= entry.since_s + self._state.rules.patience_s:
            return True
        return plans < _MOST_PLANS and self._state.running.with_limits > 0

    def _plan_work(self) -> int:
        considered = len(self._state.placer.groups.nodes) + len(self._state.running.runs)
        return _PLAN_WORK + 8 * min(considered, MOST_CONSIDERED)

    def _try_to_reserve(self, entry: QueuedJob, now_s: float) -> bool:
        state = self._state
        state.work += self._plan_work()
        plan = self._planner.plan(entry, now_s, lambda run: state.sheltered().gives_way(run, entry))
        if plan is None:
            state.lanes.hopeless[state.lanes.row(entry)] = True
            state.work += 3 * len(state.placer.groups.nodes)
            # The shortlist may have no other candidate.
            self._has_more |= len(self._shortlist) < len(state.lanes)
        elif plan.start_s < math.inf or now_s >= entry.since_s + state.rules.patience_s:
            state.reserve(Reservation(plan, now_s))
        return entry is state.protected

    def _review_reservation(self, now_s: float) -> None:
        """Plan the reserved job's start again if the cluster has changed, or give up the reservation."""
        state = self._state
        is_stale, self._is_plan_stale = self._is_plan_stale, False
        if (reservation := state.reservation) is None:
            return
        entry, before = reservation.entry, reservation.plan
        if any(cap.blocks(entry, is_first=True) for cap in state.caps):
            state.reserve(None)
        elif is_stale:
            state.work += self._plan_work()
            held = reservation.nodes
            plan = self._planner.plan(entry, now_s, lambda run: state.sheltered().gives_way(run, entry), held)
            if plan is None or (plan.start_s == math.inf and now_s < entry.since_s + state.rules.patience_s):
                state.reserve(None)
                return
            reservation.follow(plan, self._planner, now_s)
            reservation.kept -= state.placer.closed
            state.lanes.untried[state.lanes.row(entry)] = True
            if plan.horizon_s > before.horizon_s or plan.replicas != before.replicas:
                state.freed |= held
            state.reserve(reservation)
