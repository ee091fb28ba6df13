"""Stops the jobs that have run past their time limits. A supervisor does so first, where a job has one.

Not thread-safe: `Scheduler` is its one writer.
"""

from gpuloom_scheduler.ledger.jobs import Job, JobState, Outcome
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.steps import first_step

#: A supervisor counts from the start of the command, which comes a little after the start of the job.
_SUPERVISORS_LEAD_S = 5.0


class TimeLimits:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._stop_at: dict[str, float] = {}
        for job in ledger.open_jobs():
            self._job_changed(job)
        ledger.job_watchers.append(self._job_changed)

    def enforce(self) -> None:
        now = self._ledger.wall()
        overdue = [self._ledger.get(job_id) for job_id, stop_at in self._stop_at.items() if stop_at <= now]
        self._ledger.stop(first_step(overdue), Outcome.TIMED_OUT, "it reached its time limit")

    def _job_changed(self, job: Job) -> None:
        if limit_s := job.request.time_limit_s:
            if job.holds_share and job.state is JobState.RUNNING:
                lead_s = _SUPERVISORS_LEAD_S * (job.has_command or job.request.attended)
                self._stop_at[job.id] = (job.started_at or 0.0) + limit_s + lead_s
            else:
                self._stop_at.pop(job.id, None)
