"""Jobs as callers see them: the ledger's record, with what is only known by working it out now."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from gpuloom_scheduler.ledger.jobs import Job, JobState
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.nodes.idleness import FLAG_AFTER_S, Idleness
from gpuloom_scheduler.queue.dispatcher import Dispatcher
from gpuloom_scheduler.queue.reasons import outlook, why_waiting


@dataclass(frozen=True, slots=True)
class JobView:
    job: Job
    place_in_line: int = 0
    estimated_start_at: float | None = None
    idle_s: float = 0.0


class Views:
    """Not thread-safe: `Scheduler` calls it under its lock."""

    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, idleness: Idleness) -> None:
        self._ledger, self._dispatcher, self._idleness = ledger, dispatcher, idleness

    def with_reason(self, job: Job, *, thorough: bool = False) -> Job:
        reason = why_waiting(job, self._ledger, self._dispatcher, thorough=thorough)
        return job if reason == job.reason else replace(job, reason=reason)

    def of(self, job: Job, *, thorough: bool = False) -> JobView:
        place, start_at = outlook(job, self._ledger, self._dispatcher)
        return JobView(self.with_reason(job, thorough=thorough), place, start_at, self.flagged_idle_s(job))

    def queued(self, owner: str | None) -> Iterator[Job]:
        """Yield the queued jobs, one owner's or everyone's, with the first in line first.

        A queued array stands for its tasks, and a running array's tasks are left out. The jobs that have no
        place in line come last, oldest first.
        """
        ledger, seen = self._ledger, set[str]()
        for each in chain(self._dispatcher.line(), ledger.open_jobs()):
            if owner is None or each.request.owner == owner:
                job = ledger.open_job(each.request.array_id or each.id)
                if job and job.state is JobState.QUEUED and job.id not in seen:
                    seen.add(job.id)
                    yield job

    def flagged_idle_s(self, job: Job) -> float:
        if not job.holds_share:
            return 0.0
        idle_s = self._idleness.idle_s(job)
        return (
            idle_s
            if idle_s >= min(FLAG_AFTER_S, self._dispatcher.limits.idle_limit_s or FLAG_AFTER_S)
            else 0.0
        )
