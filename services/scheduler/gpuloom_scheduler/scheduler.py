"""The scheduler's operations.

One lock covers deciding and committing, so no share is granted twice. The predictor is asked before the
lock is taken, so a slow one delays only the request that needs it.
"""

import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.prediction import Prediction
from gpuloom_perf.readings import GpuReport
from gpuloom_perf.roofline import roofline_us
from gpuloom_placement.cluster import Device, Node, NodeState
from gpuloom_placement.limits import why_never
from gpuloom_placement.policy import PredictedTime, Residence, place_job, place_lease, why_no_gpu
from gpuloom_rpc.errors import (
    FailedPreconditionError,
    GpuloomError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from gpuloom_scheduler.health import Health
from gpuloom_scheduler.jobs import Job, JobRequest, JobState, check_amount, check_name
from gpuloom_scheduler.journal import Journal
from gpuloom_scheduler.ledger import Ledger
from gpuloom_scheduler.predictions import Predictions
from gpuloom_scheduler.roster import Roster

DEFAULT_LEASE_TTL_S = 30.0

Predicted = Mapping[DeviceSpec, Sequence[Prediction]]

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Grant:
    lease: Job
    executor_address: str
    device: Device
    predictions: Sequence[Prediction]
    cpu_reason: str


@dataclass(frozen=True, slots=True)
class GpuLease:
    lease_id: str
    index: int
    memory_mib: int


class Scheduler:
    def __init__(
        self,
        journal: Journal,
        predictions: Predictions,
        clock: Callable[[], float],
        *,
        declared: Sequence[Node] = (),
        executor_timeout_s: float = 15.0,
        embedded: bool = False,
    ) -> None:
        self._lock = threading.Lock()
        self._predictions = predictions
        self._embedded = embedded
        self._ledger = Ledger(journal, clock)
        timeout_s = math.inf if embedded else executor_timeout_s
        self._roster = Roster(journal, self._ledger, clock, declared, timeout_s)
        self._health = Health()
        self._predicted_for_queued: dict[str, Predicted] = {}
        self._queue_needs_pass = True
        self.heartbeat_interval_s = min(2.0, executor_timeout_s / 5)

    def submit(self, request: JobRequest) -> Job:
        request.check()
        predicted = self._predict(request)
        with self._lock:
            if earlier := self._ledger.earlier(request, is_lease=False):
                return earlier
            if self._queue_needs_pass:
                self._start_queued()
            nodes, demand = self._ledger.nodes.values(), request.demand()
            placements = place_job(nodes, demand, request.replicas, _time_us(request, predicted))
            # With no node yet, services are still starting, and nothing can be said to be too large.
            if (
                not placements
                and nodes
                and (why := why_never([n.node for n in nodes], demand, request.replicas))
            ):
                raise FailedPreconditionError(f"the job can never fit: {why}")
            job = self._ledger.add(request, placements, is_lease=False)
            if not placements and predicted:
                self._predicted_for_queued[job.id] = predicted
            return job

    def grant(
        self, request: JobRequest, *, lease_id: str = "", resident_bytes: int = 0, keep_device: bool = False
    ) -> Grant:
        request.check()
        if request.replicas > 1 or request.gpu > 1:
            raise InvalidArgumentError("a lease holds one device; submit a job for more replicas or GPUs")
        request = replace(request, ttl_s=request.ttl_s or DEFAULT_LEASE_TTL_S)
        predicted = self._predict(request)
        time_us, cpu_reason = _time_us(request, predicted), None
        with self._lock:
            held = self._renew_lease(lease_id) if lease_id else None
            if held and keep_device:
                lease = held
            elif earlier := self._ledger.earlier(request, is_lease=True):
                lease = self._renew_lease(earlier.id)
            else:
                lease = self._choose(request, time_us, held, resident_bytes)
            node, device = self._site(lease)
            if device is node.cpu:
                cpu_reason = why_no_gpu(self._ledger.nodes.values(), request.demand(), time_us, device.spec)
        if device.spec not in predicted:
            predicted = self._predictions.get(request.kernels, [device.spec])
        return Grant(lease, node.executor_address, device, predicted[device.spec], cpu_reason or "")

    def resize(self, executor_id: str, lease_id: str, wanted_mib: int, least_mib: int = 0) -> int:
        """Returns the GPU memory that the lease holds afterwards."""
        check_name("lease_id", lease_id)
        check_amount("gpu_memory_mib", wanted_mib)
        if wanted_mib < max(least_mib, 1):
            raise InvalidArgumentError(f"gpu_memory_mib is {wanted_mib}; ask for {max(least_mib, 1)} or more")
        with self._lock:
            state = self._roster.node_of(executor_id)
            lease = self._lease_on(state.node, lease_id)
            if lease is None or not lease.placements[0].gpus:
                raise FailedPreconditionError(f"lease {lease_id!r} holds no GPU of {state.node.name}")
            gpu = self._site(lease)[1]
            held_mib = lease.request.demand().memory_mib_on(gpu)
            size_mib = min(wanted_mib, held_mib + state.free_gpu_memory_mib(gpu))
            if lease.request.gpu or size_mib < least_mib or size_mib == held_mib:
                return held_mib
            self._ledger.resize(lease, size_mib)
            if size_mib < held_mib:
                self._start_queued()
            return size_mib

    def get(self, job_id: str) -> Job:
        with self._lock:
            return self._ledger.get(job_id)

    def page(self, after_sequence: int, limit: int, *, include_ended: bool) -> list[Job]:
        with self._lock:
            return self._ledger.page(after_sequence, limit, include_ended=include_ended)

    def renew(self, job_id: str) -> Job:
        with self._lock:
            return self._renew(job_id)

    def release(self, job_id: str) -> Job:
        with self._lock:
            job = self._ledger.get(job_id)
            if job.ended_at is None:
                [job] = self._ledger.end([job], JobState.RELEASED)
                self._predicted_for_queued.pop(job_id, None)
                self._start_queued()
            return job

    def nodes(self) -> list[NodeState]:
        with self._lock:
            return [state.snapshot() for _, state in sorted(self._ledger.nodes.items())]

    def reports(self, node: Node) -> list[GpuReport]:
        """The latest of each of a node's GPUs."""
        with self._lock:
            return self._health.of(node)

    def register(self, executor_id: str, node: Node) -> None:
        with self._lock:
            self._roster.register(executor_id, node)
            self._start_queued()

    def heartbeat(
        self, executor_id: str, lease_ids: Sequence[str], reports: Sequence[GpuReport] = ()
    ) -> tuple[list[str], list[GpuLease]]:
        """Returns those of `lease_ids` that are not running on this executor, and those on its GPUs."""
        with self._lock:
            node, came_up = self._roster.hear(executor_id)
            if came_up:
                self._start_queued()
            self._health.note(node, reports)
            leases = {lease_id: self._lease_on(node, lease_id) for lease_id in lease_ids}
        on_gpus = [
            GpuLease(lease.id, index, lease.request.demand().memory_mib_on(node.gpus[index]))
            for lease in filter(None, leases.values())
            for index in lease.placements[0].gpus
        ]
        return [lease_id for lease_id, lease in leases.items() if lease is None], on_gpus

    def deregister(self, executor_id: str) -> None:
        with self._lock:
            self._roster.deregister(executor_id, "stopped")

    def sweep(self) -> None:
        """End what has timed out, and start what then fits. Call it several times a second."""
        with self._lock:
            # An embedded lease's holder is this very process, so it cannot have died.
            if overdue := [job for job in self._ledger.overdue() if not (job.is_lease and self._embedded)]:
                self._ledger.end(overdue, JobState.EXPIRED, "it was not renewed within its time to live")
                self._queue_needs_pass = True
            self._roster.drop_silent()
            self._health.keep_only(self._ledger.nodes)
            if self._queue_needs_pass:
                self._start_queued()

    def _predict(self, request: JobRequest) -> Predicted:
        if not request.kernels:
            return {}
        with self._lock:
            nodes = [state.node for state in self._ledger.nodes.values() if state.up]
        demand = request.demand()
        devices = [d for node in nodes for d in (node.cpu, *(node.gpus if demand.gpu_count else ()))]
        specs = {device.spec for device in devices if device and demand.allows_device(device)}
        return self._predictions.get(request.kernels, specs)

    def _choose(
        self, request: JobRequest, time_us: PredictedTime, held: Job | None, resident_bytes: int
    ) -> Job:
        residence = Residence(held.placements[0], self._site(held)[1], resident_bytes) if held else None
        placement = place_lease(self._ledger.nodes.values(), request.demand(), time_us, residence)
        if placement is None:
            raise self._no_device(request)
        if held and placement == held.placements[0]:
            return held
        return self._ledger.add(request, (placement,), is_lease=True)

    def _no_device(self, request: JobRequest) -> GpuloomError:
        demand = request.demand()
        executors = [state for state in self._ledger.nodes.values() if state.node.executor_address]
        able = [s for s in executors if place_lease([NodeState(s.node)], demand, lambda _: 0.0)]
        if executors and not able:
            why = why_never([state.node for state in executors], demand) or "no executor offers such a device"
            return FailedPreconditionError(f"the lease can never be granted: {why}")
        if any(state.up for state in able):
            return ResourceExhaustedError(
                "no executor has room for the lease now; try later, or ask for less"
            )
        return UnavailableError("no executor that could take the lease is up; see `gpuloom serve executor`")

    def _lease_on(self, node: Node, lease_id: str) -> Job | None:
        job = self._ledger.open_job(lease_id)
        return job if job and job.is_lease and job.placements[0].node == node.name else None

    def _site(self, lease: Job) -> tuple[Node, Device]:
        """A node's devices change only when its leases end, so the device is still there."""
        [placement] = lease.placements
        node = self._ledger.nodes[placement.node].node
        device = node.gpus[placement.gpus[0]] if placement.gpus else node.cpu
        assert device is not None
        return node, device

    def _renew(self, job_id: str) -> Job:
        job = self._ledger.get(job_id)
        if job.ended_at is not None:
            raise FailedPreconditionError(f"{job.id} is {job.state}" + (job.reason and f": {job.reason}"))
        self._ledger.renew(job)
        return job

    def _renew_lease(self, lease_id: str) -> Job:
        if not self._ledger.get(lease_id).is_lease:
            raise InvalidArgumentError(f"lease_id is {lease_id!r}, which is a job and not a lease")
        return self._renew(lease_id)

    def _start_queued(self) -> None:
        """The change that made room is already committed, so a failure here is left for the next sweep."""
        predicted = self._predicted_for_queued
        try:
            started = self._ledger.start_queued(lambda job: _time_us(job.request, predicted.get(job.id, {})))
        except UnavailableError as error:
            if not self._queue_needs_pass:
                log.warning("queued jobs cannot start yet: %s", error)
            self._queue_needs_pass = True
            return
        self._queue_needs_pass = False
        for job in started:
            predicted.pop(job.id, None)


def _time_us(request: JobRequest, predicted: Predicted) -> PredictedTime:
    """Total time on a device model; by the roofline for one that joined after the predictor was asked."""

    @cache
    def total(device: DeviceSpec) -> float:
        if device in predicted:
            return sum(prediction.time_us for prediction in predicted[device])
        return sum(roofline_us(kernel, device) for kernel in request.kernels)

    return total
