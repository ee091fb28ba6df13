"""Starts jobs through the placer and the queue, which it keeps in step with the ledger.

Both are built from the ledger when a job first needs them, and again after a node's capacity changes, so a
cluster that only grants leases never loads the solver. A large ledger is entered in steps, between which the
lock is free. No job starts until the last step, so the steps change no job's turn.

Not thread-safe: `Scheduler` is its one writer.
"""

import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from gpuloom_placement.core import policies
from gpuloom_placement.core.cluster import WHOLE, Placement
from gpuloom_placement.core.placer import UNCOMPILED_NODES, Placer
from gpuloom_placement.core.risk import Overload
from gpuloom_placement.core.workload_distribution import WorkloadDistribution
from gpuloom_placement.queue.fair_share import RecentUse
from gpuloom_placement.queue.job_queue import JobQueue, QueuedJob
from gpuloom_rpc.errors import FailedPreconditionError, GpuloomError
from gpuloom_scheduler.ledger import steps, transitions
from gpuloom_scheduler.ledger.jobs import Decision, Job, JobState, Outcome
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.ledger.ledger import Ledger, check_retry
from gpuloom_scheduler.ledger.requests import Command, JobRequest
from gpuloom_scheduler.queue.demands import Demands
from gpuloom_scheduler.queue.limits import Limits
from gpuloom_scheduler.queue.predictions import Predicted, profile
from gpuloom_scheduler.queue.repricing import Repricer
from gpuloom_scheduler.queue.teams import UNLISTED

#: After a restart, the workload distribution is learned again from this many of the latest jobs.
_REMEMBERED_JOBS = 5000
#: After a restart, fair share is learned again from the use in this period.
_REMEMBERED_USE_S = 14 * 86_400.0
#: A pass starts one step of jobs at most. Once their weight is this much, it also ends after this long.
_LEAST_STARTS, _LONGEST_PASS_S = 64, 0.1


@dataclass(frozen=True, slots=True)
class Submission:
    request: JobRequest
    predicted: Predicted
    command: Command | None = None


