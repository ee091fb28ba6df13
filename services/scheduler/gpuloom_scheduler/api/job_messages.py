"""The protobuf messages about jobs, commands and allocations, to and from plain Python."""

from itertools import compress
from operator import attrgetter
from typing import Any

from gpuloom.v1 import batch_pb2, common_pb2
from gpuloom.v1 import scheduler_pb2 as pb
from gpuloom_perf.workloads.features import KernelFeatures
from gpuloom_rpc.errors import InvalidArgumentError
from gpuloom_rpc.records import fill_timestamp, from_message, timestamp, to_message
from gpuloom_scheduler.batch.assignments import Assignment
from gpuloom_scheduler.batch.commands import Report
from gpuloom_scheduler.ledger import tasks
from gpuloom_scheduler.ledger.allocations import Allocation
from gpuloom_scheduler.ledger.arrays import ArraySpec
from gpuloom_scheduler.ledger.forecasts import WorkCost, WorkForecast
from gpuloom_scheduler.ledger.jobs import Exit, Job, JobState, Outcome
from gpuloom_scheduler.ledger.requests import MAX_NAME_CHARS, Command, JobRequest
from gpuloom_scheduler.queue.limits import Limits
from gpuloom_scheduler.views import JobView

#: The fields that a request and its message hold alike, and those that are tuples here and lists there.
_PLAIN = (
    *("request_id", "owner", "team", "name", "priority", "gpu", "gpu_memory_mib", "cpu", "memory_mib"),
    *("ttl_s", "time_limit_s", "retries", "preemptible", "spread", "attended", "replicas"),
)
_LISTS = ("allowed_nodes", "allowed_models", "after", "allowed_gpus")
_plain_values, _list_values = attrgetter(*_PLAIN), attrgetter(*_LISTS)
_STATES = {state: pb.JobState.Value(f"JOB_STATE_{state.name}") for state in JobState}
_OUTCOMES = {outcome: batch_pb2.Outcome.Value(f"OUTCOME_{outcome.name}") for outcome in Outcome}
_REPORTED = {
    number: each for each, number in _OUTCOMES.items() if each not in (Outcome.PREEMPTED, Outcome.SKIPPED)
}
_LARGEST_MIB = 2**50
_LONGEST_AGE_S = 1e9


def read_request(message: pb.JobRequest) -> JobRequest:
    fields: dict[str, Any] = {}
    for field, value in message.ListFields():  # only those that are set, which are few
        if (name := field.name) in _PLAIN:
            fields[name] = value
        elif name in _LISTS:
            fields[name] = tuple(value)
        elif name == "kernels":
            fields[name] = tuple(from_message(kernel, KernelFeatures) for kernel in value)
        elif name == "array":
            ranges = tuple((each.first, each.last, each.step or 1) for each in value.ranges)
            fields[name] = ArraySpec(ranges, value.max_running)
        elif name == "forecast":
            fields[name] = _read_forecast(value)
    return JobRequest(**fields)


def _fill_request(message: pb.JobRequest, request: JobRequest) -> None:
    values = _plain_values(request)
    for name, value in compress(zip(_PLAIN, values, strict=True), values):
        setattr(message, name, value)
    for name in compress(_LISTS, _list_values(request)):
        getattr(message, name).extend(getattr(request, name))
    if request.kernels:
        message.kernels.extend(to_message(kernel, common_pb2.KernelFeatures) for kernel in request.kernels)
    if forecast := request.forecast:
        message.forecast.title, message.forecast.peak_memory_mib = forecast.title, forecast.peak_memory_mib
        message.forecast.costs.extend(to_message(cost, pb.WorkCost) for cost in forecast.costs)
    if request.array:
        message.array.max_running = request.array.max_running
        for first, last, step in request.array.ranges:
            message.array.ranges.add(first=first, last=last, step=step)


def read_command(message: batch_pb2.Command) -> Command:
    umask = message.umask if message.HasField("umask") else 0o077
    return Command(tuple(message.arguments), message.folder, tuple(message.environment), umask)


def write_command(command: Command) -> batch_pb2.Command:
    return batch_pb2.Command(
        arguments=command.arguments,
        folder=command.folder,
        environment=command.environment,
        umask=command.umask,
    )


