"""Registers the executor with the scheduler, sends heartbeats, and checks and resizes leases."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from gpuloom.v1 import common_pb2, scheduler_pb2, scheduler_pb2_grpc
from gpuloom_executor.commands.node import Commands
from gpuloom_executor.monitoring.monitor import Monitor
from gpuloom_executor.programs.backends import Backend
from gpuloom_executor.programs.memory import total_bytes
from gpuloom_executor.programs.sessions import Sessions
from gpuloom_perf.devices.readings import GpuReport
from gpuloom_rpc.addresses import UNIX
from gpuloom_rpc.channels import call, open_channel
from gpuloom_rpc.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    GpuloomError,
    NotFoundError,
    UnauthenticatedError,
)
from gpuloom_rpc.records import to_message

_RETRY_INTERVAL_S = 0.25
_TIMEOUT_S = 5.0

log = logging.getLogger(__name__)


class Membership:
    def __init__(
        self,
        scheduler: str,
        name: str | None,
        backends: Sequence[Backend],
        monitors: Sequence[Monitor],
        sessions: Sessions,
        commands: Commands,
    ) -> None:
        self._scheduler_address = scheduler
        self._channel = open_channel(scheduler)
        self._scheduler = scheduler_pb2_grpc.SchedulerServiceStub(self._channel)
        self._monitors = monitors
        self._sessions = sessions
        self._commands = commands
        self._id = os.urandom(16).hex()
        self._may_rename = name is None
        self._node = _node_message(name or socket.gethostname(), backends)
        #: None while the scheduler does not know this executor.
        self._interval_s: float | None = None
        self._failure: str | None = None
        self._set_healthy: Callable[[bool], None] = lambda healthy: None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._heartbeat_loop, name="gpuloom-heartbeat", daemon=True)

    @property
    def node_name(self) -> str:
        return self._node.name

    def join(self, address: str, set_healthy: Callable[[bool], None]) -> None:
        """Register now if the scheduler is up, or else as soon as it is.

        The executor is unhealthy while its token is refused. Its jobs are frozen then, and the scheduler
        would not requeue them from a node that passed its health check.
        """
        self._node.executor_address, self._set_healthy = address, set_healthy
        self._beat()
        self._thread.start()

    def leave(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        self._commands.close()
        if self._interval_s is not None:
            # If this call fails, the scheduler notices the missing heartbeats instead.
            with suppress(GpuloomError):
                request = scheduler_pb2.DeregisterExecutorRequest(executor_id=self._id)
                call(self._scheduler.DeregisterExecutor, request, timeout_s=1.0, retry_s=0)
            self._interval_s = None
        self._channel.close()

    def check_lease(self, lease_id: str, kind: str, index: int) -> int:
        """Return the lease's GPU memory in MiB. Raise unless the lease is running on this device."""
        with suppress(NotFoundError):
            reply = self._heartbeat([lease_id], (), retry_s=2.0)
            if not reply.ended_lease_ids:
                gpu = next(iter(reply.gpu_leases), None)
                held = "cpu 0" if gpu is None else f"gpu {gpu.index}"
                if held != f"{kind} {index}":
                    raise FailedPreconditionError(f"lease {lease_id} holds {held}, not {kind} {index}")
                return 0 if gpu is None else gpu.memory_mib
        raise FailedPreconditionError(f"lease {lease_id[:80]!r} is not running on node {self.node_name}")

    def owner_of(self, lease_id: str) -> str:
        request = scheduler_pb2.GetJobRequest(job_id=lease_id)
        return call(self._scheduler.GetJob, request, timeout_s=_TIMEOUT_S, retry_s=2.0).job.request.owner

    def resize_lease(self, lease_id: str, wanted_mib: int, least_mib: int) -> int | None:
        """Resize a lease, and return the GPU MiB that it then holds, or None if the scheduler is away."""
        request = scheduler_pb2.ResizeLeaseRequest(
            executor_id=self._id, lease_id=lease_id, gpu_memory_mib=wanted_mib, min_gpu_memory_mib=least_mib
        )
        # While heartbeats are failing, skip the call, or every run would wait for the scheduler.
        if self._failure is None and not self._stopped.is_set():
            with suppress(GpuloomError):
                return call(
                    self._scheduler.ResizeLease, request, timeout_s=_TIMEOUT_S, retry_s=0
                ).gpu_memory_mib
        return None

    def _heartbeat_loop(self) -> None:
        while not self._stopped.wait(self._interval_s or _RETRY_INTERVAL_S):
            self._beat()

    def _beat(self) -> None:
        """Send a heartbeat, or register if the scheduler does not know this executor."""
        try:
            if self._interval_s is not None:
                try:
                    self._report()
                except NotFoundError:
                    self._interval_s = None
            if self._interval_s is None or self._update_offer(registering=False):
                self._register()
        except GpuloomError as error:
            if type(error).__name__ != self._failure:
                log.warning("waiting for the scheduler at %s: %s", self._scheduler_address, error)
            self._failure = type(error).__name__
            self._set_healthy(not isinstance(error, UnauthenticatedError))
        else:
            self._set_healthy(True)
            self._failure = None

    def _update_offer(self, *, registering: bool) -> bool:
        """Put in the node's description whose commands it can run now. Return whether that has changed."""
        node, offer = self._node, self._commands.offer(self._node.name, registering=registering)
        before = node.command_user, node.runs_as_owner
        node.command_user, node.runs_as_owner = offer.command_user, offer.runs_as_owner
        return before != (node.command_user, node.runs_as_owner)

    def _register(self) -> None:
        self._interval_s = None
        # The offer depends on who listens at the address. This call raises until somebody does.
        call(self._scheduler.WhoAmI, scheduler_pb2.WhoAmIRequest(), timeout_s=_TIMEOUT_S, retry_s=0)
        self._update_offer(registering=True)
        request = scheduler_pb2.RegisterExecutorRequest(executor_id=self._id, node=self._node)
        try:
            reply = call(self._scheduler.RegisterExecutor, request, timeout_s=_TIMEOUT_S, retry_s=0)
        except AlreadyExistsError:
            if not self._may_rename:
                raise
            self._may_rename = False
            address = self._node.executor_address
            self._node.name += f"-{self._id[:6] if address.startswith(UNIX) else address.rpartition(':')[2]}"
            log.warning("another executor has this machine's name, so this one is %s", self.node_name)
            self._register()
        else:
            self._interval_s = reply.heartbeat_interval_s
            log.info("registered as %s with the scheduler at %s", self.node_name, self._scheduler_address)
            self._commands.registered(self._id, request.node)

    def _report(self) -> None:
        """Send the GPUs' readings and events, and end the sessions whose leases have ended."""
        sessions = self._sessions.all()
        reports = [monitor.report() for monitor in self._monitors]
        reply = self._heartbeat(sorted({session.lease_id for session in sessions}), reports, retry_s=0)
        for monitor, report in zip(self._monitors, reports, strict=True):
            monitor.acknowledge(report)
        for session in sessions:
            if session.lease_id in reply.ended_lease_ids:
                self._sessions.end(session, FailedPreconditionError(f"lease {session.lease_id} has ended"))

    def _heartbeat(
        self, lease_ids: Sequence[str], reports: Sequence[GpuReport], *, retry_s: float
    ) -> scheduler_pb2.HeartbeatResponse:
        gpus = map(_report_message, reports)
        request = scheduler_pb2.HeartbeatRequest(executor_id=self._id, lease_ids=lease_ids, gpus=gpus)
        return call(self._scheduler.Heartbeat, request, timeout_s=_TIMEOUT_S, retry_s=retry_s)


def _report_message(report: GpuReport) -> scheduler_pb2.GpuReport:
    return scheduler_pb2.GpuReport(
        index=report.index,
        reading=to_message(report.reading, scheduler_pb2.GpuReading) if report.reading else None,
        events=[to_message(event, scheduler_pb2.GpuEvent) for event in report.events],
        processes=[to_message(process, scheduler_pb2.GpuProcess) for process in report.processes],
    )


def _node_message(name: str, backends: Sequence[Backend]) -> scheduler_pb2.NodeSpec:
    return scheduler_pb2.NodeSpec(
        name=name,
        host=socket.gethostname(),
        cpu=sum(backend.spec.compute_units for backend in backends if backend.spec.kind == "cpu"),
        memory_mib=total_bytes() >> 20,
        devices=[
            common_pb2.Device(
                spec=to_message(backend.spec, common_pb2.DeviceSpec),
                index=backend.index,
                memory_mib=backend.memory_mib,
                uuid=backend.uuid,
            )
            for backend in backends
        ],
    )