class Dispatcher:
    def __init__(self, journal: Journal, ledger: Ledger, limits: Limits, overload: Overload) -> None:
        #: The live policy's version in the store. Zero is the policy that ships.
        self.policy_version = 0
        self.limits = limits
        #: Whether the compiled placer is loaded.
        self.is_compiled = False
        #: The queued jobs that are kept out of line, because their holders may be dead.
        self.parked: set[str] = set()
        self._journal = journal
        self._ledger = ledger
        self._overload = overload
        self._policy: policies.Policy | None = None
        self._queue: JobQueue | None = None
        self._recent_use: RecentUse | None = None
        self._demands: Demands | None = None
        self._waiting: dict[str, QueuedJob] = {}
        self._running: dict[str, tuple[QueuedJob, tuple[Placement, ...]]] = {}
        self._withdrawn: dict[str, frozenset[int]] = {}
        #: The running and the waiting jobs that a new queue has yet to be told of.
        self._uncounted: dict[str, Job] = {}
        self._unqueued: deque[Job] = deque()
        self._predicted: dict[str, Predicted] = {}
        self._repricer = Repricer()
        ledger.job_watchers.append(self._job_changed)
        ledger.node_watchers.append(self._node_changed)

    @property
    def queue(self) -> JobQueue:
        """The queue, which may lack some jobs until `is_built`."""
        return self._build() if self._queue is None else self._queue

    @property
    def is_built(self) -> bool:
        return self._queue is not None and not (self._uncounted or self._unqueued)

    @property
    def demands(self) -> Demands:
        if self._demands is None:
            self._demands = Demands([state.node for state in self._ledger.nodes.values()])
        return self._demands

    @property
    def held_nodes(self) -> Collection[str]:
        return () if self._queue is None else self._queue.placer.held

    @property
    def is_behind(self) -> bool:
        """Whether the last pass over the queue was cut short."""
        return self.is_built and self.queue.unfinished

    def entry_of(self, job_id: str) -> QueuedJob | None:
        """Return the queue's entry for a job, if the job is in line and the queue is built."""
        _ = self.queue
        return self._waiting.get(job_id) if self.is_built else None

    def line(self) -> Iterator[Job]:
        """Yield the jobs that were in line a moment ago, in order, or none while the queue is being built."""
        if self.is_built:
            yield from (entry.job for entry in self.queue.line(self._ledger.wall()))

    def usage_milli(self, team: str) -> int:
        """Return the milli-GPU that count toward a team's quota."""
        return self._with_every_run().usage[team]

    def build_step(self) -> None:
        """Do a bounded part of building the queue."""
        if self._queue is None:
            self._build()
        else:
            self._enter_some(self._queue)

    def use_compiled(self) -> None:
        """Note that `load_compiled_placer` has returned. Until then, even a large cluster uses Python."""
        self.is_compiled = True
        if self._queue is not None:
            self._queue.placer.use_compiled()

    def set_policy(self, version: int, policy: policies.Policy) -> None:
        if self._queue is not None:
            self._queue.placer.set_policy(policy)
            self._queue.room_changed()
        self.policy_version, self._policy = version, policy

    def set_limits(self, limits: Limits) -> None:
        """Take up new limits. The queue is built again, as jobs may now count toward other teams' rows."""
        self.limits, self._queue, self._recent_use = limits, None, None

    def park(self, job: Job, *, parked: bool) -> None:
        (self.parked.add if parked else self.parked.discard)(job.id)
        self._job_changed(job)

    def submit(self, batch: Sequence[Submission]) -> list[Job | GpuloomError]:
        """Commit new jobs together, running or queued. The caller must call `start_queued` first."""
        made = self._ledger.made_by(each.request for each in batch)
        queue, outcomes = self.queue, list[Job | GpuloomError]()
        drafts: dict[str, Job] = {}
        started: dict[str, Job] = {}
        commands: dict[str, Command] = {}
        try:
            for submission in batch:
                request = submission.request
                try:
                    if job := made.get(request.key):
                        check_retry(job, request, is_lease=False)
                    else:
                        job = self._admit(queue, submission, drafts, started)
                        commands |= {job.id: submission.command} if submission.command else {}
                    if request.request_id:
                        made[request.key] = job
                    outcomes.append(job)
                except GpuloomError as error:
                    outcomes.append(error)
            added = self._ledger.commit([started.get(i, draft) for i, draft in drafts.items()], commands)
        except BaseException:
            for job_id in drafts:
                self._forget(queue, job_id)
                self._predicted.pop(job_id, None)
            raise
        finally:
            # Any others that the newcomers unblocked start in the next pass, with a commit of their own.
            self._undo(queue, [other for other in started.values() if other.id not in drafts])
        for job in added:
            self._repricer.observe(queue.placer, job.request.demand(), job.request.replicas)
        by_id = {job.id: job for job in added}
        return [by_id.get(each.id, each) if isinstance(each, Job) else each for each in outcomes]

    def start_queued(self) -> None:
        """Commit the jobs that can start now, and stop those that must make room. It is cheap if none can."""
        self._repricer.catch_up()
        if not self._ledger.queued:
            return
        # A slow build is left to `build_step`, so that nodes which join together share one.
        if (
            not self.is_built
            and len(self._ledger.nodes) <= UNCOMPILED_NODES
            and steps.fit_in_a_step(self._ledger.open_jobs())
        ):
            self.build_step()
        if not self.is_built:
            return
        queue = self.queue
        started: dict[str, Job] = {}
        try:
            self._place(queue, started)
            self._ledger.commit(list(started.values()))
        except BaseException:
            self._undo(queue, started.values())
            raise
        now = self._ledger.wall()
        self._ledger.commit(
            [
                transitions.stopped(job, Outcome.PREEMPTED, f"it was preempted for {other.job.id}", now)
                for victim, other in queue.victims(now)
                if (job := self._ledger.open_job(victim.job.id)) and job.state is JobState.RUNNING
            ]
        )

    def why_over_quota(self, request: JobRequest, instead_of: str = "") -> str | None:
        """Return which quota a lease would pass, if it would. It may replace the lease `instead_of`."""
        rules, team = self.limits.queue_rules(), self.limits.teams.account(request.team)
        if team not in rules.quotas and rules.user_quota_milli is None:
            return None
        queue, charge = self._with_every_run(), self.demands.charge_milli(request)
        old = self._running[instead_of][0] if instead_of in self._running else None
        freed = old.gpu_milli if old else 0
        used = queue.usage[team] - (freed if old and old.team == team else 0)
        if team in rules.quotas and used + charge > rules.quotas[team]:
            return f"team {request.team!r} above its quota"
        used = queue.user_usage[request.owner] - (freed if old and old.user == request.owner else 0)
        if rules.user_quota_milli is not None and used + charge > rules.user_quota_milli:
            return f"{request.owner} above the limit of {rules.user_quota_milli / WHOLE:g} GPUs for each user"
        return None

    def _job_changed(self, job: Job) -> None:
        if job.ended_at is not None:
            self._predicted.pop(job.id, None)
        if job.state is not JobState.QUEUED:
            self.parked.discard(job.id)
        if (queue := self._queue) is None:
            return
        if before := self._uncounted.pop(job.id, None):  # so that fair share is charged if its run is over
            self._count(queue, before)
        if job.holds_share:
            entry, placements = self._running.get(job.id, (None, ()))
            if entry is None or placements != job.placements or entry.job.request != job.request:
                self._forget(queue, job.id)
                self._count(queue, job)
            elif job.state is JobState.STOPPING:
                queue.stopping(entry)
        elif job.is_in_line and job.id not in self.parked:
            if job.id not in self._waiting or self._waiting[job.id].job is not job:
                self._forget(queue, job.id)
                self._enqueue(queue, job)
        else:
            self._forget(queue, job.id)

    def _node_changed(self, name: str) -> None:
        state, queue = self._ledger.nodes.get(name), self._queue
        if queue is None or state is None or state.node != queue.placer.groups.nodes.get(name):
            self._queue = self._demands = None
        else:
            self._copy_condition(queue.placer, name)
            queue.room_changed()

    def _admit(
        self, queue: JobQueue, submission: Submission, drafts: dict[str, Job], started: dict[str, Job]
    ) -> Job:
        """Add a job to `drafts`, and to `started` if it fits. A job that is refused leaves no trace."""
        self._ledger.check_room(len(drafts) + 1)
        self._check_quotas(submission.request)
        job = self._ledger.draft(submission.request, is_lease=False)
        drafts[job.id] = job
        if submission.predicted:
            self._predicted[job.id] = submission.predicted
        if job.is_in_line:
            self._enqueue(queue, job)
            if self.is_built:
                self._place(queue, started)
        if job.id not in started:
            try:
                if why := self.demands.why_never(job):
                    raise FailedPreconditionError(f"the job can never fit: {why}")
                self._ledger.check_room(len(drafts), queued=len(drafts.keys() - started.keys()))
            except GpuloomError:
                self._forget(queue, drafts.pop(job.id).id)
                self._predicted.pop(job.id, None)
                raise
        return job

    def _check_quotas(self, request: JobRequest) -> None:
        charge, rules = self.demands.charge_milli(request), self.queue.rules
        self.limits.check_team(request.team, takes_gpu=charge > 0)
        for quota, whose in (
            (
                rules.quotas.get(self.limits.teams.account(request.team)),
                f"whole quota of team {request.team!r}",
            ),
            (rules.user_quota_milli, "limit for each user"),
        ):
            if quota is not None and charge > quota and not request.preemptible:
                raise FailedPreconditionError(
                    f"the job can never start: it asks for {charge / WHOLE:g} GPUs, "
                    f"and the {whose} is {quota / WHOLE:g}"
                )

    @cached_property
    def _workload(self) -> WorkloadDistribution:
        workload = WorkloadDistribution()
        for job in self._journal.latest_jobs(_REMEMBERED_JOBS):
            workload.observe(job.request.demand(), job.request.replicas)
        return workload

    def _build(self) -> JobQueue:
        """Make a new queue, and take the first step of entering the open jobs."""
        if self._recent_use is None:
            recent_use, now = RecentUse(), self._ledger.wall()
            for team, user, gpu_s, at in self._journal.daily_use(now - _REMEMBERED_USE_S):
                recent_use.add(self.limits.teams.account(team), user, gpu_s, min(at, now))
            self._recent_use = recent_use
        nodes = [state.node for _, state in sorted(self._ledger.nodes.items())]
        policy = self._policy or policies.resolve("gfgd")
        placer = Placer(nodes, policy, self._workload, overload=self._overload, compiled=self.is_compiled)
        queue = JobQueue(placer, self.limits.queue_rules(), self._recent_use)
        self._waiting, self._running, self._withdrawn = {}, {}, {}
        for node in reversed(nodes):
            self._copy_condition(placer, node.name)
        jobs = self._ledger.open_jobs()
        self._uncounted = {job.id: job for job in jobs if job.placements}
        self._unqueued = deque(job for job in jobs if not job.placements)
        self._queue = queue
        self._enter_some(queue)
        return queue

    def _enter_some(self, queue: JobQueue) -> None:
        for job in steps.first_step(chain(self._uncounted.values(), self._unqueued)):
            if self._uncounted:
                self._count(queue, self._uncounted.pop(job.id))
            elif current := self._ledger.open_job(self._unqueued.popleft().id):
                self._job_changed(current)

    def _with_every_run(self) -> JobQueue:
        """Return the queue with every running job counted, as a question about quota needs."""
        queue = self.queue
        while self._uncounted:
            self._enter_some(queue)
        return queue

    def _copy_condition(self, placer: Placer, name: str) -> None:
        state = self._ledger.nodes[name]
        withdrawn = frozenset(index for index in state.withdrawn if index < len(state.node.gpus))
        for index in withdrawn ^ self._withdrawn.get(name, frozenset()):
            placer.set_gpu(name, index, withdrawn=index in withdrawn)
        self._withdrawn[name] = withdrawn
        placer.set_unreserved_use(name, state.unreserved_use_mib)
        placer.set_node(name, is_open=state.is_open, hazard=state.hazard)

    def _entry(self, job: Job) -> QueuedJob:
        request = job.request
        predicted = self._predicted.get(request.array_id or job.id, {})
        is_on_cpu = job.placements and not job.placements[0].gpus
        charge_milli = 0 if is_on_cpu else self.demands.charge_milli(request)
        is_barred = charge_milli and not job.placements and self.limits.teams.find(request.team) is None
        return QueuedJob(
            job,
            self.demands.of(job),
            request.replicas,
            job.submitted_at if job.progress.ready_at is None else job.progress.ready_at,
            request.priority,
            UNLISTED if is_barred else self.limits.teams.account(request.team),
            None
            if job.placements
            else profile(request, predicted, (spec for spec, _ in self._ledger.devices)),
            charge_milli=charge_milli,
            arrival=job.sequence,
            user=request.owner,
            time_limit_s=request.time_limit_s or None,
            preemptible=request.preemptible,
        )

    def _enqueue(self, queue: JobQueue, job: Job) -> None:
        self._waiting[job.id] = self._entry(job)
        queue.add(self._waiting[job.id])

    def _count(self, queue: JobQueue, job: Job) -> None:
        entry = self._entry(job)
        queue.count(entry, job.placements, max(job.started_at or 0.0, job.progress.freed_at))
        self._running[job.id] = entry, job.placements
        if job.state is JobState.STOPPING:
            queue.stopping(entry)

    def _place(self, queue: JobQueue, started: dict[str, Job]) -> None:
        """Fill `started` with jobs that are reserved in the placer, and not yet committed."""
        stop_at, total = time.monotonic() + _LONGEST_PASS_S, 0
        for entry, placements in queue.start(self._ledger.wall()):
            job = entry.job
            del self._waiting[job.id]
            self._running[job.id] = entry, placements
            started[job.id] = job  # so that it is undone if explaining fails
            terms = queue.placer.explain(entry.demand, placements, entry.profile)
            decision = Decision(self.policy_version, policies.REGIMES[queue.placer.regime], terms)
            started[job.id] = self._ledger.started(job, placements, decision)
            total += steps.weight(job)
            if total >= steps.JOBS_PER_STEP or (total >= _LEAST_STARTS and time.monotonic() > stop_at):
                break

    def _undo(self, queue: JobQueue, started: Collection[Job]) -> None:
        """Free the shares of jobs whose start was not committed, and put the jobs back in the queue."""
        for job in started:
            self._forget(queue, job.id)
            if queued := self._ledger.open_job(job.id):
                self._enqueue(queue, queued)

    def _forget(self, queue: JobQueue, job_id: str) -> None:
        if waiting := self._waiting.pop(job_id, None):
            queue.remove(waiting)
        if running := self._running.pop(job_id, None):
            queue.ended(running[0], self._ledger.wall())
