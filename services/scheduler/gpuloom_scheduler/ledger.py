"""Who holds what. Each change is committed to the journal first, so a failed write leaves no trace here.

Not thread-safe: `Scheduler` is its one writer.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from gpuloom_placement.cluster import Demand, Node, NodeState, Placement
from gpuloom_placement.policy import PredictedTime, place_job
from gpuloom_rpc.errors import AlreadyExistsError, NotFoundError
from gpuloom_scheduler.jobs import Job, JobRequest, JobState, check_name
from gpuloom_scheduler.journal import Journal

WAITING = "waiting for room on a node that is up"


class Ledger:
    def __init__(self, journal: Journal, clock: Callable[[], float]) -> None:
        self.nodes: dict[str, NodeState] = {}
        self._journal = journal
        self._clock = clock
        self._open: dict[str, Job] = {}  # in order of submission
        self._queued: set[str] = set()
        self._expires_at: dict[str, float] = {}
        self._sequence = journal.last_sequence()
        for job in journal.open_jobs():
            self._apply(job)

    def set_node(self, node: Node, *, up: bool) -> None:
        """Add a node, or change it under the jobs that it already runs."""
        state = self.nodes.setdefault(node.name, NodeState(node))
        state.node, state.up = node, up

    def get(self, job_id: str) -> Job:
        check_name("job_id", job_id)
        job = self._open.get(job_id) or self._journal.by_id(job_id)
        if job is None:
            raise NotFoundError(f"there is no job {job_id!r}")
        return job

    def open_job(self, job_id: str) -> Job | None:
        return self._open.get(job_id)

    def page(self, after_sequence: int, limit: int, *, include_ended: bool) -> list[Job]:
        if include_ended:
            return self._journal.after(after_sequence, limit)
        return list(islice((job for job in self._open.values() if job.sequence > after_sequence), limit))

    def earlier(self, request: JobRequest, *, is_lease: bool) -> Job | None:
        """The job that this request already made, if it is a retry."""
        job = self._journal.by_request(request.owner, request.request_id) if request.request_id else None
        if job is not None and (job.request != request or job.is_lease != is_lease):
            raise AlreadyExistsError(
                f"request_id {request.request_id!r} made job {job.id}, which asked for something else; "
                "use a new id for a new request"
            )
        return job

    def add(self, request: JobRequest, placements: tuple[Placement, ...] | None, *, is_lease: bool) -> Job:
        """Record a new job: running on `placements`, or queued if there are none."""
        self._sequence += 1
        job_id = ("lease-" if is_lease else "job-") + secrets.token_hex(6)
        job = Job(self._sequence, job_id, request, is_lease, time.time(), reason=WAITING)
        if placements:
            job = _started(job, placements)
        self._journal.insert(job)
        self._apply(job)
        return job

    def renew(self, job: Job) -> None:
        if job.state is JobState.RUNNING and job.request.ttl_s:
            self._expires_at[job.id] = self._clock() + job.request.ttl_s

    def resize(self, lease: Job, gpu_memory_mib: int) -> Job:
        """The caller has checked that it fits."""
        resized = replace(lease, request=replace(lease.request, gpu_memory_mib=gpu_memory_mib))
        self._journal.update([resized])
        self._free(lease)
        self._reserve(resized)
        self._open[lease.id] = resized
        return resized

    def overdue(self) -> list[Job]:
        now = self._clock()
        return [self._open[job_id] for job_id, deadline in self._expires_at.items() if deadline <= now]

    def leases_on(self, node: str) -> list[Job]:
        return [job for job in self._open.values() if job.is_lease and job.placements[0].node == node]

    def end(self, jobs: Sequence[Job], state: JobState, reason: str = "") -> list[Job]:
        ended = [replace(job, state=state, reason=reason, ended_at=time.time()) for job in jobs]
        self._commit(ended)
        return ended

    def start_queued(self, time_us: Callable[[Job], PredictedTime]) -> list[Job]:
        """Start every queued job that fits, by priority and then age. One that does not blocks no other."""
        queue = sorted((self._open[i] for i in self._queued), key=lambda j: (-j.request.priority, j.sequence))
        no_room: set[tuple[Demand, int]] = set()
        started = []
        try:
            for job in queue:
                shape = job.request.demand(), job.request.replicas
                if shape in no_room:
                    continue
                if placements := place_job(self.nodes.values(), *shape, time_us(job)):
                    started.append(_started(job, placements))
                    self._reserve(started[-1])
                else:
                    no_room.add(shape)
        finally:
            # The shares were taken only for later jobs in the queue to see; the commit takes them for good.
            for job in started:
                self._free(job)
        self._commit(started)
        return started

    def _commit(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self._journal.update(jobs)
        for job in jobs:
            self._apply(job)

    def _apply(self, job: Job) -> None:
        self._queued.discard(job.id)
        if job.ended_at is not None:
            self._free(self._open.pop(job.id))
            self._expires_at.pop(job.id, None)
            return
        self._open[job.id] = job
        if job.state is JobState.QUEUED:
            self._queued.add(job.id)
        self._reserve(job)
        self.renew(job)

    def _reserve(self, job: Job) -> None:
        for state, placement in self._states(job.placements):
            state.reserve(job.request.demand(), placement.gpus)

    def _free(self, job: Job) -> None:
        for state, placement in self._states(job.placements):
            state.free(job.request.demand(), placement.gpus)

    def _states(self, placements: Iterable[Placement]) -> Iterable[tuple[NodeState, Placement]]:
        for placement in placements:
            # A recovered job's share stays counted while its node is unknown, in case the node comes back.
            if placement.node not in self.nodes:
                self.set_node(Node(placement.node, cpu_milli=0, memory_mib=0), up=False)
            yield self.nodes[placement.node], placement


def _started(job: Job, placements: tuple[Placement, ...]) -> Job:
    return replace(job, state=JobState.RUNNING, reason="", placements=placements, started_at=time.time())
