"""Where the ledger commits, and where it looks up jobs that have ended."""

from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from gpuloom_placement.cluster import Node
from gpuloom_scheduler.jobs import Job


class Journal(Protocol):
    """Each write is all or nothing, and is durable when it returns."""

    def insert(self, job: Job) -> None: ...
    def update(self, jobs: Sequence[Job]) -> None: ...
    def by_id(self, job_id: str) -> Job | None: ...
    def by_request(self, owner: str, request_id: str) -> Job | None: ...
    def after(self, sequence: int, limit: int) -> list[Job]: ...
    def open_jobs(self) -> list[Job]: ...
    def last_sequence(self) -> int: ...
    def save_node(self, node: Node, executor_id: str) -> None: ...
    def delete_node(self, name: str) -> None: ...
    def nodes(self) -> list[tuple[Node, str]]: ...
    def close(self) -> None: ...


class MemoryJournal:
    """The private ledger of an embedded cluster, which ends with its process."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._ids: dict[tuple[str, str], str] = {}
        self._nodes: dict[str, tuple[Node, str]] = {}

    def insert(self, job: Job) -> None:
        self._jobs[job.id] = job
        self._ids[job.request.owner, job.request.request_id] = job.id

    def update(self, jobs: Sequence[Job]) -> None:
        self._jobs.update((job.id, job) for job in jobs)

    def by_id(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def by_request(self, owner: str, request_id: str) -> Job | None:
        return self._jobs.get(self._ids.get((owner, request_id), ""))

    def after(self, sequence: int, limit: int) -> list[Job]:
        return list(islice((job for job in self._jobs.values() if job.sequence > sequence), limit))

    def open_jobs(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.ended_at is None]

    def last_sequence(self) -> int:
        return max((job.sequence for job in self._jobs.values()), default=0)

    def save_node(self, node: Node, executor_id: str) -> None:
        self._nodes[node.name] = node, executor_id

    def delete_node(self, name: str) -> None:
        del self._nodes[name]

    def nodes(self) -> list[tuple[Node, str]]:
        return list(self._nodes.values())

    def close(self) -> None:
        self._jobs.clear()
