"""Reads and writes the scheduler's jobs, their commands and allocations, and its nodes, cordons and faults.

Writing takes the leader lease.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from gpuloom_store.database import Database
from gpuloom_store.leader_lease import LeaderLease
from gpuloom_store.tables import allocations, commands, cordons, faults, jobs, nodes, timelines

Row = Mapping[Any, Any]
#: The columns of `JOBS`, with JSON left as text, which is quicker where many jobs have the same.
JobRow = Sequence[Any]

_PAGE_ROWS = 5000
JOBS = sa.select(
    *jobs.c["sequence", "id", "request_id", "is_lease", "state", "reason"],
    *jobs.c["submitted_at", "started_at", "ended_at", "attempt", "outcome", "exit_status", "peak_memory_mib"],
    *(sa.cast(column, sa.Text) for column in jobs.c["request", "placements", "decision", "progress"]),
)
_UPDATE = jobs.update().where(jobs.c.id == sa.bindparam("job_id"))
#: Updates the allocation whose key is given as `of_job_id`, `of_attempt` and `of_replica`.
UPDATE_ALLOCATION = allocations.update().where(
    *(column == sa.bindparam(f"of_{column.name}") for column in allocations.primary_key)
)
_FORGET_ENVIRONMENT = commands.update().where(commands.c.job_id == sa.bindparam("of")).values(environment=b"")
_BY_ID = JOBS.where(jobs.c.id == sa.bindparam("job_id"))
_BY_IDS = JOBS.where(jobs.c.id.in_(sa.bindparam("job_ids", expanding=True)))
_IDS_PER_QUERY = 500
_BY_REQUESTS = JOBS.where(
    jobs.c.owner.in_(sa.bindparam("owners", expanding=True)),
    jobs.c.request_id.in_(sa.bindparam("request_ids", expanding=True)),
)


@dataclass(frozen=True, slots=True)
class Rows:
    """What one commit changes."""

    new_jobs: Sequence[Row]
    #: Each has the job's id as `job_id`, and the columns to set. Setting `id` would rewrite two indexes.
    changed_jobs: Sequence[Row]
    new_commands: Sequence[Row]
    #: The jobs whose commands lose their environments.
    ended_commands: Sequence[str]
    new_allocations: Sequence[Row]
    #: Each has the allocation's key as `of_job_id`, `of_attempt` and `of_replica`, and the columns to set.
    ended_allocations: Sequence[Row]


def write(lease: LeaderLease, rows: Rows) -> None:
    steps = (
        (jobs.insert(), rows.new_jobs),
        (_UPDATE, rows.changed_jobs),
        (commands.insert(), rows.new_commands),
        (_FORGET_ENVIRONMENT, [{"of": job_id} for job_id in rows.ended_commands]),
        (UPDATE_ALLOCATION, rows.ended_allocations),
        (allocations.insert(), rows.new_allocations),
    )
    with lease.write() as connection:
        for statement, values in steps:
            if values:
                connection.execute(statement, values)


def forget_jobs(lease: LeaderLease, ended_before: float, most: int) -> int:
    """Delete up to `most` ended jobs, with their commands, timelines and the allocations that held no GPU.

    The tasks of an array that has not ended are kept. Return how many jobs were deleted.
    """
    arrays = jobs.alias("arrays")
    is_needed = sa.exists().where(arrays.c.id == jobs.c.array_id, arrays.c.ended_at.is_(None))
    query = sa.select(jobs.c.id).where(jobs.c.ended_at < ended_before, ~is_needed).limit(most)
    with lease.database.read() as connection:
        ids = connection.scalars(query).all()
    if ids:
        with lease.write() as connection:
            connection.execute(jobs.delete().where(jobs.c.id.in_(ids)))
            connection.execute(commands.delete().where(commands.c.job_id.in_(ids)))
            connection.execute(timelines.delete().where(timelines.c.job_id.in_(ids)))
            unaccounted = allocations.c.job_id.in_(ids), allocations.c.gpu_share.is_(None)
            connection.execute(allocations.delete().where(*unaccounted))
    return len(ids)


def command_of(database: Database, job_id: str) -> Row | None:
    return next(iter(_select(database, sa.select(commands).where(commands.c.job_id == job_id))), None)


def allocations_of(database: Database, job_id: str, most: int) -> Sequence[Row]:
    """Return a job's latest allocations, in order."""
    latest_first = allocations.c.attempt.desc(), allocations.c.replica.desc()
    columns = (column for column in allocations.c if column.name != "is_summed")
    query = sa.select(*columns).where(allocations.c.job_id == job_id).order_by(*latest_first)
    return _select(database, query.limit(most))[::-1]


