"""The ledger of who holds what. Changes go to the journal first, so a failed write leaves no trace here.

Not thread-safe: `Scheduler` is its one writer.
"""

import logging
import secrets
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from gpuloom_perf.devices.spec import DeviceSpec
from gpuloom_placement.core.cluster import Node, Placement
from gpuloom_placement.core.node_state import NodeState
from gpuloom_rpc.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
)
from gpuloom_scheduler.ledger import tasks, transitions
from gpuloom_scheduler.ledger.allocations import reallocate
from gpuloom_scheduler.ledger.arrays import split_task_id
from gpuloom_scheduler.ledger.gc_pause import collection_paused
from gpuloom_scheduler.ledger.jobs import WAITING, Decision, Job, JobState, Outcome
from gpuloom_scheduler.ledger.journal import Change, Journal
from gpuloom_scheduler.ledger.requests import Command, JobRequest, check_name
from gpuloom_scheduler.ledger.steps import first_step

MAX_QUEUED_JOBS = 200_000
#: The most queued jobs, running jobs and leases in all. Jobs that ask for nothing have no other bound.
MAX_OPEN_JOBS = 300_000

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, journal: Journal, clock: Callable[[], float], wall: Callable[[], float]) -> None:
        """Recover the open jobs. `clock` times their expiry, and `wall` gives Unix seconds."""
        self.nodes: dict[str, NodeState] = {}
        #: How many devices the nodes have of each specification and MiB of memory.
        self.devices: Counter[tuple[DeviceSpec, int]] = Counter()
        self.queued: set[str] = set()
        #: By node, the id of the executor that last registered for it.
        self.executors: dict[str, str] = {}
        #: These are told of each change once it is committed: of a job with the job, and of a node by name.
        self.job_watchers: list[Callable[[Job], None]] = []
        self.node_watchers: list[Callable[[str], None]] = []
        self.wall = wall
        self._journal = journal
        self._clock = clock
        self._open: dict[str, Job] = {}  # in order of submission
        self._on_node: dict[str, set[str]] = {}
        self._tasks: dict[str, dict[str, None]] = {}  # the open ones, in order, by open array
        self._expires_at: dict[str, float] = {}
        self._cordons = set(journal.cordons())
        self._sequence = journal.last_sequence()
        with collection_paused():
            for job in journal.open_jobs():
                self._apply(job)

    def set_node(self, node: Node, *, up: bool) -> None:
        """Add a node, or change it under the jobs that it already runs."""
        if node.name in self.nodes:
            self.devices -= _devices(self.nodes[node.name].node)
        self.devices += _devices(node)
        state = self.nodes.setdefault(node.name, NodeState(node, cordoned=node.name in self._cordons))
        state.node, state.up = node, up
        self._node_changed(node.name)

    def mark(self, name: str, **condition: Any) -> None:
        """Set fields of a node's state, and tell the watchers of any change. An unknown node is ignored."""
        state = self.nodes.get(name)
        for field, value in condition.items():
            if state and getattr(state, field) != value:
                setattr(state, field, value)
                self._node_changed(name)

    def forget_node(self, name: str) -> None:
        self._journal.replace_nodes([name], [])
        self.devices -= _devices(self.nodes.pop(name).node)
        self._node_changed(name)

    def cordon(self, name: str, *, cordoned: bool) -> None:
        """Set or lift a node's cordon. A cordon outlasts its node, in case the node comes back."""
        check_name("node", name)
        if name not in self.nodes and name not in self._cordons:
            raise NotFoundError(f"there is no node {name!r}; `gpuloom status` lists them")
        if cordoned != (name in self._cordons):
            self._journal.set_cordon(name, cordoned=cordoned)
            self._cordons ^= {name}
            self.mark(name, cordoned=cordoned)

    def open_jobs(self) -> Collection[Job]:
        return self._open.values()

    def get(self, job_id: str) -> Job:
        check_name("job_id", job_id)
        job = self._open.get(job_id) or self._journal.by_id(job_id) or self._unmade_task(job_id)
        if job is None:
            raise NotFoundError(f"there is no job {job_id!r}")
        return job

    def open_job(self, job_id: str) -> Job | None:
        return self._open.get(job_id)

    def open_arrays(self) -> list[Job]:
        return [self._open[array_id] for array_id in self._tasks]

    def open_tasks(self, array_id: str) -> list[Job]:
        return [self._open[job_id] for job_id in self._tasks.get(array_id, ())]

    def page(self, after_sequence: int, limit: int, owner: str | None, array_id: str) -> list[Job]:
        """Return open jobs in order of submission: one owner's or everyone's, and one array's or all."""
        jobs = self.open_tasks(array_id) if array_id else list(self._open.values())
        later = islice(jobs, bisect_right(jobs, after_sequence, key=lambda job: job.sequence), None)
        return list(islice((job for job in later if owner in (None, job.request.owner)), limit))

    def made_by(self, requests: Iterable[JobRequest]) -> dict[tuple[str, str], Job]:
        """Return, by request key, the jobs that earlier tries of these requests made."""
        keys = {request.key for request in requests if request.request_id}
        return {job.request.key: job for job in self._journal.by_requests(keys)} if keys else {}

    def check_room(self, drafts: int, *, queued: int = 0) -> None:
        """Raise if `drafts` new jobs, of which `queued` must wait, would pass a limit."""
        if len(self._open) + drafts > MAX_OPEN_JOBS:
            raise ResourceExhaustedError(
                f"the cluster has its limit of {MAX_OPEN_JOBS:,} jobs and leases; try when some have ended"
            )
        if queued and len(self.queued) + queued > MAX_QUEUED_JOBS:
            raise ResourceExhaustedError(
                f"the job cannot start now, and the queue has its limit of {MAX_QUEUED_JOBS:,} jobs; "
                "try when some have started, or cancel some"
            )

    def draft(self, request: JobRequest, *, is_lease: bool) -> Job:
        """Return a new queued job, which is not in the ledger until it is passed to `commit`."""
        self._sequence += 1
        job_id = ("lease-" if is_lease else "pod-" if request.pod_uid else "job-") + secrets.token_hex(6)
        return Job(self._sequence, job_id, request, is_lease, self.wall(), reason=WAITING)

    def draft_task(self, array: Job, index: int) -> Job:
        self._sequence += 1
        return tasks.make_task(array, index, self._sequence, self.wall())

    def started(self, job: Job, placements: tuple[Placement, ...], decision: Decision | None = None) -> Job:
        """Return a running copy of the job, which the caller must still commit."""
        executors = tuple(self.executors[each.node] for each in placements) if job.has_command else ()
        return transitions.started(job, placements, decision, executors, self.wall())

    def renew(self, job: Job) -> None:
        if job.placements and job.request.ttl_s:
            self._expires_at[job.id] = self._clock() + job.request.ttl_s

    def renew_open(self, job_id: str) -> Job:
        """Renew a job and return it. Raise FailedPreconditionError if the job has ended."""
        job = self.get(job_id)
        if job.ended_at is not None:
            raise FailedPreconditionError(f"{job.id} is {job.state}" + (job.reason and f": {job.reason}"))
        self.renew(job)
        return job

    def overdue(self) -> list[Job]:
        """Return one step's worth of the jobs that were not renewed in time."""
        now = self._clock()
        return first_step(self._open[job_id] for job_id, at in self._expires_at.items() if at <= now)

    def leases_on(self, node: str) -> list[Job]:
        return [job for job in self.jobs_on(node) if job.is_lease]

    def jobs_on(self, node: str) -> list[Job]:
        jobs = (self._open[job_id] for job_id in self._on_node.get(node, ()))
        return sorted(jobs, key=lambda job: job.sequence)

    def end(self, jobs: Sequence[Job], state: JobState, reason: str = "") -> list[Job]:
        return self.commit([transitions.ended(job, state, reason, self.wall()) for job in jobs])

    def stop(self, jobs: Sequence[Job], outcome: Outcome, reason: str, *, force: bool = False) -> list[Job]:
        """Tell jobs to stop. Those that a process will hear it from keep their shares until they have."""
        return self.commit(
            [transitions.stopped(job, outcome, reason, self.wall(), force=force) for job in jobs]
        )

    def commit(self, jobs: Sequence[Job], commands: Mapping[str, Command] | None = None) -> list[Job]:
        """Commit drafts and changed copies of open jobs, each once, and return them as they were stored.

        The same commit holds what follows from them: their allocations, and the counts of their arrays.
        """
        if not jobs:
            return []
        change, now = Change(commands=commands or {}), self.wall()
        stored = {job.id: job for job in jobs}
        stored |= self._tallied_arrays(stored, now)
        for job_id, job in stored.items():
            before = self._open.get(job_id)
            stored[job_id], ended, begun = reallocate(before, job, self.nodes, now)
            (change.changed if before else change.new).append(stored[job_id])
            change.ended_allocations.extend(ended)
            change.new_allocations.extend(begun)
        self._journal.write(change)
        for job in stored.values():
            if (before := self._open.get(job.id)) is None or job.state is not before.state:
                _log_state(job)
            self._apply(job)
        return [stored[job.id] for job in jobs]

    def _tallied_arrays(self, jobs: Mapping[str, Job], now: float) -> dict[str, Job]:
        changes: dict[str, list[tuple[Job | None, Job]]] = {}
        for job in jobs.values():
            if job.request.array_id:
                changes.setdefault(job.request.array_id, []).append((self._open.get(job.id), job))
            elif job.is_array and job.state is JobState.STOPPING:
                changes.setdefault(job.id, [])
        return {
            array_id: tasks.tallied(jobs.get(array_id) or self._open[array_id], changed, now)
            for array_id, changed in changes.items()
        }

    def _unmade_task(self, job_id: str) -> Job | None:
        """Return a task whose turn has not come, or never did, in the state that its array gives it."""
        if (task := split_task_id(job_id)) is None:
            return None
        array_id, index = task
        array = self._open.get(array_id) or self._journal.by_id(array_id)
        position = array.request.array.position(index) if array and array.request.array else None
        if array is None or position is None or position < tasks.progress_of(array).next_position:
            return None
        unmade = replace(tasks.make_task(array, index, 0, 0.0), reason="waiting for its turn in the array")
        if array.outcome is Outcome.SKIPPED:
            return transitions.skipped(unmade, array.reason, array.ended_at or 0.0)
        if array.state in (JobState.STOPPING, JobState.CANCELLED):
            return transitions.stopped(unmade, Outcome.CANCELLED, array.reason, array.ended_at or self.wall())
        return unmade

    def _apply(self, job: Job) -> None:
        self.queued.discard(job.id)
        if job.id in self._open:
            self._free(self._open[job.id])
        if job.ended_at is None:
            self._open[job.id] = job
            if job.is_array:
                self._tasks.setdefault(job.id, {})
            elif job.request.array_id:
                self._tasks[job.request.array_id][job.id] = None
            if job.state is JobState.QUEUED and not job.is_array:
                self.queued.add(job.id)
            self._reserve(job)
        else:
            self._open.pop(job.id, None)
            self._tasks.pop(job.id, None)
            self._tasks.get(job.request.array_id, {}).pop(job.id, None)
        if not job.holds_share:
            self._expires_at.pop(job.id, None)
        elif job.id not in self._expires_at:
            self.renew(job)
        for watcher in self.job_watchers:
            watcher(job)

    def _node_changed(self, name: str) -> None:
        for watcher in self.node_watchers:
            watcher(name)

    def _reserve(self, job: Job) -> None:
        for state, placement in self._states(job.placements):
            state.reserve(job.request.demand(), placement.gpus)
            self._on_node.setdefault(placement.node, set()).add(job.id)

    def _free(self, job: Job) -> None:
        for state, placement in self._states(job.placements):
            state.free(job.request.demand(), placement.gpus)
            self._on_node[placement.node].discard(job.id)

    def _states(self, placements: Iterable[Placement]) -> Iterable[tuple[NodeState, Placement]]:
        for placement in placements:
            # A recovered job's share stays counted while its node is unknown, in case the node comes back.
            if placement.node not in self.nodes:
                self.set_node(Node(placement.node, cpu_milli=0, memory_mib=0), up=False)
            yield self.nodes[placement.node], placement


def check_retry(job: Job, request: JobRequest, *, is_lease: bool) -> None:
    if job.request != request or job.is_lease != is_lease:
        raise AlreadyExistsError(
            f"request_id {request.request_id!r} made job {job.id}, which asked for something else; "
            "use a new id for a new request"
        )


def _log_state(job: Job) -> None:
    if log.isEnabledFor(logging.INFO):
        node = job.placements[0].node if job.placements else ""
        outcome = str(job.outcome or "") if job.ended_at is not None else ""
        fields = {"job_id": job.id, "owner": job.request.owner, "team": job.request.team, "node": node}
        log.info("job %s", job.state, extra={"fields": fields | {"reason": job.reason, "outcome": outcome}})


def _devices(node: Node) -> Counter[tuple[DeviceSpec, int]]:
    return Counter((device.spec, device.memory_mib) for device in (node.cpu, *node.gpus) if device)
