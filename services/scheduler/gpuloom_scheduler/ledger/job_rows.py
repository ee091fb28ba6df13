"""Converts jobs, commands and allocations to and from the store's rows."""

import json
from dataclasses import asdict, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any

from gpuloom_perf.workloads.features import KernelFeatures
from gpuloom_placement.core.cluster import Placement
from gpuloom_scheduler.ledger.allocations import Allocation, AllocationEnd
from gpuloom_scheduler.ledger.arrays import ArrayProgress, ArraySpec
from gpuloom_scheduler.ledger.forecasts import WorkCost, WorkForecast
from gpuloom_scheduler.ledger.jobs import NO_PROGRESS, Decision, Exit, Job, JobState, Outcome, Progress
from gpuloom_scheduler.ledger.journal import Change
from gpuloom_scheduler.ledger.requests import Command, JobRequest
from gpuloom_store.ledger import JobRow, Row, Rows

#: Every field but `request_id`, which has its own column, so that identical requests have identical JSON.
_REQUEST_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(JobRequest)[1:]}
_request_values = attrgetter(*_REQUEST_DEFAULTS)
#: Other readers of the row need these. Any other field is left out while it has its default.
_ALWAYS_STORED = frozenset(
    {"team", "priority", "replicas", "allowed_models", "kernels"}
    | {"gpu", "gpu_memory_mib", "cpu", "memory_mib"}
)
_REQUEST_TUPLES = [name for name, default in _REQUEST_DEFAULTS.items() if default == ()]
_STATES = {state.value: state for state in JobState}
_LONGEST_CACHED_CHARS = 2000


def to_rows(change: Change) -> Rows:
    return Rows(
        new_jobs=[_fixed_columns(job) | _changing_columns(job) for job in change.new],
        changed_jobs=[{"job_id": job.id} | _changing_columns(job) for job in change.changed],
        new_commands=[_command_columns(job_id, command) for job_id, command in change.commands.items()],
        ended_commands=[
            job.id
            for job in (*change.new, *change.changed)
            if job.ended_at is not None and job.has_command and not job.request.array_id
        ],
        new_allocations=list(map(_columns, change.new_allocations)),
        ended_allocations=list(map(_end_columns, change.ended_allocations)),
    )


def read_job(row: JobRow) -> Job:
    sequence, job_id, request_id, is_lease, state, reason, submitted_at, started_at, ended_at, *rest = row
    attempt, outcome, exit_status, peak_memory_mib, request, placements, decision, progress = rest
    read = _cached_request_fields if len(request) <= _LONGEST_CACHED_CHARS else _request_fields
    return Job(
        sequence,
        job_id,
        JobRequest(request_id or "", *read(request)),
        is_lease,
        submitted_at,
        _STATES[state],
        reason,
        () if placements == "[]" else tuple(map(_placement, json.loads(placements))),
        started_at,
        ended_at,
        decision and Decision(**json.loads(decision)),
        attempt,
        outcome and Outcome(outcome),
        exit_status,
        peak_memory_mib,
        _progress(json.loads(progress)) if progress else NO_PROGRESS,
    )


def read_command(row: Row) -> Command:
    arguments, environment = (tuple(row[name].split(b"\0")[:-1]) for name in ("arguments", "environment"))
    return Command(arguments, row["folder"], environment, row["umask"])


def read_allocation(row: Row) -> Allocation:
    return Allocation(
        **{**row, "gpus": tuple(row["gpus"]), "outcome": row["outcome"] and Outcome(row["outcome"])}
    )


def _columns(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields. `asdict` would copy deeply, and take longer than the commit."""
    return {name: getattr(record, name) for name in record.__slots__}


def _fixed_columns(job: Job) -> dict[str, Any]:
    return {
        "sequence": job.sequence,
        "id": job.id,
        "owner": job.request.owner,
        "team": job.request.team,
        "name": job.request.name,
        "request_id": job.request.request_id or None,
        "array_id": job.request.array_id or None,
        "is_lease": job.is_lease,
        "submitted_at": job.submitted_at,
    }


def _changing_columns(job: Job) -> dict[str, Any]:
    return {
        "request": _request_columns(job.request),
        "state": job.state.value,
        "reason": job.reason,
        "placements": list(map(_columns, job.placements)),
        "decision": job.decision and _columns(job.decision),
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "attempt": job.attempt,
        "outcome": job.outcome and job.outcome.value,
        "exit_status": job.exit_status,
        "peak_memory_mib": job.peak_memory_mib,
        "progress": None if job.progress is NO_PROGRESS else _progress_columns(job.progress),
    }


def _request_columns(request: JobRequest) -> dict[str, Any]:
    stored = {
        name: value
        for (name, default), value in zip(_REQUEST_DEFAULTS.items(), _request_values(request), strict=True)
        if name in _ALWAYS_STORED or value != default
    }
    if request.kernels:
        stored["kernels"] = list(map(_columns, request.kernels))
    if request.forecast:
        stored["forecast"] = asdict(request.forecast)
    if request.array:
        stored["array"] = _columns(request.array)
    return stored


def _progress_columns(progress: Progress) -> dict[str, Any]:
    nested: dict[str, Any] = {
        "exits": list(map(_columns, progress.exits)),
        "array": progress.array and _columns(progress.array),
    }
    return {
        name: value for name, value in (_columns(progress) | nested).items() if value not in (None, (), [])
    }


def _command_columns(job_id: str, command: Command) -> dict[str, Any]:
    return {
        "job_id": job_id,
        "arguments": b"".join(each + b"\0" for each in command.arguments),
        "folder": command.folder,
        "environment": b"".join(each + b"\0" for each in command.environment),
        "umask": command.umask,
    }


def _end_columns(ending: AllocationEnd) -> dict[str, Any]:
    end = ending.end
    return dict(zip(("of_job_id", "of_attempt", "of_replica"), ending.key, strict=True)) | {
        "ended_at": ending.ended_at,
        "outcome": end and end.outcome.value,
        "exit_status": end and end.exit_status,
        "peak_memory_mib": end and end.peak_memory_mib,
        "reason": end.reason if end else "",
    }


def _placement(stored: dict[str, Any]) -> Placement:
    return Placement(stored["node"], tuple(stored["gpus"]))


def _progress(stored: dict[str, Any]) -> Progress:
    array, stopping_as = stored.get("array"), stored.get("stopping_as")
    nested: dict[str, Any] = {
        "exits": tuple(
            Exit(**each | {"outcome": Outcome(each["outcome"])}) for each in stored.get("exits", ())
        ),
        "stopping_as": stopping_as and Outcome(stopping_as),
        "array": array and ArrayProgress(**_with_tuples(array)),
    }
    return Progress(**_with_tuples(stored) | nested)


def _request_fields(text: str) -> tuple[Any, ...]:
    """Parse a stored request in the order of `_REQUEST_DEFAULTS`. A missing field takes its default."""
    stored = _REQUEST_DEFAULTS | json.loads(text)
    for name in _REQUEST_TUPLES:
        stored[name] = tuple(stored[name])
    if kernels := stored["kernels"]:
        stored["kernels"] = tuple(KernelFeatures(**kernel) for kernel in kernels)
    if forecast := stored["forecast"]:
        costs = tuple(WorkCost(**cost) for cost in forecast["costs"])
        stored["forecast"] = WorkForecast(**forecast | {"costs": costs})
    if array := stored["array"]:
        stored["array"] = ArraySpec(tuple(map(tuple, array["ranges"])), array["max_running"])
    return tuple(stored.values())


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


_cached_request_fields = lru_cache(maxsize=4096)(_request_fields)
