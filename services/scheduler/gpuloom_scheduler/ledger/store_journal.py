"""Keeps the journal in the store."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict

from gpuloom_placement.core.cluster import Node, node_from_dict
from gpuloom_scheduler.ledger.allocations import Allocation, AllocationKey
from gpuloom_scheduler.ledger.job_rows import read_allocation, read_command, read_job, to_rows
from gpuloom_scheduler.ledger.jobs import Job
from gpuloom_scheduler.ledger.journal import Change, Fault, Stretch
from gpuloom_scheduler.ledger.requests import Command
from gpuloom_store import ledger, models, timelines, usage
from gpuloom_store.days import DAY_S
from gpuloom_store.job_search import JobQuery, search_jobs
from gpuloom_store.leader_lease import LeaderLease


class StoreJournal:
    def __init__(self, lease: LeaderLease) -> None:
        self._lease = lease
        self._database = lease.database
        #: Whether a forgotten environment may linger in the database's log, as it may after a crash.
        self._has_traces = True

    def write(self, change: Change) -> None:
        ledger.write(self._lease, rows := to_rows(change))
        if rows.ended_commands:
            self._has_traces = True

    def command(self, job_id: str) -> Command | None:
        row = ledger.command_of(self._database, job_id)
        return read_command(row) if row else None

    def allocations(self, job_id: str, most: int) -> list[Allocation]:
        return list(map(read_allocation, ledger.allocations_of(self._database, job_id, most)))

    def add_readings(self, readings: Mapping[AllocationKey, Sequence[float]]) -> None:
        usage.add_readings(self._lease, readings)

    def sum_usage(self, ended_before: float, most: int) -> int:
        return usage.sum_ended(self._lease, ended_before, most)

    def daily_use(self, since: float) -> Iterator[tuple[str, str, float, float]]:
        """Yield a team, a user, the GPU-seconds of their ended allocations on a day, and that day's noon."""
        for row in usage.recent_days(self._database, since, now=0.0):
            yield row["team"], row["owner"], row["gpu_s"], (row["day"] + 0.5) * DAY_S

    def forget(self, ended_before: float, most: int) -> int:
        return ledger.forget_jobs(self._lease, ended_before, most)

    def erase_traces(self) -> None:
        if self._has_traces:
            self._has_traces = False
            if not self._database.erase_log():
                self._has_traces = True

    def by_id(self, job_id: str) -> Job | None:
        row = ledger.job_by_id(self._database, job_id)
        return read_job(row) if row else None

    def by_ids(self, job_ids: Sequence[str]) -> list[Job]:
        return list(map(read_job, ledger.jobs_by_id(self._database, job_ids)))

    def by_requests(self, keys: Collection[tuple[str, str]]) -> list[Job]:
        self._lease.settle()  # otherwise a retry could get a job that the ledger has never counted
        jobs = map(read_job, ledger.jobs_by_request(self._database, keys))
        return [job for job in jobs if job.request.key in keys]

    def after(self, sequence: int, limit: int, owner: str | None = None, array_id: str = "") -> list[Job]:
        rows = ledger.jobs_after(self._database, sequence, limit, owner=owner, array_id=array_id)
        return list(map(read_job, rows))

    def search(self, query: JobQuery, only_owner: str | None, now: float) -> tuple[list[Job], int]:
        rows, total = search_jobs(self._database, query, only_owner, now)
        return list(map(read_job, rows)), total

    def save_stretches(self, stretches: Sequence[Stretch]) -> None:
        timelines.save(self._lease, list(map(asdict, stretches)))

    def stretches(self, job_id: str, most: int) -> list[Stretch]:
        return [Stretch(**row) for row in timelines.latest(self._database, job_id, most)]

    def open_jobs(self) -> Iterator[Job]:
        return map(read_job, ledger.open_jobs(self._database))

    def last_sequence(self) -> int:
        return ledger.last_sequence(self._database)

    def replace_nodes(self, names: Sequence[str], nodes: Sequence[Node], executor_id: str = "") -> None:
        rows = [
            {"name": node.name, "executor_id": executor_id, "description": asdict(node)} for node in nodes
        ]
        ledger.replace_nodes(self._lease, names, rows)

    def nodes(self) -> list[tuple[Node, str]]:
        rows = ledger.all_nodes(self._database)
        return [(node_from_dict(row["description"]), row["executor_id"]) for row in rows]

    def latest_jobs(self, limit: int) -> list[Job]:
        return [read_job(row) for row in ledger.latest_jobs(self._database, limit)]

    def cordons(self) -> list[str]:
        return ledger.cordoned_nodes(self._database)

    def set_cordon(self, node: str, *, cordoned: bool) -> None:
        ledger.set_cordon(self._lease, node, cordoned=cordoned)

    def faults(self) -> list[Fault]:
        return [Fault(**row) for row in ledger.all_faults(self._database)]

    def save_fault(self, fault: Fault) -> None:
        ledger.save_fault(self._lease, asdict(fault))

    def policy_versions(self) -> list[int]:
        return models.model_versions(self._database, *models.POLICY)

    def policy(self, version: int) -> bytes:
        return models.load_model(self._database, *models.POLICY, version).content
