"""The scheduler's operations, each of which takes the lock and calls the parts that it concerns.

One lock covers deciding and committing, so no share is granted twice. The predictor is asked before the lock
is taken, so a slow predictor delays only the request that needs it. Submissions that arrive together share a
commit, and so do releases.
"""

import hmac
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gpuloom_perf.devices.readings import GpuReport
from gpuloom_placement.core.cluster import Node
from gpuloom_placement.core.node_state import NodeState
from gpuloom_placement.core.pricing import load_solver
from gpuloom_placement.core.risk import NO_OVERLOAD, Overload
from gpuloom_rpc.errors import GpuloomError, InvalidArgumentError
from gpuloom_rpc.tokens import digest
from gpuloom_scheduler.batch.arrays import Arrays
from gpuloom_scheduler.batch.assignments import Assignment
from gpuloom_scheduler.batch.commands import Commands, Report, StopOrder
from gpuloom_scheduler.batch.control import JobControl
from gpuloom_scheduler.batch.dependencies import Dependencies
from gpuloom_scheduler.batch.rounds import Rounds
from gpuloom_scheduler.batch.time_limits import TimeLimits
from gpuloom_scheduler.leases import GpuLease, Grant, Leases
from gpuloom_scheduler.ledger import tasks
from gpuloom_scheduler.ledger.allocations import Allocation
from gpuloom_scheduler.ledger.group_commit import GroupCommit
from gpuloom_scheduler.ledger.jobs import Exit, Job, JobState
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.requests import Command, JobRequest, check_amount, check_name
from gpuloom_scheduler.ledger.steps import PAUSE_S
from gpuloom_scheduler.nodes.faults import FaultTracker
from gpuloom_scheduler.nodes.health import GpuHealth
from gpuloom_scheduler.nodes.idleness import Idleness
from gpuloom_scheduler.nodes.occupancy import GpuUse, Occupancy
from gpuloom_scheduler.nodes.registry import NodeRegistry
from gpuloom_scheduler.queue.dispatcher import Dispatcher, Submission
from gpuloom_scheduler.queue.limits import Limits
from gpuloom_scheduler.queue.live_policy import LivePolicy
from gpuloom_scheduler.queue.predictions import Predicted, Predictions, candidates, total_time
from gpuloom_scheduler.queue.preparation import Preparation
from gpuloom_scheduler.queue.teams import Team, Teams
from gpuloom_scheduler.queue.waiters import Waiters
from gpuloom_scheduler.reports.search import JobSearch
from gpuloom_scheduler.reports.survey import Survey
from gpuloom_scheduler.state import SchedulerState
from gpuloom_scheduler.usage.metering import History, UsageMeter
from gpuloom_scheduler.usage.timelines import Timelines
from gpuloom_scheduler.views import JobView, Views