def read_end(message: batch_pb2.CommandEnd) -> Exit:
    if message.outcome not in _REPORTED:
        raise InvalidArgumentError("end.outcome must be SUCCEEDED, FAILED, TIMED_OUT, CANCELLED or LOST")
    return Exit(
        Outcome.FAILED if message.declined else _REPORTED[message.outcome],
        message.exit_status if message.HasField("exit_status") else None,
        min(message.peak_memory_mib, _LARGEST_MIB) if message.HasField("peak_memory_mib") else None,
        "".join(letter if letter.isprintable() else "?" for letter in message.reason[:MAX_NAME_CHARS]),
        message.declined,
        age_s=min(message.age_s, _LONGEST_AGE_S) if message.age_s > 0 else 0.0,
    )


def read_report(message: batch_pb2.AllocationReport) -> Report:
    end = read_end(message.end) if message.HasField("end") else None
    return Report(message.allocation_id, message.process_ids, message.in_container, end)


def write_job(job: Job) -> pb.Job:
    """Set only the fields that the job has, and in place, since a listing writes very many."""
    message = pb.Job(id=job.id, state=_STATES[job.state], reason=job.reason, attempts=job.attempt)
    _fill_request(message.request, job.request)
    message.is_lease, message.has_command = job.is_lease, job.has_command
    fill_timestamp(message.submit_time, job.submitted_at)
    for each in job.placements:
        message.placements.add(node=each.node, gpus=each.gpus)
    if job.started_at is not None:
        fill_timestamp(message.start_time, job.started_at)
    if job.decision:
        message.policy_version = job.decision.policy_version
    if job.ended_at is not None:
        fill_timestamp(message.end_time, job.ended_at)
        if job.outcome:
            message.outcome = _OUTCOMES[job.outcome]
        if job.exit_status is not None:
            message.exit_status = job.exit_status
    if job.peak_memory_mib is not None:
        message.peak_memory_mib = job.peak_memory_mib
    if job.is_array:
        message.array.CopyFrom(_write_progress(job))
    if (index := job.array_index) is not None:
        message.array_id, message.array_index = job.request.array_id, index
    return message


def write_view(view: JobView) -> pb.Job:
    message = write_job(view.job)
    message.place_in_line, message.idle_s = view.place_in_line, view.idle_s
    if view.estimated_start_at is not None:
        fill_timestamp(message.estimated_start_time, view.estimated_start_at)
    return message


def write_explanation(view: JobView, command: Command | None) -> pb.ExplainJobResponse:
    reply = pb.ExplainJobResponse(job=write_view(view), command=write_command(command) if command else None)
    if decision := view.job.decision:
        reply.regime = decision.regime
        reply.terms.extend(pb.ScoreTerm(name=name, value=value) for name, value in decision.terms.items())
    return reply


def write_allocation(allocation: Allocation, executor_address: str) -> batch_pb2.Allocation:
    return batch_pb2.Allocation(
        attempt=allocation.attempt,
        replica=allocation.replica,
        node=allocation.node,
        gpus=allocation.gpus,
        start_time=timestamp(allocation.started_at),
        end_time=timestamp(allocation.ended_at),
        outcome=_OUTCOMES[allocation.outcome] if allocation.outcome else batch_pb2.OUTCOME_UNSPECIFIED,
        exit_status=allocation.exit_status,
        peak_memory_mib=allocation.peak_memory_mib,
        reason=allocation.reason,
        energy_j=allocation.energy_j,
        executor_address=executor_address,
    )


def write_assignment(assignment: Assignment, limits: Limits) -> batch_pb2.Assignment:
    job, request = assignment.job, assignment.job.request
    return batch_pb2.Assignment(
        allocation_id=assignment.allocation_id,
        job_id=job.id,
        attempt=job.attempt,
        replica=assignment.replica,
        owner=request.owner,
        command=write_command(assignment.command),
        variables=assignment.variables,
        gpus=job.placements[assignment.replica].gpus,
        gpu=request.gpu,
        gpu_memory_mib=request.gpu_memory_mib,
        time_limit_s=request.time_limit_s,
        grace_s=limits.grace_s,
        lost_after_s=limits.lost_after_s,
    )


def _read_forecast(message: pb.WorkForecast) -> WorkForecast:
    costs = tuple(from_message(cost, WorkCost) for cost in message.costs)
    return WorkForecast(message.title, message.peak_memory_mib, costs)


def _write_progress(array: Job) -> batch_pb2.ArrayProgress:
    progress = tasks.progress_of(array)
    is_over = array.ended_at is not None or array.state is JobState.STOPPING
    return batch_pb2.ArrayProgress(
        tasks=len(array.request.array or ()),
        running=progress.running,
        succeeded=progress.succeeded,
        unsuccessful=progress.unsuccessful + tasks.unmade_tasks(array) * is_over,
    )
