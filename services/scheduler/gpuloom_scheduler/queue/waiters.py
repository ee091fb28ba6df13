"""Keeps shares from attended jobs whose holders have died while they waited.

A job whose holder has gone quiet is parked: it keeps its age, but is not tried. A holder may also die just
before its job starts, so a share that no renewal has claimed soon afterwards is taken back. A holder starts
its command only after a reply has told it that the job runs, and that reply claims the share.

Not thread-safe: `Scheduler` is its one writer.
"""

from collections.abc import Callable

from gpuloom_scheduler.ledger import transitions
from gpuloom_scheduler.ledger.jobs import Job, JobState
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.steps import first_step
from gpuloom_scheduler.queue.dispatcher import Dispatcher

_QUIET_S = 2.0


class Waiters:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, clock: Callable[[], float]) -> None:
        self._ledger, self._dispatcher, self._clock = ledger, dispatcher, clock
        #: By job that is queued or has not claimed its share, when its holder was last heard from.
        self._heard_at: dict[str, float] = {}
        for job in ledger.open_jobs():
            if job.request.attended and job.state is JobState.QUEUED:
                self._heard_at[job.id] = clock()
                dispatcher.park(job, parked=True)
        ledger.job_watchers.append(self._job_changed)

    def is_parked(self, job: Job) -> bool:
        return job.id in self._dispatcher.parked

    def hear(self, job: Job) -> None:
        """Note that the holder of an open job is being told of it, as it is now."""
        if job.holds_share:
            self._heard_at.pop(job.id, None)
        elif job.request.attended and job.ended_at is None:
            self._heard_at[job.id] = self._clock()
            if self.is_parked(job):
                self._dispatcher.park(job, parked=False)

    def sweep(self) -> None:
        now = self._clock()
        quiet = [self._ledger.get(job_id) for job_id, at in self._heard_at.items() if now - at >= _QUIET_S]
        gone = [job for job in quiet if now - self._heard_at[job.id] >= job.request.ttl_s]
        self._ledger.end(first_step(gone), JobState.EXPIRED, "the process that waited for it has gone")
        quiet = [job for job in quiet if job.id in self._heard_at and not self.is_parked(job)]
        quiet = first_step(job for job in quiet if job.state is not JobState.STOPPING)
        self._ledger.commit([transitions.requeued(job) for job in quiet if job.state is JobState.RUNNING])
        for job in quiet:
            self._dispatcher.park(self._ledger.get(job.id), parked=True)

    def _job_changed(self, job: Job) -> None:
        if job.ended_at is not None:
            self._heard_at.pop(job.id, None)