def open_jobs(database: Database) -> Iterator[JobRow]:
    """Yield the jobs that have not ended, oldest first, with few rows in memory at a time."""
    query = JOBS.where(jobs.c.ended_at.is_(None)).order_by(jobs.c.sequence)
    with database.read() as connection:
        yield from connection.execute(query.execution_options(yield_per=_PAGE_ROWS))


def jobs_after(
    database: Database, sequence: int, limit: int, *, owner: str | None = None, array_id: str = ""
) -> Sequence[JobRow]:
    query = JOBS.where(jobs.c.sequence > sequence).order_by(jobs.c.sequence).limit(limit)
    if owner is not None:
        query = query.where(jobs.c.owner == owner)
    return _jobs(database, query.where(jobs.c.array_id == array_id) if array_id else query)


def latest_jobs(database: Database, limit: int) -> Sequence[JobRow]:
    """Return the last `limit` jobs that are not leases, oldest first."""
    return _jobs(database, JOBS.where(~jobs.c.is_lease).order_by(jobs.c.sequence.desc()).limit(limit))[::-1]


def latest_job_records(database: Database, limit: int, *, finished: bool = False) -> Sequence[Row]:
    """Return what `latest_jobs` does, as mappings. `finished` keeps only jobs that started and ended."""
    query = sa.select(jobs).where(~jobs.c.is_lease).order_by(jobs.c.sequence.desc()).limit(limit)
    if finished:
        query = query.where(jobs.c.started_at.is_not(None), jobs.c.ended_at.is_not(None))
    return _select(database, query)[::-1]


def job_by_id(database: Database, job_id: str) -> JobRow | None:
    return next(iter(_jobs(database, _BY_ID, job_id=job_id)), None)


def jobs_by_id(database: Database, job_ids: Sequence[str]) -> Iterator[JobRow]:
    for start in range(0, len(job_ids), _IDS_PER_QUERY):
        yield from _jobs(database, _BY_IDS, job_ids=job_ids[start : start + _IDS_PER_QUERY])


def jobs_by_request(database: Database, keys: Collection[tuple[str, str]]) -> Sequence[JobRow]:
    """Return the jobs with any of these owners and any of these request ids, in whatever pairing."""
    owners, request_ids = (list(set(column)) for column in zip(*keys, strict=True))
    return _jobs(database, _BY_REQUESTS, owners=owners, request_ids=request_ids)


def last_sequence(database: Database) -> int:
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.max(jobs.c.sequence))) or 0


def all_nodes(database: Database) -> Sequence[Row]:
    return _select(database, sa.select(nodes).order_by(nodes.c.name))


def replace_nodes(lease: LeaderLease, names: Sequence[str], rows: Sequence[Row]) -> None:
    """Delete the named nodes and insert the rows, all in one commit."""
    with lease.write() as connection:
        if names:
            delete = nodes.delete().where(nodes.c.name == sa.bindparam("old"))
            connection.execute(delete, [{"old": name} for name in names])
        if rows:
            connection.execute(nodes.insert(), rows)


def cordoned_nodes(database: Database) -> list[str]:
    return [row["node"] for row in _select(database, sa.select(cordons))]


def set_cordon(lease: LeaderLease, node: str, *, cordoned: bool) -> None:
    with lease.write() as connection:
        connection.execute(cordons.delete().where(cordons.c.node == node))
        if cordoned:
            connection.execute(cordons.insert().values(node=node, cordoned_at=time.time()))


def all_faults(database: Database) -> Sequence[Row]:
    return _select(database, sa.select(faults).order_by(faults.c.started_at))


def save_fault(lease: LeaderLease, row: Row) -> None:
    with lease.write() as connection:
        connection.execute(faults.delete().where(faults.c.id == row["id"]))
        connection.execute(faults.insert(), [row])


def _select(database: Database, query: sa.Executable) -> Sequence[Row]:
    with database.read() as connection:
        return connection.execute(query).mappings().all()


def _jobs(database: Database, query: sa.Executable, **values: Any) -> Sequence[JobRow]:
    with database.read() as connection:
        return connection.execute(query, values).all()
