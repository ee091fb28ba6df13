"""Searches jobs in the database, and adds what only the scheduler knows of those that are open."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from gpuloom_rpc.errors import CancelledError, InvalidArgumentError
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.requests import check_name
from gpuloom_scheduler.views import JobView, Views
from gpuloom_store.job_search import JobQuery

_MOST_JOBS, _MOST_WORDS = 100, 8
#: More searches wait, so that they never take the connections that commits need.
_AT_ONCE = 2
#: Queued jobs all have one state, so sorting them by it lists them as they stand in line.
_THE_LINE = JobQuery(stage="queued", order="state")
_ASK_IF_WANTED_S = 0.1


class JobSearch:
    def __init__(self, lock: threading.Lock, journal: Journal, ledger: Ledger, views: Views) -> None:
        self._lock, self._journal, self._ledger, self._views = lock, journal, ledger, views
        self._turns = threading.Semaphore(_AT_ONCE)

    def find(
        self, query: JobQuery, only_owner: str | None = None, is_wanted: Callable[[], bool] = lambda: True
    ) -> tuple[list[JobView], int]:
        """Return a page of the jobs that match, and the count of all that do."""
        for name in ("text", "owner", "team", "array_id"):
            check_name(name, getattr(query, name))
        if (words := len(query.text.split())) > _MOST_WORDS:
            raise InvalidArgumentError(f"the search has {words} words; the limit is {_MOST_WORDS}")
        query = replace(query, limit=min(query.limit or _MOST_JOBS, _MOST_JOBS))
        while not self._turns.acquire(timeout=_ASK_IF_WANTED_S):
            if not is_wanted():
                raise CancelledError("the caller has left")
        try:
            jobs, total = self._journal.search(query, only_owner, self._ledger.wall())
        finally:
            self._turns.release()
        with self._lock:
            if jobs and replace(query, offset=0, limit=0) == _THE_LINE:
                jobs = list(islice(self._views.queued(only_owner), query.offset, query.offset + len(jobs)))
            return [self._views.of(self._ledger.open_job(job.id) or job) for job in jobs], total
