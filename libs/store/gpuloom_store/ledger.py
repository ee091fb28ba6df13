"""The scheduler's rows. A row is a mapping from the table's column names to values."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from gpuloom_store.database import Database
from gpuloom_store.tables import cordons, faults, jobs, nodes

Row = Mapping[Any, Any]


def insert_job(database: Database, row: Row) -> None:
    with database.write() as connection:
        connection.execute(jobs.insert(), [row])


def update_jobs(database: Database, rows: Sequence[Row]) -> None:
    """Set the given columns of the job with each row's `id`, all in one commit."""
    statement = jobs.update().where(jobs.c.id == sa.bindparam("job_id"))
    with database.write() as connection:
        connection.execute(statement, [{**row, "job_id": row["id"]} for row in rows])


def open_jobs(database: Database) -> Sequence[Row]:
    """The jobs that have not ended, oldest first."""
    return _select(database, sa.select(jobs).where(jobs.c.ended_at.is_(None)).order_by(jobs.c.sequence))


def jobs_after(database: Database, sequence: int, limit: int) -> Sequence[Row]:
    query = sa.select(jobs).where(jobs.c.sequence > sequence).order_by(jobs.c.sequence).limit(limit)
    return _select(database, query)


def latest_jobs(database: Database, limit: int, *, finished: bool = False) -> Sequence[Row]:
    """Oldest first, and without leases. If `finished`, only those that started and have ended."""
    query = sa.select(jobs).where(~jobs.c.is_lease).order_by(jobs.c.sequence.desc()).limit(limit)
    if finished:
        query = query.where(jobs.c.started_at.is_not(None), jobs.c.ended_at.is_not(None))
    return _select(database, query)[::-1]


def job_by_id(database: Database, job_id: str) -> Row | None:
    return next(iter(_select(database, sa.select(jobs).where(jobs.c.id == job_id))), None)


def job_by_request(database: Database, owner: str, request_id: str) -> Row | None:
    query = sa.select(jobs).where(jobs.c.owner == owner, jobs.c.request_id == request_id)
    return next(iter(_select(database, query)), None)


def last_sequence(database: Database) -> int:
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.max(jobs.c.sequence))) or 0


def all_nodes(database: Database) -> Sequence[Row]:
    return _select(database, sa.select(nodes).order_by(nodes.c.name))


def replace_nodes(database: Database, names: Sequence[str], rows: Sequence[Row]) -> None:
    """Delete the named nodes and insert the rows, all in one commit."""
    with database.write(lock="nodes") as connection:
        if names:
            connection.execute(
                nodes.delete().where(nodes.c.name == sa.bindparam("old")), [{"old": name} for name in names]
            )
        if rows:
            connection.execute(nodes.insert(), rows)


def cordoned_nodes(database: Database) -> list[str]:
    return [row["node"] for row in _select(database, sa.select(cordons))]


def set_cordon(database: Database, node: str, *, cordoned: bool) -> None:
    with database.write(lock="nodes") as connection:
        connection.execute(cordons.delete().where(cordons.c.node == node))
        if cordoned:
            connection.execute(cordons.insert().values(node=node, cordoned_at=time.time()))


def all_faults(database: Database) -> Sequence[Row]:
    return _select(database, sa.select(faults).order_by(faults.c.started_at))


def save_fault(database: Database, row: Row) -> None:
    with database.write(lock="faults") as connection:
        connection.execute(faults.delete().where(faults.c.id == row["id"]))
        connection.execute(faults.insert(), [row])


def _select(database: Database, query: sa.Executable) -> Sequence[Row]:
    with database.read() as connection:
        return connection.execute(query).mappings().all()