DEFAULT_LEASE_TTL_S = 30.0
_MOST_ALLOCATIONS = 8192
_REPORTS_PER_STEP = 2048
#: Old jobs are deleted this many in a commit, and in this many commits for each call.
_FORGOTTEN_AT_ONCE, _FORGETTING_COMMITS = 500, 20
#: The most steps of building the queue that a sweep takes, and that a submission waits for.
_SWEEP_STEPS, _SUBMISSION_STEPS = 100, 20

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        journal: Journal,
        history: History,
        predictions: Predictions,
        clock: Callable[[], float],
        *,
        declared: Sequence[Node] = (),
        executor_timeout_s: float = 15.0,
        limits: Limits | None = None,
        overload: Overload = NO_OVERLOAD,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._lock = threading.Lock()
        self._journal = journal
        self._predictions = predictions
        self._ledger = Ledger(journal, clock, wall)
        self._faults = FaultTracker(journal, self._ledger, clock)
        self._registry = NodeRegistry(
            journal, self._ledger, self._faults, clock, declared, executor_timeout_s
        )
        self._health = GpuHealth()
        self._occupancy = Occupancy(self._ledger, clock)
        self._idleness = Idleness(clock)
        self.usage_meter = UsageMeter(journal, history, wall)
        self._dispatcher = Dispatcher(journal, self._ledger, limits or Limits(), overload)
        self._waiters = Waiters(self._ledger, self._dispatcher, clock)
        self._dependencies = Dependencies(self._ledger)
        self._arrays = Arrays(self._ledger)
        self._time_limits = TimeLimits(self._ledger)
        self._commands = Commands(journal, self._ledger, self._dispatcher, self._occupancy, clock)
        self._views = Views(self._ledger, self._dispatcher, self._idleness)
        self.timelines = Timelines(journal, wall)
        self.search = JobSearch(self._lock, journal, self._ledger, self._views)
        self.survey = Survey(self._lock, self._ledger, self._health, self._idleness, self._views, clock)
        self._leases = Leases(self._ledger, self._dispatcher)
        self._shared = SchedulerState(journal, self._ledger, self._dispatcher, self._faults)
        #: Whether Kubernetes is watched. If so, a pod's job ends only when the pod does.
        self.follows_pods = False
        self._live_policy = LivePolicy(journal)
        self._submissions = GroupCommit(self._submit_together)
        self._releases = GroupCommit(self._release_together)
        self._control = JobControl(self._ledger, self._arrays, self._occupancy, lambda: self.follows_pods)
        self._rounds = Rounds(self._dependencies, self._arrays, self._dispatcher)
        self._start_queued = self._rounds.run
        self._preparation = Preparation(self._lock, self._ledger, self._dispatcher)
        self.heartbeat_interval_s = min(2.0, executor_timeout_s / 5)
        self.refresh()

    @property
    def policy_version(self) -> int:
        return self._dispatcher.policy_version

    @property
    def limits(self) -> Limits:
        return self._dispatcher.limits

    @contextmanager
    def locked_state(self) -> Iterator[SchedulerState]:
        """Hold the lock and yield what it guards. The Kubernetes extender works through this."""
        with self._lock:
            yield self._shared

    def submit(self, request: JobRequest, command: Command | None = None, *, is_admin: bool = True) -> Job:
        if command:
            command.check()
            asks_for_nothing = not (
                request.gpu or request.gpu_memory_mib or request.cpu or request.memory_mib
            )
            request = replace(
                request, command_sha256=command.digest, cpu=request.cpu or float(asks_for_nothing)
            )
        request.check()
        if not is_admin:
            self.limits.check_priority(request.priority, request.team)
        request = self.limits.with_time_limit(self.limits.with_team_spelling(request))
        for other_id in request.after:
            self.get(other_id)
        self._preparation.load_solver()
        return self._submissions(Submission(request, self._predict(request), command))

    def grant(
        self, request: JobRequest, *, lease_id: str = "", resident_bytes: int = 0, keep_device: bool = False
    ) -> Grant:
        request.check()
        if request.replicas > 1 or request.gpu > 1:
            raise InvalidArgumentError("a lease holds one device; submit a job for more replicas or GPUs")
        if request.after or request.preemptible or request.attended or request.allowed_gpus:
            raise InvalidArgumentError("a lease takes none of after, preemptible, attended and allowed_gpus")
        request = self.limits.with_team_spelling(replace(request, ttl_s=request.ttl_s or DEFAULT_LEASE_TTL_S))
        predicted = self._predict(request)
        time_us = total_time(request, predicted)
        with self._lock:
            lease = self._leases.acquire(request, time_us, lease_id, resident_bytes, keep_device=keep_device)
            node, device = self._leases.location(lease)
            cpu_reason = self._leases.why_on_cpu(request, time_us, device) if device is node.cpu else None
        if device.spec not in predicted:
            predicted = self._predictions.get(request.kernels, [device.spec])
        return Grant(lease, node.executor_address, device, predicted[device.spec], cpu_reason or "")

    def resize(self, executor_id: str, lease_id: str, wanted_mib: int, least_mib: int = 0) -> int:
        """Resize a lease's GPU memory, and return the MiB that it holds afterwards."""
        check_name("lease_id", lease_id)
        check_amount("gpu_memory_mib", wanted_mib)
        if wanted_mib < max(least_mib, 1):
            raise InvalidArgumentError(f"gpu_memory_mib is {wanted_mib}; ask for {max(least_mib, 1)} or more")
        with self._lock:
            state = self._registry.node_of(executor_id)
            before_mib, after_mib = self._leases.resize(state, lease_id, wanted_mib, least_mib)
            if after_mib < before_mib:
                self._start_queued()
            return after_mib

    def get(self, job_id: str) -> Job:
        with self._lock:
            return self._views.with_reason(self._ledger.get(job_id))

    def explain(self, job_id: str) -> tuple[JobView, Command | None]:
        """Return a job and its command. Every node is examined to say why a queued job waits."""
        with self._lock:
            view = self._views.of(job := self._ledger.get(job_id), thorough=True)
        command = self._journal.command(job.request.array_id or job.id) if job.has_command else None
        return view, command and replace(command, environment=())

    def page(
        self,
        after_sequence: int,
        limit: int,
        *,
        include_ended: bool,
        owner: str | None = None,
        array_id: str = "",
    ) -> list[JobView]:
        check_name("array_id", array_id)
        stored = self._journal.after(after_sequence, limit, owner, array_id) if include_ended else None
        with self._lock:
            jobs = self._ledger.page(after_sequence, limit, owner, array_id) if stored is None else stored
            return [self._views.of(self._ledger.open_job(job.id) or job) for job in jobs]

    def allocations(self, job_id: str) -> list[tuple[Allocation, str]]:
        """Return a job's allocations, each with the address of its node's executor."""
        self.get(job_id)
        allocations = self._journal.allocations(job_id, _MOST_ALLOCATIONS)
        with self._lock:
            nodes = [self._ledger.nodes.get(each.node) for each in allocations]
        return [
            (each, n.node.executor_address if n else "") for each, n in zip(allocations, nodes, strict=True)
        ]

    def held_by(self, token: str) -> Job | None:
        """Return the job whose holder's token this is."""
        job_id, _, secret = token.partition("/")
        with self._lock:
            job = self._ledger.open_job(job_id)
        job = job or (self._journal.by_id(job_id) if job_id.isprintable() else None)
        return job if job and hmac.compare_digest(job.request.holder_sha256, digest(secret)) else None

    def renew(self, job_id: str, process_ids: Sequence[int] = (), *, in_container: bool = False) -> Job:
        with self._lock:
            job = self._ledger.renew_open(job_id)
            if self._waiters.is_parked(job):
                self._waiters.hear(job)
                self._rounds.run_unless_behind()
                job = self._ledger.get(job_id)
            self._waiters.hear(job)
            if job.placements and not job.has_command:
                node = job.placements[0].node
                self._occupancy.report_processes(job, node, process_ids, in_container=in_container)
            return job

    def release(self, job_id: str, end: Exit | None = None) -> Job:
        job = self._releases((job_id, end))
        return job if job.ended_at is not None else self.cancel(job_id)

    def cancel(self, job_id: str, *, force: bool = False) -> Job:
        with self._lock:
            job = self._control.cancel(job_id, force=force)
            self._start_queued()
            return job

    def set_priority(self, job_id: str, priority: int, *, is_admin: bool = True) -> Job:
        with self._lock:
            has_more = self._control.set_priority(job_id, priority, self.limits, is_admin=is_admin)
        while has_more:
            time.sleep(PAUSE_S)
            with self._lock:
                has_more = self._control.pass_on_priority(job_id)
        with self._lock:
            self._start_queued()
            return self._views.with_reason(self._ledger.get(job_id))

    def set_teams(self, teams: Teams) -> None:
        if teams != self.limits.teams:
            with self._lock:
                self._dispatcher.set_limits(replace(self.limits, teams=teams))
                self._start_queued()

    def teams(self) -> list[tuple[Team, int]]:
        """Return each row of the teams file, with the milli-GPU that count toward its quota."""
        with self._lock:
            return [
                (team, self._dispatcher.usage_milli(team.name)) for team in self.limits.teams.rows.values()
            ]

    def cordon(self, name: str, *, cordoned: bool = True) -> None:
        with self._lock:
            self._ledger.cordon(name, cordoned=cordoned)
            self._start_queued()

    def drain(self, name: str, *, force: bool = False) -> list[Job]:
        stopped: dict[str, Job] = {}
        while True:
            with self._lock:
                if not (step := self._control.drain(name, stopped, force=force)):
                    self._start_queued()
                    return list(stopped.values())
            stopped |= {job.id: job for job in step}
            time.sleep(PAUSE_S)

    def nodes(self) -> list[NodeState]:
        with self._lock:
            return [state.snapshot() for _, state in sorted(self._ledger.nodes.items())]

    def reports(self, node: Node) -> list[GpuReport]:
        """Return the latest reading and events of each of a node's GPUs."""
        with self._lock:
            return self._health.of(node)

    def count_jobs(self) -> tuple[int, int]:
        """Return how many jobs hold a share, and how many wait."""
        with self._lock:
            arrays, queued = self._ledger.open_arrays(), len(self._ledger.queued)
            unmade = sum(tasks.unmade_tasks(each) for each in arrays if each.state is not JobState.STOPPING)
            return len(self._ledger.open_jobs()) - len(arrays) - queued, queued + unmade

    def uses(self, node: Node) -> list[GpuUse]:
        """Return the jobs and processes on each of a node's GPUs."""
        with self._lock:
            uses = self._occupancy.of(node)
            idle_s = {job.id: self._views.flagged_idle_s(job) for job in self._ledger.jobs_on(node.name)}
        if not any(idle_s.values()):
            return uses
        return [
            replace(use, holders=tuple(replace(each, idle_s=idle_s[each.job_id]) for each in use.holders))
            for use in uses
        ]

    def register(self, executor_id: str, node: Node) -> None:
        if node.gpus and self._ledger.queued:
            load_solver()
        with self._lock:
            self._registry.register(executor_id, node)
            self._start_queued()

    def heartbeat(
        self, executor_id: str, lease_ids: Sequence[str], reports: Sequence[GpuReport] = ()
    ) -> tuple[list[str], list[GpuLease]]:
        """Take in an executor's reports. Return which of `lease_ids` have ended, and which are on GPUs."""
        with self._lock:
            node = self._registry.hear(executor_id)
            self._health.note(node, reports)
            self._faults.note(node, reports)
            if reports:
                self._occupancy.note(node, reports)
                uses = self._occupancy.of(node)
                self._idleness.note(node, reports, uses)
                self.usage_meter.meter(node, reports, uses)
                self.timelines.note(node, reports, uses)
            self._rounds.run_unless_behind()
            return self._leases.verify(node, lease_ids)

    def deregister(self, executor_id: str) -> None:
        with self._lock:
            self._registry.deregister(executor_id, "stopped")

    def orders(
        self, executor_id: str, running_ids: Collection[str], stopping_ids: Collection[str]
    ) -> tuple[list[Assignment], list[StopOrder], threading.Event]:
        """Return what an executor has to start and stop, and an event that is set when that may change."""
        ended = self._commands.read_ended(running_ids)
        with self._lock:
            name = self._registry.node_of(executor_id).node.name
            assignments, stops = self._commands.orders(name, executor_id, running_ids, stopping_ids, ended)
            return assignments, stops, self._commands.news_of(name)

    def wake_executors(self) -> None:
        with self._lock:
            self._commands.wake_all()

    def take_reports(self, reports: Sequence[Report]) -> list[StopOrder]:
        ended = self._commands.read_ended(each.allocation_id for each in reports if not each.end)
        stops = []
        for start in range(0, len(reports), _REPORTS_PER_STEP):
            if start:
                time.sleep(PAUSE_S)
            with self._lock:
                stops += self._commands.take_reports(reports[start : start + _REPORTS_PER_STEP], ended)
                self._start_queued()
        return stops

    def requeue_lost(self, answering: Callable[[Collection[str]], Collection[str]]) -> None:
        """Give up on the commands that have long been silent. Call it about once a second.

        `answering` returns those of some executors' addresses that pass a health check. Such an executor is
        alive but cannot reach the scheduler, so its commands may still run, and are not given up on.
        """
        with self._lock:
            states = {name: self._ledger.nodes[name] for name in self._commands.silent().values()}
            addresses = {name: state.node.executor_address for name, state in states.items() if not state.up}
            if not states:
                return
            # An executor that comes back under another name answers at the address of the node that it was.
            taken = {state.node.executor_address for state in self._ledger.nodes.values() if state.up}
        alive = answering(set(filter(None, addresses.values())) - taken)
        lost = {name for name in states if addresses.get(name) not in alive}
        with self._lock:
            self._commands.lose([key for key, node in self._commands.silent().items() if node in lost])
            self._start_queued()

    def forget_ended(self) -> None:
        """Delete the jobs that ended too long ago, and what is left of forgotten environments."""
        with self._lock:
            may_forget = not self._dependencies.due  # a dependant may need the outcome
            now = self._ledger.wall()
        if may_forget and (retention_s := self.limits.retention_s):
            for _ in range(_FORGETTING_COMMITS):
                if self._journal.forget(now - retention_s, _FORGOTTEN_AT_ONCE) < _FORGOTTEN_AT_ONCE:
                    break
        self._journal.erase_traces()

    def sweep(self) -> None:
        """End what has timed out, and start what then fits. Call it several times a second."""
        with self._lock:
            if overdue := self._ledger.overdue():
                self._ledger.end(overdue, JobState.EXPIRED, "it was not renewed within its time to live")
            self._waiters.sweep()
            self._registry.drop_silent()
            self._health.keep_only(self._ledger.nodes)
        if self._ledger.queued:
            self._preparation.build_queue(_SWEEP_STEPS)
        with self._lock:
            self._start_queued(thorough=True)

    def enforce_limits(self) -> None:
        """Stop the jobs that have run, or sat idle, for too long. Call it about once a second."""
        with self._lock:
            self._time_limits.enforce()
            if limit_s := self.limits.idle_limit_s:
                self._control.cancel_idle(self._idleness, limit_s)

    def refresh(self) -> None:
        """Take up a new policy, and let risks decay. Call it about once a second, from one thread."""
        published, limits = self._live_policy.poll(), self.limits
        if self._ledger.queued or self.follows_pods or limits.teams.rows or limits.user_gpus is not None:
            self._preparation.load_solver()
        with self._lock:
            self._faults.decay()
            self._occupancy.forget_old()
            if published:
                self._dispatcher.set_policy(*published)
                log.info("placing by version %d of the policy", published[0])
        self._preparation.compile_placer()

    def _submit_together(self, batch: list[Submission]) -> list[Job | GpuloomError]:
        self._preparation.build_queue(_SUBMISSION_STEPS)
        with self._lock:
            self._start_queued()
            outcomes = self._dispatcher.submit(batch)
            jobs = [each for each in outcomes if isinstance(each, Job) and each.ended_at is None]
            if not all(job.holds_share for job in jobs):
                self._start_queued()
            current = {job.id: self._views.with_reason(self._ledger.get(job.id)) for job in jobs}
            for job in current.values():
                self._waiters.hear(job)
            return [current.get(each.id, each) if isinstance(each, Job) else each for each in outcomes]

    def _release_together(self, batch: list[tuple[str, Exit | None]]) -> list[Job | GpuloomError]:
        with self._lock:
            outcomes = self._control.release(batch)
            self._start_queued()
            return outcomes

    def _predict(self, request: JobRequest) -> Predicted:
        if not request.kernels:
            return {}
        with self._lock:
            specs = candidates(request, (spec for spec, _ in self._ledger.devices))
        return self._predictions.get(request.kernels, specs)
