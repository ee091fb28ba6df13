"""What people and the operator's limits may do to open jobs: release, cancel, drain and reprioritise them.

The caller starts whatever then fits. Not thread-safe: `Scheduler` is its one writer.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from gpuloom_rpc.errors import FailedPreconditionError, GpuloomError
from gpuloom_scheduler.batch.arrays import Arrays
from gpuloom_scheduler.ledger import transitions
from gpuloom_scheduler.ledger.jobs import Exit, Job, JobState, Outcome
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.steps import first_step
from gpuloom_scheduler.nodes.idleness import Idleness
from gpuloom_scheduler.nodes.occupancy import Occupancy
from gpuloom_scheduler.queue.limits import Limits

_CANCELLED = "it was cancelled"


class JobControl:
    def __init__(
        self, ledger: Ledger, arrays: Arrays, occupancy: Occupancy, follows_pods: Callable[[], bool]
    ) -> None:
        """While `follows_pods` returns True, a pod's job ends only when the pod does."""
        self._ledger, self._arrays, self._occupancy = ledger, arrays, occupancy
        self._follows_pods = follows_pods

    def release(self, batch: Sequence[tuple[str, Exit | None]]) -> list[Job | GpuloomError]:
        """End the shares in one commit. A job that has a command is returned as it is, to be cancelled."""
        found: dict[str, Job | GpuloomError] = {}
        ended: dict[str, Job] = {}
        for job_id, end in batch:
            try:
                found[job_id] = job = self._endable(job_id)
            except GpuloomError as error:
                found[job_id] = error
                continue
            if job.ended_at is None and not job.has_command:
                reason = end.reason if end else ""
                ended[job_id] = transitions.ended(job, JobState.RELEASED, reason, self._ledger.wall(), end)
        for job in self._ledger.commit(list(ended.values())):
            found[job.id] = job
            self._occupancy.released(job)
        return [found[job_id] for job_id, _ in batch]

    def cancel(self, job_id: str, *, force: bool) -> Job:
        job = self._endable(job_id)
        if job.ended_at is not None:
            return job
        if job.is_array or self._ledger.open_job(job_id) is None:
            return self._arrays.cancel(job, _CANCELLED, force=force)
        return self._ledger.stop([job], Outcome.CANCELLED, _CANCELLED, force=force)[0]

    def drain(self, name: str, done: Container[str], *, force: bool) -> list[Job]:
        """Cordon a node, and stop one step's worth of its jobs that are not in `done`."""
        self._ledger.cordon(name, cordoned=True)
        jobs = (job for job in self._ledger.jobs_on(name) if not (job.id in done or self._is_live_pod(job)))
        return self._ledger.stop(first_step(jobs), Outcome.CANCELLED, f"{name} was drained", force=force)

    def cancel_idle(self, idleness: Idleness, limit_s: float) -> None:
        jobs = filter(None, map(self._ledger.open_job, sorted(idleness.job_ids())))
        stoppable = (job for job in jobs if job.state is JobState.RUNNING and not self._is_live_pod(job))
        idle = first_step(job for job in stoppable if idleness.idle_s(job) >= limit_s)
        self._ledger.stop(idle, Outcome.CANCELLED, f"its GPUs were idle for {limit_s:g} s")

    def set_priority(self, job_id: str, priority: int, limits: Limits, *, is_admin: bool) -> bool:
        """Set a job's priority. Return True if it is an array with tasks left for `pass_on_priority`."""
        job = self._endable(job_id)
        if job.ended_at is not None:
            raise FailedPreconditionError(f"{job.id} is {job.state}")
        if self._ledger.open_job(job_id) is None:
            raise FailedPreconditionError(f"{job.id} is not in line yet; change its array's")
        if not is_admin and priority > job.request.priority:
            limits.check_priority(priority, job.request.team)
        return self._prioritise([job, *self._ledger.open_tasks(job_id)], priority)

    def pass_on_priority(self, array_id: str) -> bool:
        """Give more of an array's tasks its priority, and return True if some are left."""
        array = self._ledger.open_job(array_id)
        return array is not None and self._prioritise(
            self._ledger.open_tasks(array_id), array.request.priority
        )

    def _prioritise(self, jobs: Sequence[Job], priority: int) -> bool:
        jobs = sorted(
            (job for job in jobs if job.request.priority != priority), key=lambda job: job.holds_share
        )
        step = first_step(jobs)
        self._ledger.commit([replace(job, request=replace(job.request, priority=priority)) for job in step])
        return len(step) < len(jobs)

    def _endable(self, job_id: str) -> Job:
        if self._is_live_pod(job := self._ledger.get(job_id)):
            raise FailedPreconditionError(
                f"{job.id} is the pod {job.request.name}, and lasts as long; delete the pod with kubectl"
            )
        return job

    def _is_live_pod(self, job: Job) -> bool:
        return self._follows_pods() and bool(job.request.pod_uid) and job.ended_at is None
