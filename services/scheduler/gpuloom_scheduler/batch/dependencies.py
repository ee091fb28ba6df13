"""Lets a job into the queue once the jobs that it comes after have succeeded, and skips it if one has not.

Not thread-safe: `Scheduler` is its one writer.
"""

from dataclasses import replace

from gpuloom_rpc.errors import NotFoundError
from gpuloom_scheduler.ledger import transitions
from gpuloom_scheduler.ledger.jobs import Job, JobState, Outcome
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.steps import first_step


class Dependencies:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        #: The held-back jobs to look at again.
        self.due = {job.id: None for job in ledger.open_jobs() if job.is_held_back}
        #: By held-back job, the jobs that had not ended at the last look.
        self._pending: dict[str, list[str]] = {}
        self._dependants: dict[str, set[str]] = {}
        ledger.job_watchers.append(self._job_changed)

    def advance(self) -> None:
        """Settle some of the jobs that are due. Skipping a job makes its own dependants due."""
        jobs = first_step(map(self._ledger.get, self.due))
        batch = [job.id for job in jobs]
        settled = list(filter(None, map(self._settle, jobs)))
        for job_id in batch:
            del self.due[job_id]
        try:
            self._ledger.commit(settled)
        except BaseException:
            self.due.update(dict.fromkeys(batch))
            raise

    def _settle(self, job: Job) -> Job | None:
        now, pending = self._ledger.wall(), []
        for other_id in self._pending.get(job.id, job.request.after):
            try:
                other = self._ledger.get(other_id)
            except NotFoundError:  # it was forgotten, after this job had survived its end
                continue
            if other.ended_at is None:
                pending.append(other_id)
                # A task that has not been made yet may end with its array.
                for awaited in filter(None, (other_id, other.request.array_id)):
                    self._dependants.setdefault(awaited, set()).add(job.id)
            elif other.outcome is not Outcome.SUCCEEDED and (
                other.outcome or other.state is not JobState.RELEASED
            ):
                return transitions.skipped(
                    job, f"{other_id} did not succeed ({other.outcome or other.state})", now
                )
        self._pending[job.id] = pending
        return None if pending else replace(job, progress=replace(job.progress, ready_at=now))

    def _job_changed(self, job: Job) -> None:
        if job.is_held_back:
            self.due[job.id] = None
        elif job.request.after:
            self.due.pop(job.id, None)
            self._pending.pop(job.id, None)
        if job.ended_at is not None:
            dependants = map(self._ledger.open_job, sorted(self._dependants.pop(job.id, ())))
            self.due.update({each.id: None for each in dependants if each and each.is_held_back})
