"""Serves the ledger while this process holds the leader lease, and stands by otherwise."""

import gc
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from gpuloom_rpc.errors import UnavailableError
from gpuloom_rpc.periodic import Periodic
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.ledger.store_journal import StoreJournal
from gpuloom_scheduler.scheduler import Scheduler
from gpuloom_store.leader_lease import TIMEOUT_S, Candidate, LeaderLease

_INTERVAL_S = 0.25
_READING = "this scheduler is reading the ledger"

log = logging.getLogger(__name__)


class Leadership:
    def __init__(self, url: str, recover: Callable[[Journal], Scheduler]) -> None:
        """Start campaigning. If the lease is free, the ledger has been read by the time this returns."""
        self._recover = recover
        self._lease: LeaderLease | None = None
        self._serving: tuple[LeaderLease, Scheduler] | None = None
        self._why_not = _READING
        self._rest_until = 0.0
        with ExitStack() as cleanup:
            self._candidate = Candidate(url)
            cleanup.callback(self._candidate.close)
            # Renewal has its own thread, since reading a large ledger takes longer than a lease lasts.
            cleanup.callback(Periodic("gpuloom-leader-lease", _INTERVAL_S, self._renew).stop)
            try:
                self._campaign()
            except UnavailableError as error:
                log.warning("%s", error)
            cleanup.callback(Periodic("gpuloom-standby", _INTERVAL_S, self._campaign).stop)
            self._cleanup = cleanup.pop_all()

    def current(self) -> Scheduler:
        """Return the scheduler. Raise UnavailableError while another serves, or may be about to."""
        if (serving := self._serving) is None:
            raise UnavailableError(self._why_not)
        lease, scheduler = serving
        lease.check()
        return scheduler

    def close(self) -> None:
        self._cleanup.close()

    def _renew(self) -> None:
        if (lease := self._lease) and not lease.is_lost:
            lease.renew()

    def _campaign(self) -> None:
        if self._lease and self._lease.is_lost:
            log.warning("the ledger was changed without this scheduler's knowing, so it has stopped serving")
            self._lease = self._serving = None
            gc.unfreeze()  # the old scheduler's parts refer to each other, so only the collector frees them
            gc.collect()
        if self._serving or time.monotonic() < self._rest_until:
            return
        try:
            self._lease = self._candidate.try_acquire()
            if self._lease:
                self._why_not = _READING
                self._serving = self._lease, self._recover(StoreJournal(self._lease))
                log.info("serving the ledger")
            elif (why := f"this scheduler stands by for {self._candidate.rival}") != self._why_not:
                self._why_not = why
                log.info("%s", why)
        except Exception as error:
            if self._lease and not isinstance(error, UnavailableError):
                # Left unrenewed for this long, the lease passes to a scheduler that can use it.
                self._rest_until = time.monotonic() + 2 * TIMEOUT_S
            self._lease, self._why_not = None, f"this scheduler cannot take over: {error}"
            raise
