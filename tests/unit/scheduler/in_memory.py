"""A journal in memory, so that the scheduler's tests need no database."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

from gpuloom_placement.core.cluster import Node
from gpuloom_rpc.errors import NotFoundError
from gpuloom_scheduler.ledger.jobs import Job
from gpuloom_scheduler.ledger.journal import Fault


class MemoryJournal:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._ids: dict[tuple[str, str], str] = {}
        self._nodes: dict[str, tuple[Node, str]] = {}
        self._cordons: set[str] = set()
        self._faults: dict[str, Fault] = {}
        self._commands = {}
        self._allocations = {}

    def write(self, change):
        for job in change.new:
            assert job.id not in self._jobs
            self._ids[job.request.key] = job.id
        self._jobs.update((job.id, job) for job in (*change.new, *change.changed))
        self._commands.update(change.commands)
        for ending in change.ended_allocations:
            allocation = self._allocations[ending.key]
            assert allocation.ended_at is None
            outcome = ending.end and ending.end.outcome
            self._allocations[ending.key] = replace(allocation, ended_at=ending.ended_at, outcome=outcome)
        for each in change.new_allocations:
            assert self._allocations.setdefault((each.job_id, each.attempt, each.replica), each) is each

    def command(self, job_id):
        return self._commands.get(job_id)

    def allocations(self, job_id, most):
        return [each for each in self._allocations.values() if each.job_id == job_id][-most:]

    def add_readings(self, readings):
        assert readings.keys() <= self._allocations.keys()

    def sum_usage(self, ended_before, most):
        return 0

    def daily_use(self, since):
        return []

    def by_id(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def by_ids(self, job_ids):
        return list(filter(None, map(self.by_id, job_ids)))

    def by_requests(self, keys: Collection[tuple[str, str]]) -> list[Job]:
        return [self._jobs[self._ids[key]] for key in keys if key in self._ids]

    def after(self, sequence: int, limit: int, owner=None, array_id="") -> list[Job]:
        jobs = (
            job
            for job in self._jobs.values()
            if job.sequence > sequence and owner in (None, job.request.owner)
        )
        return list(islice((job for job in jobs if array_id in ("", job.request.array_id)), limit))

    def open_jobs(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.ended_at is None]

    def last_sequence(self) -> int:
        return max((job.sequence for job in self._jobs.values()), default=0)

    def replace_nodes(self, names: Sequence[str], nodes: Sequence[Node], executor_id: str = "") -> None:
        for name in names:
            self._nodes.pop(name, None)
        self._nodes.update((node.name, (node, executor_id)) for node in nodes)

    def nodes(self) -> list[tuple[Node, str]]:
        return list(self._nodes.values())

    def latest_jobs(self, limit: int) -> list[Job]:
        return [job for job in self._jobs.values() if not job.is_lease][-limit:]

    def cordons(self) -> list[str]:
        return list(self._cordons)

    def set_cordon(self, node: str, *, cordoned: bool) -> None:
        (self._cordons.add if cordoned else self._cordons.discard)(node)

    def faults(self) -> list[Fault]:
        return list(self._faults.values())

    def save_fault(self, fault: Fault) -> None:
        self._faults[fault.id] = fault

    def policy_versions(self) -> list[int]:
        return []

    def policy(self, version: int) -> bytes:
        raise NotFoundError(f"the journal has no version {version} of the policy")
