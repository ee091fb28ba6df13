"""Tells executors which commands to start and stop, and takes in what becomes of them.

A job never runs twice at once, for three reasons:

1. An allocation is assigned to one executor process, whose id is committed with it.
2. A job goes back to the queue only when each of its replicas has been reported to have ended, or is lost.
3. A replica is lost only after `lost_after_s` with no report, and its supervisor freezes it sooner than that.

Not thread-safe: `Scheduler` is its one writer.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuloom_scheduler.batch.assignments import Assignment, allocation_id, allocation_key, assign
from gpuloom_scheduler.ledger import transitions
from gpuloom_scheduler.ledger.allocations import AllocationKey
from gpuloom_scheduler.ledger.jobs import Exit, Job, JobState, Outcome
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.nodes.occupancy import Occupancy
from gpuloom_scheduler.queue.dispatcher import Dispatcher

#: One reply has at most this many assignments, and ends once their commands have this many bytes.
_MOST_ASSIGNMENTS, _MOST_BYTES = 64, 2**21

#: Jobs by id, with None for an id that names no job.
EndedJobs = Mapping[str, Job | None]


@dataclass(frozen=True, slots=True)
class Report:
    """The fields of the proto message `AllocationReport`."""

    allocation_id: str
    process_ids: Sequence[int] = ()
    in_container: bool = False
    end: Exit | None = None


@dataclass(frozen=True, slots=True)
class StopOrder:
    allocation_id: str
    reason: str
    at_once: bool = False


class Commands:
    def __init__(
        self,
        journal: Journal,
        ledger: Ledger,
        dispatcher: Dispatcher,
        occupancy: Occupancy,
        clock: Callable[[], float],
    ) -> None:
        self._journal, self._ledger, self._dispatcher = journal, ledger, dispatcher
        self._occupancy, self._clock = occupancy, clock
        #: By job, when each of its allocations that have not exited was last heard of.
        self._heard_at: dict[str, dict[AllocationKey, float]] = {}
        self._news: dict[str, threading.Event] = {}  # by node
        for job in ledger.open_jobs():
            self._job_changed(job)
        ledger.job_watchers.append(self._job_changed)

    def news_of(self, node: str) -> threading.Event:
        """Return an event that is set at the next change to a command on the node."""
        return self._news.setdefault(node, threading.Event())

    def wake_all(self) -> None:
        while self._news:
            self._news.popitem()[1].set()

    def read_ended(self, allocation_ids: Iterable[str]) -> EndedJobs:
        """Read these allocations' jobs that are not open. An ended job is final, so this needs no lock."""
        job_ids = {allocation_key(text)[0] for text in allocation_ids}
        ended: dict[str, Job | None] = {each: None for each in job_ids if not self._ledger.open_job(each)}
        return ended | {job.id: job for job in self._journal.by_ids(list(filter(str.isprintable, ended)))}

    def orders(
        self,
        node: str,
        executor_id: str,
        running_ids: Collection[str],
        stopping_ids: Collection[str],
        ended: EndedJobs,
    ) -> tuple[list[Assignment], list[StopOrder]]:
        """Return what an executor has to start and to stop, given the allocations that it knows of."""
        stops = self._stop_orders(running_ids, ended)
        known, assignments, size = {*running_ids, *stopping_ids}, list[Assignment](), 0
        for job in self._ledger.jobs_on(node):
            for key in self._heard_at.get(job.id, ()):
                if job.progress.executors[key[2]] != executor_id or allocation_id(key) in known:
                    continue
                if job.state is JobState.STOPPING:
                    stops.append(StopOrder(allocation_id(key), job.reason))
                elif len(assignments) < _MOST_ASSIGNMENTS and size < _MOST_BYTES:
                    command = self._journal.command(job.request.array_id or job.id)
                    assert command is not None
                    assignments.append(assign(job, key[2], command, self._ledger.nodes))
                    size += sum(map(len, command.arguments + command.environment))
        return assignments, stops

    def take_reports(self, reports: Sequence[Report], ended: EndedJobs) -> list[StopOrder]:
        ends: dict[AllocationKey, Exit] = {}
        for report in reports:
            key = allocation_key(report.allocation_id)
            if job := self._live(key):
                self._heard_at[job.id][key] = self._clock()
                node = job.placements[key[2]].node
                self._occupancy.report_processes(
                    job, node, report.process_ids, in_container=report.in_container
                )
                ends |= {key: report.end} if report.end else {}
        self._record(ends.items())
        return self._stop_orders((each.allocation_id for each in reports if not each.end), ended)

    def silent(self) -> dict[AllocationKey, str]:
        """Return the allocations that are overdue, each with its node."""
        limit = self._clock() - self._dispatcher.limits.lost_after_s
        return {
            key: self._ledger.get(job_id).placements[key[2]].node
            for job_id, heard_at in self._heard_at.items()
            for key, at in heard_at.items()
            if at <= limit
        }

    def lose(self, keys: Iterable[AllocationKey]) -> None:
        end = Exit(
            Outcome.LOST, reason=f"nothing was heard of it for {self._dispatcher.limits.lost_after_s:g} s"
        )
        self._record((key, end) for key in keys)

    def _record(self, ends: Iterable[tuple[AllocationKey, Exit]]) -> None:
        now, changed = self._ledger.wall(), dict[str, Job]()
        for (job_id, _, replica), end in ends:
            before = changed.get(job_id) or self._ledger.get(job_id)
            job = transitions.exited(before, replace(end, replica=replica), now)
            if job.progress.declined_by != before.progress.declined_by and self._dispatcher.demands.why_never(
                job
            ):
                job = transitions.ended(job, JobState.ENDED, job.reason, now, Exit(Outcome.FAILED))
            changed[job_id] = job
        ran = [self._ledger.get(job_id) for job_id in changed]
        for before, job in zip(ran, self._ledger.commit(list(changed.values())), strict=True):
            if not job.holds_share:
                self._occupancy.released(before)

    def _live(self, key: AllocationKey) -> Job | None:
        return self._ledger.open_job(key[0]) if key in self._heard_at.get(key[0], ()) else None

    def _stop_orders(self, allocation_ids: Iterable[str], ended: EndedJobs) -> list[StopOrder]:
        return list(filter(None, (self._stop_order(text, ended) for text in allocation_ids)))

    def _stop_order(self, text: str, ended: EndedJobs) -> StopOrder | None:
        key = allocation_key(text)
        if job := self._live(key):
            return StopOrder(text, job.reason) if job.state is JobState.STOPPING else None
        job = ended[key[0]] if key[0] in ended else self._ledger.get(key[0])
        if job and job.attempt == key[1] and job.outcome is Outcome.CANCELLED and not job.exit_of(key[2]):
            return StopOrder(text, job.reason)  # it was cancelled with force, and will not run again
        return StopOrder(text, "the scheduler has given up on this run", at_once=True)

    def _job_changed(self, job: Job) -> None:
        if not job.has_command:
            return
        earlier = self._heard_at.pop(job.id, {})
        if job.holds_share:
            exited, now = {each.replica for each in job.progress.exits}, self._clock()
            keys = ((job.id, job.attempt, n) for n in range(len(job.placements)) if n not in exited)
            self._heard_at[job.id] = {key: earlier.get(key, now) for key in keys}
        # A run that ended by its own report is no news to its executor.
        if job.holds_share or (earlier and not job.progress.exits):
            for placement in job.placements:
                if event := self._news.pop(placement.node, None):
                    event.set()
