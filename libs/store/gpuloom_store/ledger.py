"""The scheduler's rows. A row is a mapping from the table's column names to values."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from gpuloom_store.database import Database
from gpuloom_store.tables import jobs, nodes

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


def save_node(database: Database, row: Row) -> None:
    with database.write(lock="nodes") as connection:
        connection.execute(nodes.delete().where(nodes.c.name == row["name"]))
        connection.execute(nodes.insert(), [row])


def delete_node(database: Database, name: str) -> None:
    with database.write(lock="nodes") as connection:
        connection.execute(nodes.delete().where(nodes.c.name == name))


def _select(database: Database, query: sa.Executable) -> Sequence[Row]:
    with database.read() as connection:
        return connection.execute(query).mappings().all()
