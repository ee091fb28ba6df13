"""Puts each array's next few tasks in the queue, and cancels arrays and their tasks.

Not thread-safe: `Scheduler` is its one writer.
"""

from dataclasses import replace

from gpuloom_scheduler.ledger import tasks, transitions
from gpuloom_scheduler.ledger.jobs import Job, JobState, Outcome
from gpuloom_scheduler.ledger.ledger import MAX_OPEN_JOBS, Ledger
from gpuloom_scheduler.ledger.steps import first_step, fit_in_a_step, jobs_per_step

#: An array keeps as many tasks in the queue as it has running, within these bounds and one step.
_FEWEST_QUEUED, _MOST_QUEUED = 8, 128


class Arrays:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        #: The arrays that may need more tasks, or have tasks left to stop.
        self.due = {array.id: None for array in ledger.open_arrays()}
        ledger.job_watchers.append(self._job_changed)

    def advance(self) -> None:
        changes: list[Job] = []
        settled = []
        for array_id in self.due:
            array = self._ledger.open_job(array_id)
            if array and array.state is JobState.STOPPING and (stops := self._next_stops(array)):
                changes += stops
            else:
                settled.append(array_id)
                changes += self._with_next_tasks(array) if array else []
            if not fit_in_a_step(changes):
                break
        self._ledger.commit(changes)
        for array_id in settled:
            del self.due[array_id]

    def cancel(self, job: Job, reason: str, *, force: bool) -> Job:
        """Cancel an array with all of its tasks, or one task whose turn has not come.

        If an array has more open tasks than one step takes, `advance` stops the rest.
        """
        now = self._ledger.wall()
        if job.is_array:
            job = replace(job, state=JobState.STOPPING, reason=reason)
            if force:
                job = tasks.with_progress(job, replace(tasks.progress_of(job), is_forced=True))
            return self._ledger.commit([job, *self._next_stops(job)])[0]
        array, index = self._ledger.get(job.request.array_id), job.array_index or 0
        progress = tasks.progress_of(array)
        array = tasks.with_progress(
            array, replace(progress, cancelled_early=(*progress.cancelled_early, index))
        )
        task = transitions.stopped(self._ledger.draft_task(array, index), Outcome.CANCELLED, reason, now)
        return self._ledger.commit([task, array])[0]

    def _next_stops(self, array: Job) -> list[Job]:
        """Return stopped copies of a cancelled array's next tasks. The queued go first, lest they start."""
        now, every = self._ledger.wall(), self._ledger.open_tasks(array.id)
        force = tasks.progress_of(array).is_forced
        left = [task for task in every if force or task.progress.stopping_as is not Outcome.CANCELLED]
        return [
            transitions.stopped(task, Outcome.CANCELLED, array.reason, now, force=force)
            for task in first_step(sorted(left, key=lambda task: task.holds_share))
        ]

    def _with_next_tasks(self, array: Job) -> list[Job]:
        """Return the tasks to add, and the array with its new position; or nothing if it has enough."""
        spec, progress = array.request.array, tasks.progress_of(array)
        if spec is None or array.is_held_back or array.state is JobState.STOPPING:
            return []
        wanted = min(max(progress.running, _FEWEST_QUEUED), _MOST_QUEUED, jobs_per_step(array))
        count = wanted - progress.queued if progress.queued <= wanted // 2 else 0
        if spec.max_running:
            count = min(count, spec.max_running - progress.running - progress.queued)
        # On a cluster that has its limit of jobs, an array still goes on, one task at a time.
        count = min(count, max(MAX_OPEN_JOBS - len(self._ledger.open_jobs()), not progress.queued))
        cancelled, position, made = set(progress.cancelled_early), progress.next_position, list[Job]()
        for index in spec.indices(position, count + len(cancelled)) if count > 0 else ():
            if len(made) == count:
                break
            position += 1
            if index in cancelled:
                cancelled.remove(index)
            else:
                made.append(self._ledger.draft_task(array, index))
        progress = replace(progress, next_position=position, cancelled_early=tuple(sorted(cancelled)))
        return [*made, tasks.with_progress(array, progress)] if made else []

    def _job_changed(self, job: Job) -> None:
        if job.is_array and job.ended_at is None:  # any change to a task changes its array too
            self.due[job.id] = None
